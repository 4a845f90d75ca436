"""`make mutate`: makes one wrong edit at a time to compare/ and checks/, and lists those that no test notices.

It fails if there are any, apart from those with a reason in `explained.toml`, which are not tried.
With AGAIN=1 it tries only those that survived last time.

Nearly every test runs a whole audit, and so runs nearly every line. A mutation tool that chooses tests by coverage
would run them all for each edit. This one remembers each test's audits, repeats those from memory with the edit made,
and runs a test only if one of its audits came out differently.
"""

import gc
import os
import signal
import sys
import time
import tomllib
import types
from collections import Counter, defaultdict
from functools import cache
from itertools import chain, zip_longest
from pathlib import Path

import pytest
from _pytest.runner import runtestprotocol

from receipt.auditors.checks import reasons
from tests.mutation.audits import Audits
from tests.mutation.mutants import mutants, parts, place, watched_code
from tests.support import ROOT

OTHER_FOLDERS = ("reader", "signatures", "dialects", "properties", "structure", "long_replies")
LONG_TESTS = "strangers or any_policy or of_800 or however_it_grew or challenge"
EDGES = "tests/auditors/edges/"  # These tests look inside an audit's case too, so they are always run.
EXPLAINED, SURVIVORS = Path(__file__).with_name("explained.toml"), ROOT / "out/survivors.txt"
LONGEST_TEST_S = 20
SECONDS_AN_EDIT = float(os.environ.get("MUTATE_SECONDS", 20))  # of CPU, for the tests that are not edge tests
LEVELS = {name: getattr(reasons, name) for name in ("fail", "inconclusive", "warning")}


class Runner:
    def __init__(self, paths, only=None):
        self.paths, self.only, self.audits = paths, only, Audits()
        self.explained = {edit for group in tomllib.loads(EXPLAINED.read_text())["group"] for edit in group["edits"]}
        self.survivors = []
        self.direct = defaultdict(set)  # the tests that reach an expression outside any audit
        self.outcomes = defaultdict(set)  # the numbers of the tests that made an expression true, or false

    def pytest_runtestloop(self, session):
        self.tests = session.items
        live = [found for found in gc.get_objects() if isinstance(found, types.FunctionType)]
        self.functions = {path: [f for f in live if _is_in(f, path)] for path in self.paths}
        self.cpu_s = self._watch()
        for found in gc.get_objects():  # A remembered result would hide an edit to the function that gave it.
            if isinstance(found, type(cache(int))) and found.__module__.startswith("receipt.auditors.compare"):
                found.cache_clear()
        gc.freeze()
        total = 0
        for path in self.paths:
            kills = Counter()
            for mutant in (found for found in mutants(path) if self.only is None or str(found) in self.only):
                total += 1
                if str(mutant) in self.explained:
                    self.survivors.append(str(mutant))
                elif (killer := self._killer(mutant, self._order(mutant, kills))) is None:
                    self.survivors.append(str(mutant))
                    print(f"Line {mutant.original.lineno} of {mutant}", flush=True)
                else:
                    kills[mutant.function.name, killer] += 1
            print(f"After {path.name}: {len(self.survivors)} of {total} edits survived.", flush=True)
        return True

    def _passes(self, number):
        return not any(report.failed for report in runtestprotocol(self.tests[number], log=False, nextitem=None))

    def _watch(self):
        """Run every test once with no edit, noting its outcomes. Returns the time that each took."""
        cpu_s = []

        def seen(where, value):
            self.outcomes[where, bool(value)].add(len(cpu_s))
            if not self.audits.running:
                self.direct[where].add(len(cpu_s))
            return value

        originals = {function: function.__code__ for function in chain(*self.functions.values())}
        for path, functions in self.functions.items():
            watched = watched_code(path)
            for function in functions:
                function.__code__ = watched.get(_key(function), function.__code__)
                function.__globals__.update(LEVELS, SEEN=seen)
        for number, test in enumerate(self.tests):
            began_s, self.audits.test = time.process_time(), number
            if not self._passes(number):
                pytest.exit(f"{test.nodeid} fails with no edit made.")
            cpu_s.append(time.process_time() - began_s)
        for function, code in originals.items():
            function.__code__ = code
        self.audits.test = None
        return cpu_s

    def _order(self, mutant, kills):
        """Tests that caught an edit to this function, then the edge tests, then tests of each outcome in turn."""
        places = [(str(mutant.path), place(part)) for part in parts(mutant.original)]
        groups = sorted((self.outcomes[where, truth] for where in places for truth in (True, False)), key=len)
        # A test that brings about a rare outcome anywhere in this file is probably about this file.
        rarity = defaultdict(lambda: len(self.tests))
        for ((path, _), _), tests in self.outcomes.items():
            for number in tests if path == str(mutant.path) else ():
                rarity[number] = min(rarity[number], len(tests))
        turns = zip_longest(*(sorted(group, key=lambda n: (rarity[n], self.cpu_s[n])) for group in groups))
        in_turn = [number for turn in turns for number in turn if number is not None]
        in_turn.sort(key=lambda n: (not self._is_edge(n), mutant.path.stem not in self.tests[n].path.stem))
        proven = [number for (name, number), _ in kills.most_common() if name == mutant.function.name]
        return list(dict.fromkeys([*(number for number in proven[:8] if number in in_turn), *in_turn]))

    def _is_edge(self, number):
        return self.tests[number].nodeid.startswith(EDGES)

    def _killer(self, mutant, order):
        """The first test that fails with the edit made, or None."""
        code, (reading, writing) = mutant.code(), os.pipe()
        direct = self.direct[str(mutant.path), place(mutant.original)]
        if not (child := os.fork()):
            try:
                for function in self.functions[mutant.path]:
                    if _key(function) == mutant.key:
                        function.__code__ = code
                deadline_s = SECONDS_AN_EDIT
                for number in order:
                    os.write(writing, b"%d " % number)
                    signal.setitimer(signal.ITIMER_VIRTUAL, LONGEST_TEST_S)  # an endless loop counts as noticed
                    affected = self._is_edge(number) or number in direct or self.audits.changed(number)
                    if affected and not self._passes(number):
                        os._exit(1)
                    if self._is_edge(number):
                        deadline_s = time.process_time() + SECONDS_AN_EDIT
                    elif time.process_time() > deadline_s:
                        break
                os._exit(0)
            finally:
                os._exit(1)
        os.close(writing)
        with open(reading, "rb") as pipe:
            begun = pipe.read().split()
        return int(begun[-1]) if os.waitpid(child, 0)[1] and begun else None


def _is_in(function, path):
    return Path(function.__code__.co_filename).parts[-2:] == path.parts[-2:] and not function.__closure__


def _key(function):
    return function.__code__.co_name, function.__code__.co_firstlineno


if __name__ == "__main__":
    every = sorted(path for folder in ("compare", "checks") for path in (ROOT / "auditors" / folder).glob("*.py"))
    again = set(SURVIVORS.read_text().splitlines()) if os.environ.get("AGAIN") else None
    runner = Runner([path for name in sys.argv[1:] for path in every if path.stem == name] or every, again)
    skipped = [f"--ignore=tests/auditors/test_{name}.py" for name in OTHER_FOLDERS]
    options = ["-q", "-s", "--tb=no", "--timeout=0", "-m", "not slow", "-k", f"not ({LONG_TESTS})"]
    status = pytest.main(
        [os.environ.get("MUTATE_TESTS", "tests/auditors"), *skipped, *options, "--snapshot-warn-unused"], [runner]
    )
    SURVIVORS.parent.mkdir(exist_ok=True)
    SURVIVORS.write_text("".join(f"{edit}\n" for edit in runner.survivors))
    unexplained = sum(edit not in runner.explained for edit in runner.survivors)
    sys.exit(status or (f"{unexplained} edits need a test, or a reason in {EXPLAINED.name}." if unexplained else 0))
