"""Holds each box of a fleet against the majority, when no box is trusted.

It compares nothing itself. One typical box stands for the majority, and every other is audited with that box as its
baseline. So each bundle is audited a bounded number of times, however large the fleet is.

- One recording has one vote, however often it is given or signed.
- A majority is more than half of the votes. Without one, no box passes and none is blamed.
- No box is trusted, so none excuses another: whatever fails in a box's own audit still fails.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from statistics import median_high, median_low
from typing import NamedTuple

from receipt.auditors.checks import run_checks
from receipt.auditors.findings import WORST_FIRST, Finding, Rule, Verdict
from receipt.auditors.result import Audit
from receipt.auditors.run.devices import devices
from receipt.auditors.run.run import Run
from receipt.auditors.run.sensors import readings
from receipt.schemas import EXCHANGES
from receipt.schemas.wording import counted, shortened

NO_MAJORITY = Rule("no-majority", "inconclusive", "With `--peers`, no majority of at least three recordings agrees.")
ODD_SENSOR = Rule("odd-sensor", "fail", "With `--peers`, a card has a far worse link, power limit, clock or heat.")
SAME_RECORDING = Rule("repeated-peer", "warning", "With `--peers`, a recording was given twice. It has one vote.")

LEAST_PEERS = 3
# How many boxes are tried as the typical one. They come in the order of their hashes, so even if nearly half of a large
# fleet is broken, each in its own way, the chance that all of these are among them is under 1 in 1,000.
MOST_TRIES = 10
# What a failure of each check is about. The only one that is found here is about sensors.
TOPICS = {"baseline": "replies", "speed": "speed", "drift": "speed", "hardware": "sensors", "peers": "sensors"}


class Sensor(NamedTuple):
    """How a card's highest reading is held against the median of the other cards of its model."""

    words: str
    least_share: float = 0.0
    most_above: float = math.inf

    def is_far_worse(self, value: float, usual: float) -> bool:
        """Whether a reading is beyond the margin."""
        return not self.least_share * usual <= value <= usual + self.most_above


# The margins are wide, because they were not measured on real cards.
SENSORS = {
    "link_width": Sensor("a PCIe link of {:g} lanes", least_share=0.9),
    "power_limit_w": Sensor("a power limit of {:g} W", least_share=0.9),
    "clock_mhz": Sensor("a top clock of {:g} MHz", least_share=0.75),
    "temperature_c": Sensor("a top temperature of {:g} °C", most_above=20),
}


def as_peer(audit: Audit) -> Audit:
    """An audit whose baseline is a peer. Another machine may be slower than a baseline, but a peer may not."""
    if not audit.case or not (against := audit.case.against):
        return audit
    case = replace(audit.case, against=replace(against, workloads=against.workloads._replace(same_machine=True)))
    findings = [finding for finding in audit.findings if finding.check != "speed"]
    return replace(audit, case=case, findings=_worst_first([*findings, *run_checks(case, ["speed"])]))


def _worst_first(findings: list[Finding]) -> list[Finding]:
    return sorted(dict.fromkeys(findings), key=lambda finding: WORST_FIRST.index(finding.level))


class Peak(NamedTuple):
    """The highest reading of one sensor of a card that the engine used."""

    model: str
    sensor: str
    card: str
    value: float


def _peaks(run: Run) -> list[Peak]:
    """A link narrows and a clock drops whenever a card is idle, so only the highest reading says what it can do."""
    models = {(card.node, card.id): card.name for card in devices(run) if card.used is not False}
    highest: dict[tuple[str, str, str], float] = {}
    for reading in readings(run, SENSORS) if models else ():
        if reading.value is not None and (model := models.get((reading.node, reading.device))):
            key = model, reading.name, reading.title
            highest[key] = max(reading.value, highest.get(key, -math.inf))
    return [Peak(*key, value) for key, value in highest.items()]


class Vote(NamedTuple):
    """What the count needs of one audit. It is small, so that it can pass between processes."""

    recording: str = ""  # empty for a rejected bundle, which has no vote
    findings: Sequence[Finding] = ()
    compared: int = 0  # replies that met the baseline's
    ratio: float = 1.0  # its time over the baseline's
    peaks: Sequence[Peak] = ()

    @classmethod
    def of(cls, audit: Audit) -> "Vote":
        """The vote of an audit, with or without a baseline."""
        if not audit.case:
            return cls(findings=audit.findings)
        vote, against = cls(str(audit.case.run.bundle.files[EXCHANGES]), audit.findings), audit.case.against
        vote = vote._replace(peaks=_peaks(audit.case.run))
        if not against:
            return vote
        worst = against.workloads.worst()
        ratio = worst.total.value if worst and worst.total and worst.change else 1.0
        return vote._replace(compared=against.counts.compared, ratio=ratio)

    def has(self, check: str, *levels: str) -> bool:
        """Whether a check found something at one of these levels."""
        return any(finding.check == check and finding.level in levels for finding in self.findings)

    @property
    def agrees(self) -> bool:
        """Whether its replies are shown to be as good as the baseline's."""
        return bool(self.compared) and not self.has("baseline", "fail", "inconclusive")


class Standing(NamedTuple):
    """How one bundle stands among its peers. Boxes are known by their places in the list that was given."""

    voter: int  # the first bundle with its recording
    peer: int | None  # the box that it was held against
    findings: list[Finding]  # worst first
    odd_in: list[str]  # "replies", "speed" or "sensors"

    @property
    def verdict(self) -> Verdict:
        """The level of the worst finding."""
        worst = self.findings[0].level if self.findings else "warning"
        return "pass" if worst == "warning" else worst


class Fleet(NamedTuple):
    """The standing of each bundle, and the box that stood for the majority."""

    standings: list[Standing]
    typical: int | None


Hold = Callable[[list[int], int], list[Vote]]  # audits these boxes with that one as their baseline


def judge_peers(names: Sequence[str], alone: Sequence[Vote], hold: Hold) -> Fleet:
    """`alone` holds the vote of each bundle's own audit."""
    # 1. Give each recording one vote.
    voter_of: dict[str, int] = {}
    for box, vote in enumerate(alone):
        if vote.recording:
            voter_of.setdefault(vote.recording, box)
    # A box with a fault of its own is the last choice to stand for the others.
    voters = sorted(voter_of.values(), key=lambda box: (_fails(alone[box]), alone[box].recording))
    # 2. Find the majority in replies, and hold every box against the member that has its median speed.
    majority = _majority(voters, hold) if len(voters) >= LEAST_PEERS else []
    typical = majority[(len(majority) - 1) // 2] if majority else None
    peer_of: dict[int, int] = {}
    votes: dict[int, Vote] = {}
    if typical is not None:
        others = [box for box in voters if box != typical]
        next_slower = majority[majority.index(typical) + 1]
        peer_of = dict.fromkeys(others, typical) | {typical: next_slower}
        votes = dict(zip([*others, typical], [*hold(others, typical), *hold([typical], next_slower)], strict=True))
    # 3. A box is slow only beside a majority that isn't.
    slow = sum(vote.has("speed", "fail") for vote in votes.values())
    is_split_on_speed = 2 * slow >= len(voters)
    doubts = list(_doubts(len(voters), bool(majority), slow if is_split_on_speed else 0))
    odd_sensors = _odd_sensors({box: alone[box].peaks for box in voters})
    # 4. Give every bundle the findings of its recording.
    standings = []
    for box, own in enumerate(alone):
        if not own.recording:
            standings.append(Standing(box, None, list(own.findings), []))
            continue
        voter = voter_of[own.recording]
        findings = [finding for finding in own.findings if finding.level == "fail" or voter not in votes]
        for finding in votes[voter].findings if voter in votes else ():
            if not (is_split_on_speed and finding.check == "speed"):
                findings.append(finding)
        findings += odd_sensors[voter]
        if voter != box:
            findings.append(_found(SAME_RECORDING, f"It is the same recording as {names[voter]}, so it has no vote."))
        findings = _worst_first([*doubts, *findings])
        odd_in = [TOPICS[f.check] for f in findings if f.level == "fail" and f.check in TOPICS]
        standings.append(Standing(voter, peer_of.get(voter), findings, list(dict.fromkeys(odd_in))))
    return Fleet(standings, typical)


def _fails(vote: Vote) -> bool:
    return any(finding.level == "fail" for finding in vote.findings)


def _majority(voters: list[int], hold: Hold) -> list[int]:
    """The boxes whose replies agree, fastest first, if they are more than half. Otherwise none."""
    untried = list(voters)
    for _ in range(MOST_TRIES):
        if 2 * len(untried) <= len(voters):
            break
        tried, others = untried[0], [box for box in voters if box != untried[0]]
        ratios = {tried: 1.0}
        for box, vote in zip(others, hold(others, tried), strict=True):
            if vote.agrees:
                ratios[box] = vote.ratio
        if 2 * len(ratios) > len(voters):
            return sorted(ratios, key=ratios.__getitem__)
        untried = [box for box in untried if box not in ratios]
    return []


def _odd_sensors(peaks: dict[int, Sequence[Peak]]) -> dict[int, list[Finding]]:
    """Of two middle values the worse one is taken as usual, so an even split blames no card, and passes none."""
    alike = defaultdict(list)
    for box, own in peaks.items():
        for peak in own:
            alike[peak.model, peak.sensor].append((box, peak))
    found = defaultdict(list)
    for (model, name), members in alike.items():
        if len({box for box, _ in members}) < LEAST_PEERS:
            continue
        sensor, values = SENSORS[name], [peak.value for _, peak in members]
        usual, better = sorted([median_low(values), median_high(values)], reverse=not sensor.least_share)
        for box, peak in members:
            if sensor.is_far_worse(usual, better):
                half = f"Half of the cards ({shortened(model, 80)}) had {sensor.words.format(usual)} or worse"
                cause = f"{half}, where the others had {better:g} or better."
                found[box].append(_found(NO_MAJORITY, cause, "See which under Sensors in each box's report."))
            if sensor.is_far_worse(peak.value, usual):
                card = f"The card {shortened(peak.card, 80)} ({shortened(model, 80)})"
                cause = f"{card} had {sensor.words.format(peak.value)}, where its peers had {usual:g}."
                found[box].append(_found(ODD_SENSOR, cause, "Check its seating, its settings and its cooling."))
    return found


def _doubts(voters: int, has_majority: bool, slow: int) -> Iterator[Finding]:
    if voters < LEAST_PEERS:
        cause = f"There {'is' if voters == 1 else 'are'} {counted(voters, 'distinct, intact recording')}."
        yield _found(NO_MAJORITY, f"{cause} A majority needs {LEAST_PEERS}.", "Add the bundle of another box.")
    elif not has_majority:
        cause = f"No majority of the {voters:,} recordings is shown to give the same replies."
        advice = "Run `receipt qualify` with one --seed and one model on every box, or name a trusted --baseline."
        yield _found(NO_MAJORITY, cause, advice)
    elif slow:
        cause = f"{slow:,} of the {voters:,} recordings are slower than the others, so neither speed has a majority."
        yield _found(NO_MAJORITY, cause, "Add the bundle of another box, or name a trusted --baseline.")


def _found(rule: Rule, cause: str, advice: str = "") -> Finding:
    return rule.found(cause, advice).under("peers")
