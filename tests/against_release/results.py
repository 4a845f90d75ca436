"""Writes down what one version of the auditor says of some bundles. It runs under the release's code and under today's.

Each line of standard input is a job: the file to write, a bundle, and a baseline or null.
"""

import json
import sys
from pathlib import Path

import receipt
from receipt.auditors.claims.database import Database
from receipt.auditors.claims.tables import TABLES


def results(bundle, baseline):
    audit = receipt.audit(bundle, baseline=baseline)
    found = {"json": audit.to_json(), "tables": {}}
    if audit.case:
        database = Database(audit.case)
        for name in TABLES:
            answer = database.query(f"SELECT * FROM {name}")
            found["tables"][name] = [dict(zip(answer.columns, row, strict=True)) for row in answer.rows]
    return found


if __name__ == "__main__":
    for line in sys.stdin:
        target, bundle, baseline = json.loads(line)
        try:
            found = results(bundle, baseline)
        except Exception as error:  # A crash is one more difference to report.
            found = {"error": repr(error)}
        Path(target).write_text(json.dumps(found, default=repr))
