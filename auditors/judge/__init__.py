"""Sets replies and timings beside each other. It finds facts, and leaves every verdict to `checks`."""
