"""What a reviewer decides from. The terminal, Markdown and HTML all open with it, and fold the rest away."""

from collections.abc import Iterable, Iterator, Sequence
from enum import StrEnum
from typing import NamedTuple

from receipt.auditors import Audit, Case, Finding
from receipt.report.content import differences, equipment, exploration, noise, replies, speed, trust
from receipt.report.content.headline import Headline, headline
from receipt.report.content.section import Advice, Entry
from receipt.report.content.words import joined
from receipt.schemas.wording import shortened

MOST_WORDS = 350
FRAME_WORDS = 8  # for what a renderer puts around the text, such as the verdict and the heading's marks
SLOWED = "slowed-down"  # This rule's finding opens the line on speed, where no other finding can crowd it out.
MORE = "(More below.)"
MOST_SENTENCES = 6  # under one label
SENTENCE_WORDS, HEADLINE_WORDS, TITLE_WORDS = 45, 75, 12
WORD_CHARACTERS = 10  # A text that has few spaces is cut at this many characters for each word that it may have.


class Topic(StrEnum):
    """The labels of the first screen."""

    FOUND = "Also found"
    NEXT = "What to do"
    COMPARED = "Compared"
    CHANGED = "Changed"
    REPLIES = "Replies"
    SENSITIVITY = "Sensitivity"
    SPEED = "Speed"
    CLAIMS = "Claims"
    COMMIT = "Commit"
    ENGINE = "Engine"
    MODEL = "Model"
    HARDWARE = "Hardware"
    DATE = "Date"
    SIGNER = "Signer"
    NOT_COVERED = "Not covered"
    WARNINGS = "Warnings"


class FirstScreen(NamedTuple):
    verdict: str
    title: str
    headline: str
    entries: list[Entry]
    rest: Sequence[Entry] = ()  # the whole of each entry that was cut short. Findings have their own place.


def first_screen(audit: Audit, with_conditions: bool = True) -> FirstScreen:
    """Finding which conditions were reached reads every request again, so a caller in a hurry may leave them out."""
    head = headline(audit)
    title = _cut(audit.case.policy.title, TITLE_WORDS) if audit.case else ""
    opening = _cut(head.text, HEADLINE_WORDS)
    whole = {topic: list(sentences) for topic, sentences in _said(audit, head, with_conditions).items()}
    whole = {topic: sentences for topic, sentences in whole.items() if sentences}
    shown = _fitted(whole, MOST_WORDS - FRAME_WORDS - _words([title, opening]))
    entries, rest = [], []
    for topic, sentences in shown.items():
        is_cut = sentences != whole[topic]
        entries.append(Entry(topic, [*sentences, MORE] if is_cut else sentences))
        if is_cut and topic not in (Topic.FOUND, Topic.NEXT, Topic.WARNINGS):
            rest.append(Entry(topic, whole[topic]))
    return FirstScreen(audit.verdict, title, opening, entries, rest)


def _said(audit: Audit, head: Headline, with_conditions: bool) -> dict[Topic, Iterable[str]]:
    advice = [Advice(head.about.advice)] if head.about and head.about.advice else []
    case = audit.case
    if not case:  # Nothing that a rejected bundle says can be believed.
        return {Topic.NEXT: advice, Topic.SIGNER: [trust.signer(audit)]}
    others = [finding for finding in first_of_each_rule(audit.findings) if finding not in head.quoted]
    slowed = [finding for finding in others if finding.rule == SLOWED]
    return {
        Topic.FOUND: [finding.cause for finding in others if finding.level != "warning" and finding not in slowed],
        Topic.NEXT: advice,
        Topic.COMPARED: replies.compared(case),
        Topic.CHANGED: differences.of_sides(case),
        Topic.REPLIES: replies.agreement(case),
        Topic.SENSITIVITY: noise.qualifications(audit, case),
        Topic.SPEED: [*(finding.cause for finding in slowed), *speed.summary(case)],
        Topic.CLAIMS: _claims(audit),
        Topic.COMMIT: [trust.commit(case)],
        Topic.ENGINE: [joined(equipment.engines(case))],
        Topic.MODEL: [joined(equipment.models(case))],
        Topic.HARDWARE: equipment.hardware(case.run),
        Topic.DATE: [trust.date(case)],
        Topic.SIGNER: [trust.signer(audit)],
        Topic.NOT_COVERED: _not_covered(audit, case, with_conditions),
        Topic.WARNINGS: [finding.cause for finding in others if finding.level == "warning"],
    }


def first_of_each_rule(findings: list[Finding]) -> list[Finding]:
    """These come before any other finding, so that twenty divergences can't hide another fault."""
    firsts: dict[tuple[str, str], Finding] = {}
    for finding in findings:
        firsts.setdefault((finding.rule, finding.level), finding)
    return list(firsts.values())


def _claims(audit: Audit) -> Iterator[str]:
    if claims := audit.claims:
        yield f"{sum(claim.result == 'holds' for claim in claims):,} of {len(claims):,} claims hold."


def _not_covered(audit: Audit, case: Case, with_conditions: bool) -> Iterator[str]:
    yield from replies.left_out(case)
    yield from (f"Not run: {item.rstrip('.')}." for item in audit.not_run)
    yield from replies.reach(case)
    if with_conditions:
        yield from exploration.not_reached(case)
    yield from trust.not_recorded(case)


def _words(texts: Iterable[str]) -> int:
    return sum(len(text.split()) for text in texts)


def _cut(text: str, most_words: int) -> str:
    words = text.split()
    kept = text if len(words) <= most_words else " ".join(words[:most_words]) + "…"
    return type(text)(shortened(kept, WORD_CHARACTERS * max(most_words, SENTENCE_WORDS)))


def _fitted(whole: dict[Topic, list[str]], room: int) -> dict[Topic, list[str]]:
    """Take from the longest entry until all fit. Every entry keeps its first sentence, or at worst the start of it."""
    shown = {}
    for topic, sentences in whole.items():
        shown[topic] = [_cut(sentence, SENTENCE_WORDS) for sentence in sentences[:MOST_SENTENCES]]

    def length(topic: Topic) -> int:
        more = [MORE] if shown[topic] != whole[topic] else []
        return _words(["-", topic, *shown[topic], *more])  # The dash stands for a list's bullet.

    def readiness(topic: Topic) -> tuple[bool, bool, int]:
        """How sensitive the run was is the last thing to leave out, because it limits what a pass means."""
        has_more = len(shown[topic]) > 1
        return has_more, has_more and topic is not Topic.SENSITIVITY, length(topic)

    while sum(map(length, shown)) > room:
        longest = max(shown, key=readiness)
        if len(shown[longest]) > 1:
            shown[longest].pop()
        else:
            shown[longest] = [_cut(shown[longest][0], _words(shown[longest]) - 1)]
    return shown
