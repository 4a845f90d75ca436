"""Starts mlx-lm's server with its bug nothing-to-compute mended, and nothing else changed.

Every release that batches requests has that bug, so without this none could be the sound side of another bug.
"""

from mlx_lm import server
from mlx_lm.models.cache import LRUPromptCache

fetch = LRUPromptCache.fetch_nearest_cache


def fetch_all_but_the_last_token(self, model, tokens):
    cache, rest = fetch(self, model, tokens[:-1])
    return cache, [*rest, tokens[-1]]


LRUPromptCache.fetch_nearest_cache = fetch_all_but_the_last_token
server.main()
