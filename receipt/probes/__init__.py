"""Ready workloads, and replay. They only send traffic; all judging is the auditor's."""
