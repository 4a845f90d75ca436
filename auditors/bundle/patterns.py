"""Compiles regular expressions that a stranger wrote."""

from receipt.schemas.patterns import compile_pattern

__all__ = ["compile_pattern"]
