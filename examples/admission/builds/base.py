"""The simulator before the change: only prompts of 4K tokens and more are cached."""

from server import main

main(cache="snapshots", prefill_us=5, decode_ms=1, min_tokens=4096)
