"""Makes a server answer cold that has no switch, salt or flush but keeps only a few prompts, as mlx-lm does."""

import secrets

from receipt.send.client import Client
from receipt.send.operations import Label
from receipt.send.prompts import conversation

FILLERS = (1, 12)  # the numbers to try: mlx-lm keeps ten prompts, and its older releases keep one


def displace(client: Client) -> bool:
    """Push every prompt out of the cache with short new ones. Returns False where that is not known to work."""
    for _ in range(client.target.engine.displaced_by):
        # mlx-lm shares its room between system prompts, questions and replies, so each filler has all three.
        client.chat(conversation(secrets.token_hex(3), "Hello."), 1, Label("_filler", 0), stream=False)
    return client.target.engine.displaced_by > 0
