"""The claims that every `qualify` run makes."""

from pathlib import Path


def policy_with_claims(policy: str = "") -> str:
    """The user's policy, followed by the claims that every run makes."""
    return policy + Path(__file__).with_name("claims.toml").read_text(encoding="utf-8")
