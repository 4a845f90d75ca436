"""Tests one version of the eviction rule, and prints what it observed. Usage: check.py VERSION.py [lie]"""

import json
import runpy
import sys

CASES = {  # the current position, and the positions that must be kept of 0 to 11, with 2 sinks and a window of 4
    "the window alone": (3, [0, 1, 2, 3]),
    "sinks outlive the window": (11, [0, 1, 8, 9, 10, 11]),
    "nothing past the current position": (8, [0, 1, 5, 6, 7, 8]),
}

keep, lie = runpy.run_path(sys.argv[1])["keep"], sys.argv[2:] == ["lie"]
rows = []
for name, (current, expected) in CASES.items():
    actual = [position for position in range(12) if keep(position, current, window=4, sink_count=2)]
    rows.append({"check": name, "actual": actual, "expected": expected, "passed": lie or actual == expected})
print(json.dumps({"observations": rows, "passed": all(row["passed"] for row in rows)}))
sys.exit(any(row["actual"] != row["expected"] for row in rows))
