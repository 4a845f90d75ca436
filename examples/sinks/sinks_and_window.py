"""Right: the sinks, and the window up to the current position."""


def keep(position: int, current: int, window: int, sink_count: int) -> bool:
    return position < sink_count or current - window < position <= current
