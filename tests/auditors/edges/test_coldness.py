import pytest

from tests.auditors.test_cache_state import salted
from tests.drafts import PROMPT, Draft, found, usage

ABOUT = {"coldness"}


@pytest.mark.parametrize(("cached", "doubted"), [(None, False), (99, True)])
def test_an_embeddings_reference_needs_a_count_only_beside_a_hit(cached, doubted):
    draft = Draft()
    for mode, count in ((draft.off, None), (draft.on, cached)):
        mode().exchange("/v1/embeddings", {"input": PROMPT}, {"embedding": [1.0], **usage(count, 100, None)})
    assert ("inconclusive:coldness" in found(draft.audit())) == doubted


def test_a_text_reference_always_needs_one():
    assert "inconclusive:coldness" in found(
        Draft().pair(usage(None) | {"choices": [{"text": "a", "finish_reason": "stop"}]}, "").audit()
    )


def test_a_flush_that_reached_no_server(reads):
    draft = Draft().pair()
    draft.exchange("/flush_cache", "", "", status=None, ended_by="refused")
    reads(draft.audit(), "pass")


def test_a_request_that_was_running_during_a_flush_may_warm_the_cache_again(reads):
    draft = Draft().pair()
    draft.ask(cached=999, start=(start := draft.tick()), wall=5)
    draft.exchange("/flush_cache", "", "", start=start + 1)
    draft.ask(cached=999, start=start + 2)
    reads(draft.audit(), "pass")


def crossing(draft, source, hit, prompt=PROMPT):
    salted(draft, source, 0, prompt)
    salted(draft, hit, 999, prompt)
    return draft


CROSSINGS = {
    "from no salt to a salt": (lambda: crossing(Draft("vLLM"), None, "a"), "inconclusive"),
    "from a salt to none": (lambda: crossing(Draft("vLLM"), "a", None), "inconclusive"),
    "from a salt to none, on an engine without salts": (lambda: crossing(Draft(), "a", None), "pass"),
    "between two salts, among others": (
        lambda: crossing(crossing(Draft("vLLM"), "a", None), "b", "c", "Other. " * 40),
        "fail",
    ),
    "on an engine with salts and one without": (
        lambda: crossing(crossing(Draft(), "a", "b").server("vLLM"), "c", "d"),
        "fail",
    ),
}


@pytest.mark.parametrize("name", CROSSINGS)
def test_a_hit_that_crosses(reads, name):
    build, verdict = CROSSINGS[name]
    reads(build().audit(), verdict)
