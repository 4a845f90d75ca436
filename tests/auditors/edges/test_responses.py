import pytest

from tests.drafts import PROMPT, Draft, delta, sse, whole

ABOUT = {"responses"}
SAMPLED = {"temperature": 1}


def test_the_first_broken_reply_is_the_example(reads):
    draft = Draft().pair()
    draft.ask({"error": "first"}, status=500)
    draft.ask({"error": "second"}, status=500)
    draft.ask(cached=999)
    reads(draft.audit(), "fail")


@pytest.mark.parametrize(
    ("reply", "status", "verdict"), [(whole("", 999), 200, "pass"), ("", 500, "fail")], ids=["empty", "an error"]
)
def test_a_sampled_reply_that_is(reads, reply, status, verdict):
    draft = Draft().pair().off()
    draft.ask(fields=SAMPLED)
    draft.on().ask(reply, status=status, fields=SAMPLED)
    reads(draft.audit(), verdict)


def too_long(draft, count, **options):
    for number in range(count):
        draft.ask({"error": "too long"}, f"Too long {number % 2}", status=400, **options)
    return draft


def test_warm_ups_do_not_make_up_for_lost_requests(reads):
    draft = Draft().pair()
    for number in range(3):
        draft.pair(prompt=f"{number} {PROMPT}", labels={"Workload": "_warm-up"})
    reads(too_long(draft.off(), 3).audit(), "inconclusive")


@pytest.mark.parametrize(
    ("mode", "policy", "verdict"),
    [("on", "", "inconclusive"), ("off", "", "pass"), ("on", "[exactness]\nrequired = false\n", "pass")],
    ids=["candidates", "references", "candidates, where only claims count"],
)
def test_more_lost_than_compared(reads, mode, policy, verdict):
    draft = Draft().pair()
    draft.off().ask()
    for _ in range(2):
        getattr(draft, mode)().ask({"error": "too long"}, "Too long", status=400)
    claim = "[[claim]]\nname = 'it'\nvalue = 'SELECT count(*) FROM generations'\nat_least = 1"
    reads(draft.audit(policy + claim), verdict)


def test_only_the_crash_of_a_judged_server_counts(reads):
    draft = Draft().pair()
    draft.event("server_exit", server=1, exit_status=143)
    draft.server().event("server_exit", server=2, exit_status=139)
    reads(draft.audit(), "pass")


def test_a_log_is_searched_only_for_faults_that_its_engine_is_known_to_write(reads):
    draft = Draft("simulator").pair()
    draft.log("Scheduler hit an exception\n")
    draft.server("SGLang").mark("broken", "negative_control").ask(whole("Wrong.", 999))
    draft.log("Scheduler hit an exception\n", "logs/broken.log")
    reads(draft.audit(), "pass")


DROPPED = {"reply": sse(delta(content="The"), done=False), "ended_by": "client"}
BUSY = {"reply": {"error": "busy"}, "status": 503}


@pytest.mark.parametrize(
    ("mode", "asks", "unanswered"),
    [
        ("off", [{}, BUSY], 0),
        ("on", [{"cached": 3}, BUSY], 1),
        ("on", [BUSY, {"cached": 3}], 0),
        ("on", [DROPPED], 0),
    ],
)
def test_what_counts_as_unanswered(mode, asks, unanswered):
    draft = getattr(Draft(), mode)()
    for options in asks:
        draft.ask(**options)
    assert draft.audit().counts["unanswered"] == unanswered


def test_a_dropped_stream_is_unanswered_where_it_has_a_reference():
    assert Draft().pair(candidate=DROPPED["reply"], ended_by="client").audit().counts["unanswered"] == 1


def test_an_error_before_an_interruption_is_still_a_failure():
    draft = Draft().pair()
    draft.ask({"error": "boom"}, status=500)
    draft.run["state"] = "interrupted"
    assert draft.audit().verdict == "fail"


def test_waiting_for_a_server_that_gets_no_request_is_no_refusal():
    draft = Draft().pair()
    for _ in range(3):
        draft.event("refused", address="127.0.0.1:8080")
    draft.tick()
    assert (draft.audit().counts["unanswered"], draft.server().audit().counts["unanswered"]) == (2, 0)
