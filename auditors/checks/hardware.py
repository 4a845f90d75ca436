"""No memory lost data during the run, and no card that the engine used put on its emergency brake."""

from collections.abc import Iterator
from itertools import pairwise

from receipt.auditors.case import Case
from receipt.auditors.findings import Reason, Rule
from receipt.auditors.run.devices import Device, devices
from receipt.auditors.run.run import grouped
from receipt.auditors.run.sensors import Reading, readings
from receipt.schemas.wording import clock, counted, listed, sentence, shortened

MEMORY_ERRORS = Rule("memory-errors", "fail", "Uncorrected memory errors rose during the run.")
SLOWDOWN = Rule("hardware-slowdown", "fail", "A card that the engine may have used reported hardware slowdown.")
SUSPECT = Rule("hardware-suspect", "warning", "A card overheated or reported an XID error, or an idle one slowed down.")


def check(case: Case) -> Iterator[Reason]:
    """A card at its power cap, and errors from before the run, are no finding."""
    wanted = ("uncorrected_errors", "hardware_slowdown", "thermal_slowdown", "xid")
    known = (reading for reading in readings(case.run, wanted) if reading.value is not None)
    series = grouped(known, lambda reading: (reading.node, reading.device, reading.name))
    signs = {key: found for key, sensor in series.items() if (found := _signs(sensor))}
    cards = {(card.node, card.id): card for card in devices(case.run)} if signs else {}
    for (node, device, name), found in signs.items():
        card = cards.get((node, device))
        who, when = _title(node, device, card), f"{clock(found[0].time_s)} into the run"
        is_idle = bool(card and card.used is False)
        if name == "uncorrected_errors":
            errors = counted(int(sum(reading.value or 0 for reading in found)), "uncorrected memory error")
            yield MEMORY_ERRORS.found(f"{who} had {errors}, the first by {when}.", "Have that memory replaced.")
        elif name == "hardware_slowdown":
            cause = f"{who} reported hardware slowdown, first {when}."
            yield (SUSPECT if is_idle else SLOWDOWN).found(cause, "Check its cooling and its power supply.")
        elif name == "xid":
            codes = listed(dict.fromkeys(f"{reading.value:g}" for reading in found))
            yield SUSPECT.found(f"{who} reported XID {codes}, first {when}.", "Look the code up in NVIDIA's XID list.")
        elif not is_idle and (node, device, "hardware_slowdown") not in signs:
            yield SUSPECT.found(f"{who} lowered its clock because it was hot, first {when}.", "Check its cooling.")


def _signs(sensor: list[Reading]) -> list[Reading]:
    """The readings that show a fault. Of a running count, those are its rises: a reset of the driver may lower it."""
    if sensor[0].name == "uncorrected_errors":
        sensor = [now._replace(value=(now.value or 0) - (before.value or 0)) for before, now in pairwise(sensor)]
    return [reading for reading in sensor if (reading.value or 0) > 0]


def _title(node: str | None, device: str, card: Device | None) -> str:
    title = f"the card {device} ({shortened(card.name, 80)})" if card else f"the {shortened(device, 80)}"
    return sentence(f"{title} of {node}" if node else title)
