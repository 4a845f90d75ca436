"""Starts mlx-lm's server with some of its faults mended, and nothing else changed.

    python mended_mlx.py FAULT[,FAULT...] SERVER_OPTIONS...

A release seldom has just one bug. The others would hide it, or keep the release from being the sound side of a pair.
"""

import importlib
import inspect
import sys

SHORTER_FETCH = """
def fetch_all_but_the_last_token(self, model, tokens, fetch=LRUPromptCache.fetch_nearest_cache):
    cache, rest = fetch(self, model, tokens[:-1])
    return cache, [*rest, tokens[-1]]

LRUPromptCache.fetch_nearest_cache = fetch_all_but_the_last_token
"""
ADD_COUNT = 'response["usage"]["prompt_tokens_details"] = {"cached_tokens": ctx.cached}'

# For each fault: a module, and for some places in its source, the text to insert after them.
MENDS = {
    "last-token-twice": (
        "mlx_lm.generate",
        {"    detokenizer.add_token(token)\n": "            if n + 1 == kwargs['max_tokens']: break\n"},
    ),
    "logprobs-in-a-batch": ("mlx_lm.server", {"result = batch_results[r.uid]": "; gen = r"}),
    "no-cached-counts": (
        "mlx_lm.server",
        {
            "current_model_key, prompt\n                    )": "; ctx.cached = len(prompt) - len(rest)",
            "self.completion_usage_response(len(ctx.prompt), len(tokens))": f"; {ADD_COUNT}",
            "            )\n            response_json = ": f"{ADD_COUNT}; response_json = ",
        },
    ),
    "nothing-to-compute": ("mlx_lm.server", {"    run(args.host, args.port, ModelProvider(args))\n": SHORTER_FETCH}),
}

sources = {}
for fault in sys.argv.pop(1).split(","):
    name, insertions = MENDS[fault]
    sources.setdefault(name, inspect.getsource(importlib.import_module(name)))
    for place, text in insertions.items():
        assert sources[name].count(place) == 1, f"This release's {name} doesn't have {place!r} exactly once."
        sources[name] = sources[name].replace(place, place + text)
for name, source in sources.items():
    exec(compile(source, name, "exec"), vars(sys.modules[name]))
importlib.import_module("mlx_lm.server").main()
