"""Hashes and versions of what a run depended on. Standard library only on Linux, so that nodes can run it."""
