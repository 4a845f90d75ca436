"""`receipt probe`: ready workloads for a suite."""
