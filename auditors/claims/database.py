"""The auditor's tables and a policy's log tables, each filled when a query first reads it."""

import json
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from receipt.auditors.bundle.policy import LogTable, Policy, PolicyError, parse_policy
from receipt.auditors.case import Case, once_per_case
from receipt.auditors.claims.sandbox import QueryError, Sandbox
from receipt.auditors.claims.tables import TABLES, Row, place
from receipt.schemas import limits
from receipt.schemas.patterns import compile_pattern

LOG_COLUMNS = ("file", "line", "time_s", "block", "mode")
MAX_GROUPS = 100
OF_BASELINE = "baseline_"  # before a table's name, this reads the baseline's rows
# A stored policy may have given a log table one of these names before they were ours, and then it keeps the name.
NEWER_TABLES = ("load", "sensors", *(OF_BASELINE + name for name in TABLES))


class Answer(NamedTuple):
    """The result of a query."""

    columns: list[str]
    rows: list[tuple[Any, ...]]
    read: dict[str, int]  # the tables that it read, and how many rows each holds


def empty_tables(policy: Policy) -> Sandbox:
    """A sandbox with every table that this policy's claims may read, and no rows."""
    sandbox = Sandbox()
    log_names = {log.table.lower() for log in policy.logs}
    for prefix, (name, table) in product(("", OF_BASELINE), TABLES.items()):
        if prefix + name not in log_names or prefix + name not in NEWER_TABLES:
            sandbox.create(prefix + name, table.columns)
    for index, log in enumerate(policy.logs):
        if log.table.lower() in sandbox.tables or log.table.lower().startswith("sqlite_"):
            raise policy.mistake(("log", index, "table"), f"the name {log.table} is taken", "Choose another.")
        groups = compile_pattern(log.pattern).names[:MAX_GROUPS]
        sandbox.create(log.table, [*groups, *(name for name in LOG_COLUMNS if name not in map(str.lower, groups))])
    return sandbox


def read_policy(path: Path) -> Policy:
    """Read a user's policy file and compile its queries, so that a mistake shows before the run."""
    try:
        with path.open("rb") as file:
            policy = parse_policy(file.read(limits.POLICY_BYTES + 1), str(path))
    except OSError as error:
        raise PolicyError(f"Can't read the policy {path}: {error.strerror}.", "Check the path.") from None
    sandbox = empty_tables(policy)
    for index, claim in enumerate(policy.claims):
        try:
            sandbox.tables_read(claim.value)
        except QueryError as error:
            problem = f"in {claim.name!r}: {error.cause.rstrip('.')}"
            raise policy.mistake(("claim", index, "value"), problem, _columns_advice(sandbox, claim.value)) from None
    return policy


def _columns_advice(sandbox: Sandbox, sql: str) -> str:
    tables = sandbox.tables
    named = [f"{name} has: {', '.join(tables[name])}." for name in tables if f"from {name}" in sql.lower()]
    own = ", ".join(name for name in tables if not name.startswith(OF_BASELINE))
    return "\n".join(named) or f"The tables are: {own}. Put {OF_BASELINE} before a name for the baseline's rows."


class Database:
    """The tables of one case."""

    def __init__(self, case: Case) -> None:
        self._case = case
        self._logs = {log.table.lower(): log for log in case.policy.logs}
        self._sizes: dict[str, int | QueryError] = {}
        self._log_rows_left, self._pattern_s_left = limits.QUERY_ROWS, float(limits.PATTERNS_SECONDS)
        self._query_s_left = float(limits.CLAIMS_SECONDS)
        self.sandbox = empty_tables(case.policy)

    def size(self, name: str) -> int:
        """The number of rows in a table, which is filled if it wasn't yet. Raises QueryError."""
        name = name.lower()
        if name not in self._sizes:
            rows = self._log_rows(self._logs[name]) if name in self._logs else self._rows(name)
            try:
                self._sizes[name] = self.sandbox.insert(name, self._cells(name, rows))
            except QueryError as error:
                self._sizes[name] = error
        if isinstance(size := self._sizes[name], QueryError):
            raise size
        return size

    def query(self, sql: str) -> Answer:
        """Fill the tables that a query reads, and run it. Raises QueryError."""
        with self._on_the_clock():
            names = self.sandbox.tables_read(sql)
        read = {name: self.size(name) for name in sorted(names)}
        with self._on_the_clock():
            return Answer(*self.sandbox.query(sql, min(limits.QUERY_SECONDS, self._query_s_left)), read)

    def ask(self, sql: str) -> Answer:
        """Run a query that a user typed. If it fails, the error lists the columns that there are."""
        try:
            return self.query(sql)
        except QueryError as error:
            raise QueryError(f"The query failed. {error.cause}", _columns_advice(self.sandbox, sql)) from None

    @contextmanager
    def _on_the_clock(self) -> Iterator[None]:
        if self._query_s_left <= 0:
            raise QueryError("The queries together ran past the limit CLAIMS_SECONDS.")
        began = time.monotonic()
        try:
            yield
        finally:
            self._query_s_left -= time.monotonic() - began

    def _rows(self, name: str) -> Iterable[Row]:
        if name in TABLES:
            return TABLES[name].rows(self._case)
        if not self._case.against:
            return ()
        baseline, table = self._case.against.baseline, TABLES[name.removeprefix(OF_BASELINE)]
        rows = table.rows(baseline.case)
        if baseline.is_mode and "mode" in table.columns:  # The same run holds the candidate's rows too.
            return (row for row in rows if row.get("mode") in baseline.modes)
        return rows

    def _cells(self, name: str, rows: Iterable[Row]) -> Iterator[list[Any]]:
        columns = self.sandbox.tables[name]
        for row in rows:
            yield [
                json.dumps(cell, ensure_ascii=False) if isinstance(cell, list | tuple) else cell
                for cell in map(row.get, columns)
            ]

    def _log_rows(self, log: LogTable) -> Iterator[Row]:
        logs, pattern = self._case.run.logs, compile_pattern(log.pattern)
        deadline = time.monotonic() + self._pattern_s_left

        def check_time() -> None:
            self._pattern_s_left = deadline - time.monotonic()
            if self._pattern_s_left < 0:
                raise QueryError("The log patterns ran past the limit PATTERNS_SECONDS.")

        for name in logs.named(log.files):
            for line in logs.search(name, pattern, check_time):
                self._log_rows_left -= 1
                if self._log_rows_left < 0:
                    raise QueryError("The log patterns matched past the limit QUERY_ROWS.")
                block = self._case.run.block_at(line.until_s, logs.owners.get(name))
                yield {"file": name, "line": line.number, "time_s": line.until_s, **place(block), **line.groups}


@once_per_case
def database_of(case: Case) -> Database:
    """The one database that a case's claims share, with its time limits."""
    return Database(case)
