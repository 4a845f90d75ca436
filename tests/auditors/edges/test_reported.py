import pytest

from receipt.schemas import REPORTED_METHOD, reported
from tests.drafts import ANSWER, claim
from tests.reported import OFF, ON, line, reporting

ABOUT = {"reported", "exactness"}
COUNTS = "[[log]]\ntable = 'counts'\npattern = 'cached (?P<cached>\\d+) of (?P<prompt>\\d+)'\n"


def step(draft, text=ANSWER, logged="", reply=None):
    """Adds a `receipt step --reply`."""
    number = len(draft.exchanges) + 1
    headers = [(reported.STEP_HEADER, str(number))]
    draft.exchange(
        f"{reported.STEP_TARGET}run",
        {"step": "run"},
        reply or {"content": text},
        headers=headers,
        method=REPORTED_METHOD,
    )
    draft.exchanges[-1] |= {"way": "step", "server": None}
    draft.step("run")
    draft.events[-1] |= {"reply": number, "log": f"logs/{number}.log"}
    draft.files[f"logs/{number}.log"] = logged.encode()
    return draft


def steps(*each):
    draft = reporting()
    for options in each:
        step(draft, **options)
    return draft


WARM = {"logged": "cached 99 of 100\n"}


def test_a_first_step_with_no_count_can_show_a_fault_but_no_pass(reads):
    reads(steps({}, WARM | {"text": "Wrong."}).audit(COUNTS), "fail")
    reads(steps({}, WARM).audit(COUNTS), "inconclusive")
    reads(
        steps({}, {}).audit("[exactness]\nrequired = false\n" + claim("SELECT exit_status FROM steps", equals=0)),
        "pass",
    )


def test_a_declared_reference_with_no_count_is_left_to_the_check_of_coldness(reads):
    reads(step(step(reporting().off()).on(), **WARM).audit(COUNTS), "inconclusive")


@pytest.mark.parametrize("draft", [lambda: steps(WARM, WARM), lambda: reporting(line(), line(**ON))])
def test_neither_a_warm_step_nor_a_line_stands_in_for_a_reference(draft):
    assert draft().audit(COUNTS).counts["compared"] == 0


def test_nor_does_a_step_of_another_bundle():
    other = steps({})
    audit = steps({"reply": {"error": "boom"}}).audit(references=other.write())
    assert not audit.case.pairs.references


def test_an_unreadable_step_is_no_bad_line(reads):
    reads(steps({"reply": "not JSON"}).audit(), "inconclusive")


def test_bad_lines_beyond_those_explained_still_prevent_a_pass():
    findings = reporting(*[b"no"] * 21).audit().findings
    assert [(found.level, found.exchanges) for found in findings if "More lines" in found.message] == [
        ("inconclusive", (21,))
    ]


def test_lines_that_may_be_lost(reads):
    draft = reporting(line(**OFF), line(**ON))
    draft.predicate["unavailable"] = [{"what": "lines", "why": "the file was overwritten", "affects": "generations"}]
    reads(draft.audit(), "inconclusive")


def test_the_advice_on_controls_fits_a_line(reads):
    reads(reporting(line(**OFF), line(content="Wrong.", **ON)).audit(), "fail")
