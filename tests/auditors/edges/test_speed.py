import pytest

from tests.auditors.test_speed import CASES, gated


@pytest.mark.parametrize("name", ["a late first token", "noise", "too few trials", "a lighter load", "a new workload"])
def test_what_is_said(name, words):
    base, new, [rule] = CASES[name]
    words(gated(base, new), rule)
