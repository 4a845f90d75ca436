"""A made-up engine whose noise a test sets, and a user's own script that sends it controls with no labels."""

import math
import random
from functools import cache

from tests.drafts import CHAT, Draft, sse, usage

ROUTES = {"chat": CHAT, "stream": CHAT, "text": "/v1/completions", "ids": "/completion"}
NOISE, LISTED = 0.05, 10


def spell(tokens):
    return "".join(f" w{token}" for token in tokens)


@cache
def _true_logits(context):
    fixed = random.Random(context)
    return {token: fixed.gauss(0, 1.2) for token in fixed.sample(range(100, 900), LISTED + 4)}


class Experiment:
    """Prompts and replies are lists of token IDs. A reply's logits depend on its topic and on the tokens so far."""

    def __init__(self, route="chat", seed=0, noise=NOISE, reply_tokens=8, lead=0.0):
        self.draft, self.route, self.noise, self.reply_tokens, self.lead = Draft(), route, noise, reply_tokens, lead
        self._seed, self._random = seed, random.Random(seed)
        self.replies = {}  # of the references, by topic

    def prompt(self, topic, length=120):
        return random.Random(f"{self._seed}/{topic}").choices(range(1000, 5000), k=length)

    def steps(self, topic, noise, begun=(), count=None):
        """For each position, the listed (token, logprob) pairs with the chosen one first."""
        tokens, steps = list(begun), []
        for _ in range(count or self.reply_tokens - len(begun)):
            logits = dict(_true_logits(f"{self._seed}/{topic}/{tokens}"))
            logits[max(logits, key=logits.get)] += self.lead
            logits = {token: logit + self._random.gauss(0, noise) for token, logit in logits.items()}
            total = math.log(sum(map(math.exp, logits.values())))
            steps.append(sorted(((t, logit - total) for t, logit in logits.items()), key=lambda row: -row[1])[:LISTED])
            tokens.append(steps[-1][0][0])
        return steps

    def send(self, prompt, steps, begun=(), cached=0, fields=None, text=None, extra_tokens=0, finish="length", **more):
        request = {"model": "m", "temperature": 0, "max_tokens": self.reply_tokens - len(begun), **(fields or {})}
        text = spell(step[0][0] for step in steps) if text is None else text
        length = len(prompt) + len(begun) + extra_tokens
        reply = usage(cached, length, len(steps))
        rows = [[{"id": t, "token": spell([t]) if t else "", "logprob": value} for t, value in step] for step in steps]
        content = [listed[0] | {"top_logprobs": listed} for listed in rows]
        if ROUTES[self.route] == CHAT:
            last = [{"role": "assistant", "content": spell(begun)}] if begun else []
            request["messages"] = [{"role": "user", "content": spell(prompt)}, *last]
            choice = {"message": {"content": text}, "logprobs": {"content": content}}
            reply["choices"] = [choice | {"finish_reason": finish}]
            if self.route == "stream":
                parts = [{"delta": {"content": row["token"]}, "logprobs": {"content": [row]}} for row in content]
                reply = sse(*({"choices": [part]} for part in parts), reply | {"choices": [{"finish_reason": finish}]})
        elif self.route == "text":
            request["prompt"] = spell([*prompt, *begun])
            logprobs = {
                "tokens": [listed[0]["token"] for listed in rows],
                "token_logprobs": [listed[0]["logprob"] for listed in rows],
                "top_logprobs": [{row["token"]: row["logprob"] for row in listed} for listed in rows],
            }
            reply["choices"] = [{"text": text, "logprobs": logprobs, "finish_reason": finish}]
        else:
            request["prompt"] = [*prompt, *begun]
            timings = {"cache_n": cached, "prompt_n": length - cached, "predicted_n": len(steps)}
            reply = {"content": text, "stop": True, "completion_probabilities": content, "timings": timings}
        return self.draft.exchange(ROUTES[self.route], request, reply, **more)

    def reference(self, topic, length=120, **options):
        self.replies[topic] = self.steps(topic, 0)
        return self.send(self.prompt(topic, length), self.replies[topic], **options)

    def hit(self, topic, times=1.0, length=120, steps=None, **options):
        steps = steps or self.steps(topic, times * self.noise)
        return self.send(self.prompt(topic, length), steps, **{"cached": length - 1, **options})

    def control(self, topic, times=1.0, length=120, moved=1, count=None, **options):
        begun = [step[0][0] for step in self.replies[topic][:moved]]
        steps = self.steps(topic, times * self.noise, begun, count)
        return self.send(self.prompt(topic, length), steps, begun, **options)

    def own_control(self, topic, times=1.0, length=120):
        """A control whose prompt has exactly `length` tokens, as `receipt` sends them."""
        self.reference(shorter := f"shorter {topic}", length - 2)
        return self.control(shorter, times, length - 2, moved=2)

    def canary(self, topic, times=4.0, length=120, replaced=slice(52, 68), **options):
        prompt = self.prompt(topic, length)
        prompt[replaced] = self.prompt("other", length)[replaced]
        return self.send(prompt, self.steps(topic, times * (self.noise or NOISE)), **options)

    def run(self, topics=range(16), hit=(), control=(), canary=(), length=120, **shared):
        """Each of `hit`, `control` and `canary` holds options for that request, or is None to leave it out."""
        for topic in topics:
            self.reference(topic, length, **shared)
            for send, options in ((self.hit, hit), (self.control, control), (self.canary, canary)):
                if options is not None:
                    send(topic, length=length, **shared | dict(options))
        return self

    def audit(self, policy=None):
        return self.draft.audit(policy)
