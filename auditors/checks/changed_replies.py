"""A server still gives the yardstick the replies that it gave at first. This is part of the check `exactness`."""

from collections.abc import Iterator

from receipt.auditors.case import Case
from receipt.auditors.checks.differences import candidates_of, describe_difference
from receipt.auditors.findings import Reason, Rule
from receipt.auditors.judge.question import Grade
from receipt.schemas.wording import clock, counted

DRIFTED = Rule("replies-drifted", "fail", "A server's reply to one of the yardstick's requests changed during the run.")
MAY_HAVE_DRIFTED = Rule(
    "replies-may-have-drifted",
    "inconclusive",
    "A reply to the yardstick changed, and the controls can't say if that is noise.",
)


def drifted_replies(case: Case) -> Iterator[Reason]:
    """Say when the replies first changed."""
    compared = case.over_time
    if changed := compared.graded(Grade.DIVERGED):
        rule, advice = DRIFTED, "Look at the sensors and the engine's log for that time."
    elif changed := compared.graded(Grade.UNSETTLED):
        rule, advice = MAY_HAVE_DRIFTED, "Run it for longer, so that the controls can tell noise from a fault."
    else:
        return
    first = changed[0]
    since = [comparison for comparison in compared if comparison.candidate.id >= first.candidate.id]
    cause = (
        f"The server's replies changed {clock(first.candidate.start_s)} into the run: from then on,"
        f" {len(changed):,} of {counted(len(since), 'reply', 'replies')} to the yardstick differed from the first."
    )
    how = describe_difference(first, compared.located([first])[0], ("earlier", "later"))
    example = f"The first was {first.candidate.title}, beside {first.reference.title}. {how}"
    yield rule.found(cause, f"{advice} {example}", [first.reference, *candidates_of(changed)])
