import pytest

from receipt.auditors.judge.agreement import Aspect
from tests.drafts import PROMPT, Draft, scored, usage, whole

ABOUT = {"exactness"}


def one(logprob, cached=0, **rivals):
    return scored(("a", logprob, rivals), cached=cached)


def two(first, second, cached=0):
    return scored(("a", first, {}), ("b", second, {}), cached=cached)


def gap(reference, candidate, **candidates_fields):
    draft = Draft().off()
    draft.ask(reference)
    draft.on().ask(candidate | usage(999, completion=candidate["usage"]["completion_tokens"]), fields=candidates_fields)
    return max((found.size for compared in draft.audit().case.compared for found in compared.gaps), default=None)


@pytest.mark.parametrize(
    ("reference", "candidate", "size"),
    [
        (one(-0.5, x=-1.0, y=-3.0), one(-0.5, x=-1.25, y=-3.5), 0.5),
        (one(-0.5, x=-1.0, y=-3.0), one(-0.5, z=-1.25, y=-3.0), 2),
        (one(-0.5, x=-1.0), one(-0.75, x=-4.0), 0.25),
        (one(0.0, x=-9.0), one(0.0, x=-9.5), 0.5),
        (scored(("a", 0.0, {}), ("b", -0.5, {})), scored(("a", -0.25, {"x": -2.0}), ("b", -0.5, {})), None),
        (scored(("a", 0.0, {}), ("b", -0.5, {})), scored(("a", 0.0, {"x": -9.0}), ("b", -0.5, {})), None),
        (scored(("a", 0.0, {"x": -9.0}), ("b", -0.5, {})), scored(("a", 0.0, {}), ("b", -0.5, {})), None),
    ],
)
def test_alternatives_are_compared_where_the_tokens_own_logprobs_agree(reference, candidate, size):
    assert gap(reference, candidate) == size


def test_lists_of_two_lengths_are_not_compared():
    assert gap(one(-0.5, x=-1.0), one(-0.5, x=-1.0, y=-0.75), top_logprobs=3) is None


@pytest.mark.parametrize(
    ("candidate", "fields", "size"),
    [
        (two(None, None), {}, float("inf")),
        (two(None, None), {"logprobs": False}, None),
        (two(-0.5, None), {"logprobs": True}, float("inf")),
        (two(-0.5, -0.75), {"logprobs": True}, 0.25),
    ],
)
def test_missing_logprobs_are_a_gap_unless_none_was_asked_for(candidate, fields, size):
    assert gap(two(-0.5, -0.5), candidate, **fields) == size


def test_prompt_logprobs_of_two_lengths_have_no_gap():
    reference, candidate = (
        one(-0.5) | {"prompt_logprobs": [None, -1.0]},
        one(-0.5) | {"prompt_logprobs": [None, -2.0, -1.0]},
    )
    assert gap(reference, candidate) is None


def numbers(reference, candidate, policy=None):
    draft = Draft()
    for cached, data in ((0, reference), (99, candidate)):
        draft.exchange(
            "/v1/embeddings",
            {"input": PROMPT},
            {"data": [{"embedding": row} for row in data], **usage(cached, 100, None)},
        )
    return draft.audit(policy)


def test_no_tolerance_in_nats_excuses_a_vector(reads):
    reads(numbers([[0.0, 0.0], [0.003, 0.004]], [[0.0, 0.0], [0.003, 0.0039]]), "fail")
    reads(numbers([[3.0, 4.0]], [[3.0, 3.5]], "[exactness]\ntolerance = 9"), "fail")


@pytest.mark.parametrize(
    ("reference", "candidate", "aspect"),
    [
        (scored(("ab", -0.5, {}), ("c", -0.5, {})), scored(("a", -0.5, {}), ("bc", -0.5, {})), Aspect.SCORED_TOKENS),
        (
            whole() | {"prompt_logprobs": [None, -1.0]},
            whole(),
            Aspect.PROMPT_POSITIONS,
        ),
        (
            whole(completion=1, choice={"token_ids": [1]}),
            whole(completion=1, choice={"token_ids": [2]}),
            Aspect.TOKEN_IDS,
        ),
    ],
)
def test_equal_text_may_differ_in(reference, candidate, aspect):
    assert [c.differs_in for c in Draft().pair(reference, candidate).audit().case.compared] == [aspect]


def test_only_equal_logprobs_for_every_token_on_both_sides_are_bit_equal():
    def strength(*sides):
        draft = Draft()
        for cached, (reply, tokens) in zip((0, 999), sides, strict=True):
            draft.ask(reply | usage(cached, completion=tokens), fields={"top_logprobs": cached})
        return list(draft.audit().strengths)

    whole_reply, uncounted = (one(-0.5), 1), (one(-0.5), None)
    assert strength(whole_reply, whole_reply) == ["logprobs"]
    assert (
        strength(whole_reply, (one(-0.505), 1))
        == strength(whole_reply, uncounted)
        == strength(uncounted, whole_reply)
        == ["text"]
    )
