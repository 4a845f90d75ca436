"""`receipt qualify`: searches a server's cache for faults."""
