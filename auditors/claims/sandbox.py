"""An in-memory SQLite in which a stranger's query can only read our tables, briefly."""

import re
import sqlite3
import statistics
import threading
import time
import weakref
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from receipt.schemas import limits
from receipt.schemas.errors import ReceiptError
from receipt.schemas.patterns import compile_pattern

# Each takes time in proportion to its arguments. SQLite can't interrupt a function, so no other is let in.
FUNCTIONS = frozenset(
    {
        *("avg", "count", "group_concat", "max", "median", "min", "sum", "total"),
        *("abs", "round", "sign", "ceil", "floor"),
        *("exp", "ln", "log", "log2", "log10", "pow", "power", "sqrt", "mod", "coalesce", "ifnull", "iif", "nullif"),
        *("typeof", "length", "lower", "upper", "substr", "substring", "unicode", "char", "row_number", "rank"),
        *("dense_rank", "percent_rank", "cume_dist", "ntile", "lag", "lead", "first_value", "last_value", "nth_value"),
        *("json_extract", "json_array_length", "json_type", "json_valid", "->", "->>"),
        *("instr", "replace", "trim", "ltrim", "rtrim", "like", "glob", "regexp"),  # replaced below
    }
)
A_SELECT = re.compile(r"(?is)(?:\s|--[^\n]*+|/\*.*?\*/)*+(?:select|with|values)\b")
OPERATIONS_PER_CHECK = 50
MATCH_STEPS = 1 << 28  # of one LIKE, GLOB or REGEXP: the text's length times the pattern's
MAX_TRIMMED = 64
_PLAIN, _PLAIN_LOCK = sqlite3.connect(":memory:", check_same_thread=False), threading.Lock()


class QueryError(ReceiptError):
    """A query is wrong, isn't allowed, or passed a limit."""


class Median:
    """The SQL aggregate `median`. It skips NULL, as SQL's own aggregates do."""

    def __init__(self) -> None:
        self._values = array("d")

    def step(self, value: Any) -> None:
        """Take one more value."""
        if value is not None:
            if len(self._values) >= limits.QUERY_ROWS:
                raise OverflowError
            self._values.append(value)

    def finalize(self) -> Any:
        """The median of the values taken."""
        return statistics.median(self._values) if self._values else None


def _matches(pattern: str, text: str) -> bool:
    compiled = compile_pattern(pattern, lines=False)
    if compiled.steps * len(text) > MATCH_STEPS:
        raise OverflowError
    return bool(compiled.regex.search(text))


def _sqlites_own(function: str) -> Callable[..., Any]:
    """LIKE or GLOB exactly as SQLite has it, on a connection that hasn't replaced it, once its cost is known."""

    def call(*values: Any) -> Any:
        pattern, text = (len(value) if isinstance(value, str | bytes) else 32 for value in values[:2])
        if pattern > limits.PATTERN_STEPS or pattern * text > MATCH_STEPS:
            raise OverflowError
        with _PLAIN_LOCK:
            return _PLAIN.execute(f"SELECT {function}({', '.join('?' * len(values))})", values).fetchone()[0]

    return call


def _replace(text: str, old: str, new: str) -> str:
    if old and len(text) + text.count(old) * len(new) > limits.QUERY_VALUE_BYTES:
        raise OverflowError
    return text.replace(old, new) if old else text


def _trimmer(strip: Callable[[str, str], str]) -> Callable[..., str]:
    def trim(text: str, characters: str = " ") -> str:
        if len(characters) > MAX_TRIMMED:
            raise OverflowError
        return strip(text, characters)

    return trim


# SQLite's own take time in proportion to the product of their arguments' lengths.
LINEAR: dict[str, Callable[..., Any]] = {
    "instr": lambda text, part: text.find(part) + 1,
    "replace": _replace,
    "trim": _trimmer(str.strip),
    "ltrim": _trimmer(str.lstrip),
    "rtrim": _trimmer(str.rstrip),
    "regexp": _matches,
}


def _on_text(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *values: None if None in values else function(*map(str, values))


class Sandbox:
    """A database in which a query can only read, within limits on time and memory."""

    def __init__(self) -> None:
        # The authorizer sees only fresh statements, and any thread may collect us.
        self._db = sqlite3.connect(":memory:", cached_statements=0, check_same_thread=False)
        weakref.finalize(self, self._db.close)
        self._db.execute("PRAGMA temp_store = MEMORY")
        self._db.execute(f"PRAGMA hard_heap_limit = {limits.SQLITE_HEAP_BYTES}")
        self._db.text_factory = lambda data: data.decode(errors="replace")
        self._db.create_aggregate("median", 1, Median)
        replaced = {name: _on_text(function) for name, function in LINEAR.items()}
        for name, function in (replaced | {name: _sqlites_own(name) for name in ("like", "glob")}).items():
            for arguments in (1, 2, 3):
                self._db.create_function(name, arguments, function, deterministic=True)
        self.tables: dict[str, Sequence[str]] = {}

    def create(self, name: str, columns: Sequence[str]) -> None:
        """Add an empty table."""
        self._db.execute(f'CREATE TABLE "{name}" ({", ".join(map(_quoted, columns))})')
        self.tables[name.lower()] = columns

    def insert(self, name: str, rows: Iterable[Sequence[Any]]) -> int:
        """Add rows to a table, and return their number."""
        marks = ", ".join("?" * len(self.tables[name]))
        try:
            with self._db:
                return self._db.executemany(f'INSERT INTO "{name}" VALUES ({marks})', rows).rowcount
        except (MemoryError, sqlite3.Error):
            raise QueryError(f"The table {name} is past the limit SQLITE_HEAP_BYTES.") from None

    def tables_read(self, sql: str) -> set[str]:
        """Compile a query without running it, and return the tables that it would read."""
        with self._guarded(sql, limits.QUERY_SECONDS) as read:
            program = self._db.execute(f"EXPLAIN {sql}").fetchall()
        # The authorizer isn't told of a table that a query only joins by USING or NATURAL.
        opened = {page for _, opcode, _, page, *_ in program if opcode == "OpenRead"}
        tables = self._db.execute("SELECT name, rootpage FROM sqlite_master")
        return (read | {name.lower() for name, page in tables if page in opened}) & self.tables.keys()

    def query(self, sql: str, seconds: float) -> tuple[list[str], list[tuple[Any, ...]]]:
        """Run a query, and return its column names and rows."""
        rows: list[tuple[Any, ...]] = []
        size = 0
        with self._guarded(sql, seconds):
            cursor = self._db.execute(sql)
            for row in cursor:
                rows.append(row)
                size += sum(len(value) + 50 if isinstance(value, str | bytes) else 32 for value in row)
                if len(rows) > limits.QUERY_ROWS or size > limits.QUERY_RESULT_BYTES:
                    raise QueryError("Its result is past the limit QUERY_ROWS or QUERY_RESULT_BYTES.")
            return [column[0] for column in cursor.description or ()], rows

    @contextmanager
    def _guarded(self, sql: str, seconds: float) -> Iterator[set[str]]:
        read: set[str] = set()
        refused: list[str] = []

        def authorize(action: int, first: str | None, second: str | None, *_: str | None) -> int:
            if action == sqlite3.SQLITE_READ:
                read.add((first or "").lower())
            elif action == sqlite3.SQLITE_FUNCTION and (second or "").lower() not in FUNCTIONS:
                refused.append(f"The function {second} is not allowed.")
            elif action not in (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_RECURSIVE, sqlite3.SQLITE_FUNCTION):
                refused.append("Only a SELECT over the tables is allowed.")
            return sqlite3.SQLITE_DENY if refused else sqlite3.SQLITE_OK

        deadline = time.monotonic() + seconds
        self._db.set_authorizer(authorize)
        self._db.set_progress_handler(lambda: time.monotonic() > deadline, OPERATIONS_PER_CHECK)
        self._db.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
        length = self._db.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, limits.QUERY_VALUE_BYTES)
        try:
            if not A_SELECT.match(sql):  # VACUUM, for one, never meets the authorizer
                raise QueryError("Only a SELECT over the tables is allowed.")
            yield read
        except MemoryError:
            raise QueryError("It is past the limit SQLITE_HEAP_BYTES.") from None
        except (sqlite3.Error, sqlite3.Warning, ValueError) as error:
            late = time.monotonic() > deadline
            if not late and getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_INTERRUPT:
                raise KeyboardInterrupt from None  # Ctrl-C came during the progress handler, and SQLite swallowed it
            cause = (
                refused[0] if refused else "It ran past the limit QUERY_SECONDS." if late else f"SQLite says: {error}."
            )
            raise QueryError(cause) from None
        finally:
            self._db.set_authorizer(None)
            self._db.set_progress_handler(None, 0)
            self._db.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, length)


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
