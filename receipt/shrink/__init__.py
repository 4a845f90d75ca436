"""`receipt shrink`: the fewest and shortest requests that still show a failure."""
