"""Wrong: it keeps the sinks, but also positions past the current one."""


def keep(position: int, current: int, window: int, sink_count: int) -> bool:
    return position < sink_count or current - window < position
