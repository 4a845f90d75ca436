"""An experiment with no chance in it, so that a test can put a distance exactly where it wants."""

from tests.noisy import Experiment

NOISE = 0.1


def shifted(steps, nats):
    return [[(token, logprob - nats) for token, logprob in step] for step in steps]


def workload(name):
    return {"headers": [("X-Receipt-Workload", name)]}


class Ruled(Experiment):
    """Every logprob of a reply moves down by `times` the noise, which is then that reply's distance."""

    def __init__(self, noise=NOISE, reply_tokens=5, **options):
        super().__init__(noise=noise, reply_tokens=reply_tokens, **options)

    def steps(self, topic, noise, begun=(), count=None):
        return shifted(super().steps(topic, 0, begun, count), noise)

    def more(self, count=8, hit=1, control=1, canary=4, length=120, **of_hits):
        """Add prompts. Each multiple is one number, a list that is gone through in turn, or None for no request."""
        for at, topic in enumerate(range(len(self.replies), len(self.replies) + count)):
            self.reference(topic, length)
            middle = {"replaced": slice(length // 2 - 8, length // 2 + 8)}
            for send, times, options in (
                (self.hit, hit, of_hits),
                (self.control, control, {}),
                (self.canary, canary, middle),
            ):
                if (multiple := times[at % len(times)] if isinstance(times, list) else times) is not None:
                    send(topic, multiple, length, **options)
        return self

    def together(self, send, topics, times, **options):
        start = self.draft.tick(1)
        for topic in topics:
            send(topic, times, start=start, **options)
        return self
