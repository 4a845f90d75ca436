"""The change: 2K prompts are cached, and can't evict snapshots of 4K and more."""

from server import main

main(cache="snapshots", prefill_us=5, decode_ms=1, min_tokens=2048)
