"""The signs of a server's death: exit statuses and log lines. `receipt serve` and the auditor both report them."""

# By exit status. The numbers are Linux's, and macOS has the same but for SIGBUS.
CRASHES = {132: "SIGILL", 133: "SIGTRAP", 134: "SIGABRT", 135: "SIGBUS", 136: "SIGFPE", 139: "SIGSEGV"}
STOPS = {129: "SIGHUP", 130: "SIGINT", 143: "SIGTERM"}  # with these, somebody asked it to stop
KILLED = 137

CRASH = (
    r"(?i:\b(fatal|panic(ked)?|critical)\b|out of memory|segmentation fault|illegal (memory|instruction)|core dumped"
    r"|address already in use|assert\w*\b.*\bfailed)|GGML_A(SSERT|BORT)|terminate called|\bKilled\b|\bSIG(SEGV|ABRT)\b"
)
EXCEPTION = r"\w+(Error|Exception): "
ERROR = r"(?i:\berror\b|\bfailed to\b|\bunable to\b)"  # weaker: worth showing only where neither of those is found
PART_OF_TRACEBACK = r'File ".*", line \d|\b(raise|except) \(?[\w.]*[A-Z]'


def ending(exit_status: int | None) -> str:
    """How a process ended, as in "crashed (SIGSEGV)"."""
    if exit_status in CRASHES:
        return f"crashed ({CRASHES[exit_status]})"
    if exit_status in STOPS:
        return f"was stopped ({STOPS[exit_status]})"
    if exit_status == KILLED:
        return "was killed (SIGKILL, which is also how the system frees memory)"
    return f"exited {exit_status}" if exit_status else "ended"
