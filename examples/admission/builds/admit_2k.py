"""The first attempt: 2K prompts are cached too, and evict whatever is oldest."""

from server import main

main(cache="snapshots", prefill_us=5, decode_ms=1, min_tokens=2048, fault=["short-evicts-long"])
