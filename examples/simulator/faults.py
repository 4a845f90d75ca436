"""The bugs that can be switched on. Each is one wrong line in a mechanism; search for its name to find it."""

from enum import StrEnum


class Fault(StrEnum):
    UNGUARDED_REWIND = "unguarded-rewind"
    SINKS_EVICTED = "sinks-evicted"
    FUTURE_ADMITTED = "future-admitted"
    SHORT_EVICTS_LONG = "short-evicts-long"
    CATALOGUE_FULL = "catalogue-full"
    FLUSH_IGNORED = "flush-ignored"
    TOKEN_ZERO = "token-zero"
    STALE_AFTER_CANCEL = "stale-after-cancel"
    SESSION_LEAK = "session-leak"
    RAGGED_TILE = "ragged-tile"
    TOOLS_UNPARSED = "tools-unparsed"
