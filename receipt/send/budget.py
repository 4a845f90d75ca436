"""Keeps a run to its time: it learns how fast the server is, and predicts what a request will cost."""

import time

from receipt.send.operations import Answer

MEMORY = 0.85  # the weight that earlier measurements keep at each new one, because a server's speed drifts
MOST_KEPT_S = 60.0  # for any one thing that comes after the sending, so that a soak runs for all of its time


class Rate:
    """Seconds for each unit of work, averaged over the recent measurements."""

    def __init__(self) -> None:
        self._seconds = self._units = 0.0

    def add(self, seconds: float, units: float) -> None:
        self._seconds, self._units = MEMORY * self._seconds + seconds, MEMORY * self._units + units

    @property
    def seconds(self) -> float:
        return self._seconds / self._units if self._units else 0.0


class TimeBudget:
    def __init__(self, seconds: float) -> None:
        self._start_s, self.seconds = time.monotonic(), seconds
        self._start_cpu_s = time.process_time()
        self._warm_start, self._prefill, self._decode = Rate(), Rate(), Rate()

    def learn(self, answer: Answer) -> None:
        """Take in a request that had the server to itself."""
        if not answer.complete or not answer.prompt_tokens:
            return
        generated, first_s = answer.reply.completion_tokens or 1, answer.first_output_s
        meant_cold = answer.request.label.role == "reference" or not self._prefill.seconds
        if first_s is not None:
            self._decode.add(answer.wall_s - first_s, generated - 1)
        elif answer.hit and not self._warm_start.seconds:  # only a stream shows where prefill ends
            self._decode.add(answer.wall_s, generated)
        if answer.hit and first_s is not None:
            self._warm_start.add(first_s, 1)
        elif not answer.hit and (answer.cached_tokens is not None or meant_cold):
            prefill_s = first_s or max(answer.wall_s - self.decode_s(generated), answer.wall_s / 4)
            self._prefill.add(prefill_s, answer.prompt_tokens - (answer.cached_tokens or 0))

    def prefill_s(self, tokens: float) -> float:
        return max(self._warm_start.seconds, self._prefill.seconds * tokens)

    def decode_s(self, tokens: float) -> float:
        return self._decode.seconds * tokens

    def cost_s(self, prompt_tokens: float, reply_tokens: float) -> float:
        """The time for one request if none of its prompt is cached."""
        return self.prefill_s(prompt_tokens) + self.decode_s(reply_tokens)

    @property
    def elapsed_s(self) -> float:
        return time.monotonic() - self._start_s

    @property
    def left_s(self) -> float:
        """Sealing and auditing the replies will take about as long as reading them did, so that is kept back."""
        return self.seconds - self.elapsed_s - min(time.process_time() - self._start_cpu_s, MOST_KEPT_S)

    @property
    def clock(self) -> str:
        """For a line of progress, as in "1:05 of 10:00"."""
        return f"{as_minutes(self.elapsed_s)} of {as_minutes(self.seconds)}"


def as_minutes(seconds: float) -> str:
    return f"{int(seconds // 60)}:{int(seconds % 60):02}"
