"""What a reply can be held against, and what it can then count as."""

from enum import StrEnum


class Question(StrEnum):
    """What a reply is held against."""

    REFERENCE = "reference"  # the same request, cold: does the cache change the output?
    BASELINE = "baseline"  # another build's or box's like reply: is this one as good?
    EARLIER = "earlier"  # the same server's like reply, earlier in the run: does it still give what it gave?

    @property
    def other_side(self) -> str:
        """What a message calls the reply that the candidate is held against."""
        return "earlier reply" if self is Question.EARLIER else self.value


class Grade(StrEnum):
    """What a compared reply counts as."""

    EXACT = "exact"
    WITHIN_NOISE = "within_noise"  # it differs by no more than the controls explain
    WITHIN_TOLERANCE = "within_tolerance"  # it differs by no more than the policy allows
    INHERITED = "inherited"  # it differs from its reference, and the baseline gave the very same reply
    FIXED = "fixed"  # it differs from the baseline's, because only the baseline differs from the reference
    UNSETTLED = "unsettled"  # it differs, and the evidence can't say whether that is a fault of its own
    DIVERGED = "diverged"


UNEXCUSED = (Grade.UNSETTLED, Grade.DIVERGED)  # A reply with one of these grades keeps a run from passing.
