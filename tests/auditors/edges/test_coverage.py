import pytest

from tests.auditors.test_cache_state import salted
from tests.drafts import PROMPT, Draft, whole
from tests.reported import ON, line, reporting

ABOUT = {"coverage"}
WARM_UP = {"Workload": "_warm-up"}
SAMPLED = {"temperature": 1}


def sent(*asks, draft=None):
    """Each of `asks` holds the options of one request."""
    draft = draft or Draft()
    for options in asks:
        draft.ask(**options)
    return draft


def hit(number, **options):
    return {"prompt": f"{number} {PROMPT}", "cached": 999, **options}


def unstable(draft):
    return sent({}, {"reply": whole("Other.")}, {"cached": 999}, draft=draft)


def on_other_weights():
    return sent({"cached": 999}, draft=sent({}, draft=Draft().off()).server(model="d").on())


def crossed():
    draft = Draft()
    for salt, cached in (("a", 0), ("b", 999)):
        salted(draft, salt, cached)
    return draft


UNPROVEN = {
    "a mode with hits and no reference": lambda: sent(hit(1), draft=Draft().on()),
    "an unproven mode beside a thinly proven one": lambda: sent(hit(1), hit(2), draft=Draft().pair().mark("new")),
    "too few compared hits": lambda: sent(hit(1), hit(2), draft=Draft().pair()),
    "blank replies": lambda: sent({"reply": whole(" ")}),
    "new prompts": lambda: sent(hit(1, cached=3), hit(2, cached=40), draft=Draft().on()),
    "repeats that miss, with no mode": lambda: sent({}, {}),
    "repeats that miss, in a mode": lambda: sent({}, {}, draft=Draft().on()),
    "hits across salts": crossed,
    "hits across salts, and others": lambda: sent(hit(1, fields=SAMPLED), draft=crossed()),
    "one request on other weights": lambda: sent(hit(1), draft=on_other_weights()),
    "one sampled request": lambda: sent(hit(1), hit(2, fields=SAMPLED)),
    "one unstable reference": lambda: sent(hit(1), draft=unstable(Draft())),
    "reported hits": lambda: reporting(line(**ON)),
    "reported hits and others": lambda: sent(hit(1), draft=reporting(line(cached_tokens=99)).server()),
}


@pytest.mark.parametrize("name", UNPROVEN)
def test_the_advice_fits(words, name):
    words(UNPROVEN[name]().audit(), "too-little-compared")


def test_each_mode_needs_its_own_share_of_compared_hits(reads):
    draft = sent(*[{"cached": 999}] * 9, draft=Draft().pair())
    reads(sent({"cached": 999}, hit(1), hit(2), draft=draft.mark("new")).audit(), "inconclusive")


@pytest.mark.parametrize(
    "how", [{"labels": WARM_UP}, {"reply": {"error": "busy"}, "status": 503}], ids=["warm-up", "busy"]
)
def test_a_reference_is_not_met_by(reads, how):
    draft = sent(hit(1, cached=0), hit(2, cached=0), draft=Draft().pair().off())
    reads(sent(hit(1, **how), hit(2, **how), draft=draft.on()).audit(), "inconclusive")


def test_only_a_reference_mode_has_requests_that_must_be_met(reads):
    reads(sent(*(hit(number, cached=3) for number in range(3)), draft=Draft().pair()).audit(), "pass")


def test_references_of_another_build_are_not_also_called_missing(reads):
    other = sent({}, draft=Draft().server(binary="e"))
    reads(Draft().pair().audit(references=other.write()), "inconclusive")
