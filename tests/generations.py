"""Generations with no bundle behind them, for rules that read only times and sizes."""

from itertools import count

from receipt.auditors.run.generation import Answer, Asked, Cached, Generation, History, Labels

IDS = count(1)


def generation(start_s, wall_s, ttft_s=None, key=0, prompt_tokens=100, cached=0, reply_tokens=8, live=1, **labels):
    asked = Asked("/", str(key), "m", ttft_s is not None, True, None, False, 4 * prompt_tokens, b"", b"", None, False)
    answer = Answer("complete", ttft_s=ttft_s, completion_tokens=reply_tokens, content="Yes.")
    parts = asked, answer, Cached(cached, prompt_tokens), Labels(**labels), History(live)
    return Generation(next(IDS), 1, start_s, start_s + wall_s, 200, "complete", *parts)
