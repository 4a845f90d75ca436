"""Signed, auditable receipts for changes to an LLM inference engine's cache."""

__version__ = "0.1.0"
