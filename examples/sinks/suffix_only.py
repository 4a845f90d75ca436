"""Wrong: it keeps only a suffix."""


def keep(position: int, current: int, window: int, sink_count: int) -> bool:
    return current - window < position <= current
