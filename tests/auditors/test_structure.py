"""The auditor keeps the shape that makes it readable, and none of its checks is dead."""

import ast
import json
import pkgutil
from importlib import import_module

import pytest
from hypothesis import given
from hypothesis import strategies as st

from receipt.auditors import Audit, checks
from receipt.schemas.validation import fast_violation, worded_violation
from tests.auditors.test_dialects import JSON, places
from tests.drafts import Draft, claim, whole
from tests.reported import as_lines, line, with_lines
from tests.support import ROOT

SOURCES = sorted((ROOT / "auditors").rglob("*.py"))


def test_every_check_is_registered():
    modules = (module.name for module in pkgutil.iter_modules(checks.__path__))
    assert {name for name in modules if hasattr(import_module(f"{checks.__name__}.{name}"), "check")} == {
        *checks.CHECKS
    }


TOOLS, JSON_ONLY = {"tools": [{"name": "f"}]}, {"response_format": {"type": "json_object"}}
MISJUDGED = {"observations": [{"check": "c", "actual": 1, "expected": 2, "passed": True}]}
# For each check, one change to a passing run that makes it speak and no other.
BREAKAGES = {
    "run": lambda draft: draft.run.update(exit_status=1),
    "exactness": lambda draft: draft.ask(whole("Wrong.", 999)),
    "baseline": lambda draft: draft.mark("base", "baseline").ask(prompt="Another."),
    "speed": lambda draft: draft.files.update({"policy.toml": b"[baseline]\nmax_slowdown = 2"}),
    "drift": lambda draft: [draft.ask(cached=999, wall=wall) for wall in [0.1] * 5 + [2] * 9],
    "coldness": lambda draft: draft.off().ask(cached=1),
    "coverage": lambda draft: draft.mark("idle"),
    "responses": lambda draft: draft.ask("", status=500),
    "degeneration": lambda draft: draft.ask(whole("!" * 200), prompt="Another"),
    "expectations": lambda draft: draft.ask(prompt="Another", expect="zebra"),
    "known_answers": lambda draft: draft.ask(prompt="Another", expect="zebra", labels={"Workload": "_known-answer"}),
    "tools": lambda draft: draft.ask(whole("<tool_call>"), fields=TOOLS),
    "formats": lambda draft: draft.ask(fields=JSON_ONLY),
    "observations": lambda draft: draft.step(observations=MISJUDGED),
    "counters": lambda draft: draft.ask(cached=1001),
    "pins": lambda draft: draft.server(binary="e").ask(),
    "reported": lambda draft: with_lines(draft, as_lines(line())),
    "modes": lambda draft: draft.files.update({"policy.toml": b"[modes]\nabsent = 'renamed'"}),
    "capture": lambda draft: draft.predicate.update(capture={"saturated": True}),
    "hardware": lambda draft: draft.event("sensors", devices={"gpu0": {"hardware_slowdown": 1}}),
    "cleanup": lambda draft: draft.event("cleanup", server=1, survivors=[], open_ports=[8080]),
    "claims": lambda draft: draft.files.update({"policy.toml": claim("SELECT id FROM generations", equals=0).encode()}),
}


@pytest.mark.parametrize("name", checks.CHECKS)
def test_every_check_has_a_bundle_that_sets_off_it_alone(name):
    draft = Draft().pair()
    BREAKAGES[name](draft)
    assert {finding.check for finding in draft.audit().findings} == {name}


def test_an_audit_of_nothing_is_no_pass():
    assert (Audit().verdict, Audit().exit_code) == ("inconclusive", 4)


def test_every_public_definition_says_what_it_is_for():
    def public(node):
        named = (inner for inner in node.body if isinstance(inner, ast.ClassDef | ast.FunctionDef))
        for inner in (inner for inner in named if not inner.name.startswith("_")):
            yield from [inner, *(public(inner) if isinstance(inner, ast.ClassDef) else ())]

    found = ((path, node) for path in SOURCES for node in public(ast.parse(path.read_text())))
    assert [f"{path.name}: {node.name}" for path, node in found if not ast.get_docstring(node)] == []


@pytest.fixture(scope="module")
def documents():
    draft = Draft().pair()
    draft.log("a line\n")
    draft.step(observations=MISJUDGED)
    policy = {"title": "t", "exactness": {"tolerance": 0.5}, "pin": [{"name": "n", "sha256": "a" * 64}]}
    manifest = json.loads((draft.write() / "manifest.json").read_text())
    events = [("event", event) for event in draft.events]
    return [("manifest", manifest), ("policy", policy), ("exchange", draft.exchanges[0]), *events]


@given(st.data(), JSON | st.sampled_from(["a" * 64, "a" * 64 + "\n", 1.0, 2**53, float("nan"), float("inf")]))
def test_the_two_validators_agree(documents, data, value):
    schema, document = json.loads(json.dumps(data.draw(st.sampled_from(documents))))
    container, key = data.draw(st.sampled_from(list(places(document))))
    container[key] = value
    # The fast one reads nan and inf as null. No bundle can hold them, because the JSON reader refuses them first.
    if schema == "policy" or "NaN" not in json.dumps(value).replace("Infinity", "NaN"):
        assert bool(fast_violation(schema, document)) == bool(worded_violation(schema, document))
