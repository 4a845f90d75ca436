import pytest

from receipt.auditors.claims.sandbox import QueryError
from receipt.auditors.for_reports import Database
from tests.auditors.test_checks import observed
from tests.auditors.test_pin_warnings import audited
from tests.drafts import Draft, claim, found

ABOUT = {"cleanup", "capture", "claims", "observations", "pins", "run"}
MIB = 1 << 20


def test_a_survivor_is_not_also_a_failed_check_and_nor_is_a_healthy_host(reads):
    draft = Draft().pair()
    draft.event("cleanup", server=None, survivors=[{"pid": 7, "command": ["worker"]}], open_ports=[])
    draft.event("host_check", name="service", phase="after", kind="url", value=200)
    reads(draft.audit(), "pass")


@pytest.mark.parametrize(
    ("field", "amounts", "warned"),
    [
        ("swap_bytes", (0, MIB, 0), True),
        ("host_swap_bytes", (100 * MIB, 116 * MIB, 0), False),
        ("host_swap_bytes", (100 * MIB, 117 * MIB, 0), True),
    ],
)
def test_swap_counts_at_its_peak(reads, field, amounts, warned):
    draft = Draft().pair()
    for amount in amounts:
        draft.event("sample", server=1, **{field: amount})
    assert bool(draft.audit().findings) == warned
    reads(draft.audit(), "pass")


@pytest.mark.parametrize(
    ("server", "inner_s", "warned"), [(2, 0.9, True), (2, 1, False), (1, 0.5, False), (None, 0.5, False)]
)
def test_a_routers_copy_goes_to_another_server_and_ends_no_later(server, inner_s, warned):
    draft = Draft().pair().server()
    draft.ask(cached=999, start=10, wall=1)
    draft.ask(
        *(() if server else ("",)),
        start=10.1,
        wall=inner_s,
        **{} if server else {"status": None, "ended_by": "refused"},
    )
    draft.exchanges[-2]["server"], draft.exchanges[-1]["server"] = 1, server
    assert ("warning:capture" in found(draft.audit())) == warned


def test_steps_that_went_wrong(reads):
    draft = Draft().pair()
    draft.step("hung", status=None)
    draft.step("broke", status=2)
    draft.step("lied", observations=observed(1, 2, True, True))
    reads(draft.audit(), "fail")


@pytest.mark.parametrize(("status", "state"), [(None, "complete"), (130, "interrupted")])
def test_a_step_that_was_cut_short_does_not_contradict_its_results(status, state):
    draft = Draft().pair()
    draft.step(status=status, observations=observed(1, 1 if status else 2, None, None))
    draft.run["state"] = state
    assert "fail:observations" not in found(draft.audit())


def test_nor_does_one_whose_failures_may_be_in_an_unreadable_file():
    draft = Draft().pair()
    draft.step(status=1, expect=1, observations=observed(1, 1, True, True), junit="<testsuite")
    assert found(draft.audit()) == ["inconclusive:observations"]


def test_interrupted_references(reads):
    other = Draft()
    other.ask()
    other.run["state"] = "interrupted"
    reads(Draft().pair().audit(references=other.write()), "inconclusive")


def test_a_false_claim_about_an_interrupted_run(reads):
    draft = Draft().pair()
    draft.run["state"] = "interrupted"
    reads(draft.audit(claim("SELECT count(*) FROM generations", at_least=9)), "inconclusive")


LOG = "[[log]]\ntable = 'seen'\nfiles = '{}'\npattern = '(?P<n>never)'\n"
POLICIES = {
    "a pattern that matches nothing": (LOG.format("server*"), "inconclusive"),
    "a pattern for no file": (LOG.format("absent*"), "inconclusive"),
    "a claim on such a pattern": (LOG.format("server*") + claim("SELECT n FROM seen", at_most=1), "inconclusive"),
    "timings against a mode": ("[timings]\nbaseline = 'off'", "pass"),
    "timings against no mode": ("[timings]\nbaseline = 'of'", "pass"),
    "one of several hashes": (f"[[pin]]\nname = 'engine'\nsha256 = ['{'a' * 64}', '{'B' * 64}']", "pass"),
    "another hash in one mode": (f"[[pin]]\nname = 'engine'\nmode = 'on'\nsha256 = '{'a' * 64}'", "fail"),
    "a hash for a file that has none": (f"[[pin]]\nname = 'late.so'\nsha256 = '{'a' * 64}'", "inconclusive"),
}


@pytest.mark.parametrize("name", POLICIES)
def test_a_policy_with(reads, name):
    draft, (policy, verdict) = Draft().pair(), POLICIES[name]
    draft.log("listening\n")
    draft.pins.append({"kind": "library", "name": "late.so", "value": "not hashed", "server": 1})
    reads(draft.audit(policy), verdict)


def test_a_log_table_that_is_too_large_to_make(reads, monkeypatch):
    def refuse(*_):
        raise QueryError("It has too many rows.")

    monkeypatch.setattr(Database, "size", refuse)
    reads(Draft().pair().audit(LOG.format("*")), "inconclusive")


def test_two_binaries_outside_any_mode_are_no_warning():
    draft = Draft()
    draft.ask()
    draft.ask(cached=999)
    draft.server(binary="e").mark("other").ask(cached=0)
    draft.ask(cached=999)
    draft.server(binary="f")
    draft.events = [event for event in draft.events if event["type"] != "mark"]
    draft.ask(labels={"Mode": "own"})
    assert "warning:pins" not in found(draft.audit())


@pytest.mark.parametrize("models", [("c", None), (None, "c"), "cc"])
def test_weights_on_one_side(reads, models):
    draft = Draft().server(model=models[0]).off()
    draft.ask()
    draft.server(model=models[1]).on().ask(cached=999)
    if models == "cc":
        draft.pins.append({"kind": "model", "name": "/opt/draft.gguf", "sha256": "e" * 64, "server": 3})
    reads(draft.audit(), "pass")


def test_the_recorders_reason_and_the_node_are_named(reads):
    pin = {"kind": "module", "name": "cache.py", "sha256": "1" * 64, "as_installed": "2" * 64, "node": "node-1"}
    gap = {"what": "the binary", "why": "it is on another machine", "affects": "identity", "server": 2}
    reads(audited([pin], [gap], Draft().server(binary=None).pair()), "pass")
