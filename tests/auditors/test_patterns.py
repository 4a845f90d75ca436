"""Stored policies were written for RE2, so RE2 itself says what each pattern means."""

import random
from contextlib import suppress

import pytest
import re2

from receipt.schemas.patterns import compile_pattern

PIECES = (  # noqa: SIM905
    r"a b k A é É 1 - ] , { } . . * * + + ? ? | ( ( (?P<x> (?P<y> (?<z> (?: ) ) ) ) [ [^ ] ] [a-c] [^a] ^ $ \d \D \w \W"
    r" \s \S \b \A \z \n \t \x41 \x{e9} \101 \0 \. \Qa.\E \pL \p{Lu} \PL \p{Greek} \p{^L} \p{Any} [:alpha:] [:^lower:]"
    r" [[:space:]] (?i) (?s) (?U) (?-m) (?i: {2} {1,2} {,2} {2,} \_ \- \\"
).split()


def read_by_re2(pattern, text, lines):
    options = re2.Options()
    options.log_errors, options.never_nl = False, lines
    compiled = re2.compile(f"(?m){pattern}", options)
    if not lines:
        return bool(compiled.search(text))
    return [(match.span(), match.groupdict()) for match in compiled.finditer(text) if match[0]]


def read_by_us(pattern, text, lines):
    compiled = compile_pattern(pattern, lines)
    if not lines:
        return bool(compiled.regex.search(text))
    matches = (match for match in compiled.finditer(text) if match[0])
    return [(match.span(), dict(zip(compiled.names, match.groups(), strict=True))) for match in matches]


@pytest.mark.parametrize("lines", [True, False])
def test_random_patterns_match_as_in_re2(lines):
    rng, compared = random.Random(lines), 0
    for _ in range(2000):
        pattern = "{}(?P<g>{}){}".format(*("".join(rng.choices(PIECES, k=rng.randint(0, 3))) for _ in range(3)))
        text = "".join(rng.choices("aaabkKA1éÉβ \n\t.-],{2}\v_\\", k=20))
        with suppress(re2.error):
            assert read_by_re2(pattern, text, lines) == read_by_us(pattern, text, lines), (pattern, text)
            compared += 1
    assert compared > 500


@pytest.mark.parametrize(
    "pattern", ["(?=a)", r"(a)\1", "a**", "(", ")", "[a", "*", "[z-a]", r"\p{Nope}", r"\x{110000}", "(" * 3000]
)
def test_a_pattern_that_re2_refuses_is_refused(pattern):
    with pytest.raises(ValueError, match=r"\w"):
        compile_pattern(pattern)


@pytest.mark.parametrize("pattern", ["(a{1000}){6}", "((){1000}){1000}", "(a||||||){1000}", "a" * 20_000])
def test_a_pattern_that_would_be_slow_is_refused(pattern):
    with pytest.raises(ValueError, match="PATTERN_STEPS"):
        compile_pattern(pattern)
