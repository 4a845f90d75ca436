"""A server that dies or gets stuck fails; one that is slow, or that the suite stopped, does not."""

import pytest

from tests.drafts import PROMPT, Draft, delta, rules, sse

STREAM = {"stream": True}
FATAL = "ggml.c:12: GGML_ASSERT(n_kv <= size) failed"


def healthy(wall=0.1):
    draft = Draft().pair(wall=wall)
    draft.log("error: an old and harmless one\n")
    draft.ask(cached=999, wall=wall)
    return draft


def hang(draft, seconds, prompt="Another.", **options):
    options.setdefault("fields", {"max_tokens": 7})
    return draft.ask("", prompt, status=None, ended_by=options.pop("ended_by", "client"), wall=seconds, **options)


def cut(draft):
    return draft.ask("", "Another.", status=None, ended_by="server")


def stall(draft, seconds, filler=": ping\n\n", fields=STREAM):
    reads = [(0.05, sse(delta(content="The"), done=False))] + [(second, filler) for second in range(1, seconds + 1)]
    return draft.ask(reads, "Another.", fields=fields, ended_by="client")


def only(draft, level):
    (finding,) = [finding for finding in draft.audit().findings if finding.level == level]
    return finding


def test_a_deadlock_fails_in_place_of_the_suites_status():
    draft = healthy()
    lost = hang(draft, 20), hang(draft, 20, PROMPT)
    draft.run["exit_status"] = 1
    finding = only(draft, "fail")
    assert (finding.rule, finding.exchanges) == ("server-stuck", lost)
    assert finding.cause.startswith("The server stopped generating at exchange 4, 0.4 s into the run. Nothing came")


def test_requests_that_hang_together_are_witnesses_for_each_other():
    draft = healthy()
    start = draft.tick()
    for number in range(16):
        hang(draft, 60, f"Prompt {number}", start=start, ended_by="recorder")
    assert rules(draft.audit()) == ["server-stuck"]


@pytest.mark.parametrize("filler", [": ping\n\n", sse(delta(), done=False)], ids=["comments", "empty events"])
def test_a_stall_fails_despite_keep_alives_and_later_answers(filler):
    draft = healthy()
    stalled = stall(draft, 20, filler)
    draft.ask(cached=999)
    finding = only(draft, "fail")
    assert (finding.rule, finding.exchanges, "stalled" in finding.cause) == ("server-stuck", (stalled,), True)


def test_a_finished_stream_that_stayed_open_does_not_make_the_server_seem_slow():
    draft = healthy()
    draft.ask([(0.05, sse(delta("stop", content="Yes."), done=False))], "Short.", fields=STREAM, ended_by="client")
    draft.exchanges[-1]["end_s"] = draft.tick(20)
    stall(draft, 20)
    assert only(draft, "fail").rule == "server-stuck"


def test_a_dead_thread_is_known_by_its_log_line():
    draft = healthy()
    last = "ValueError: all must match except for one"
    draft.log(f'Exception in thread x:\n  File "a.py", line 3\n    raise KeyError: 1\n{last}\nbye\n')
    hang(draft, 20)
    assert only(draft, "fail").cause.endswith(f'Line 5 of logs/server.log says "{last}".')


@pytest.mark.parametrize(("again", "verdict"), [(True, "fail"), (False, "inconclusive")])
def test_one_request_hangs_on_a_server_that_answers_others(again, verdict):
    draft = healthy()
    for _ in range(1 + again):
        hang(draft, 20)
        draft.ask(cached=999)
    assert draft.audit().verdict == verdict


@pytest.mark.parametrize("waits", [[600], [3, 3]], ids=["one witness", "an impatient client"])
def test_a_hang_that_proves_no_more_is_inconclusive(waits):
    draft = healthy()
    for seconds in waits:
        hang(draft, seconds)
    assert only(draft, "inconclusive").rule == "request-hung"


def busy_with_another(draft):
    start = draft.tick()
    draft.ask(cached=999, start=start, wall=31)
    hang(draft, 30, start=start), hang(draft, 30, "A third.", start=start)


SLOW = {
    "time ran out on a slow server": (8, lambda draft: (hang(draft, 15), hang(draft, 15))),
    "a far longer prompt": (0.1, lambda draft: (hang(draft, 20, PROMPT * 200), hang(draft, 20, PROMPT * 201))),
    "a far longer whole reply": (0.1, lambda draft: [hang(draft, 20, fields={"max_tokens": 4000}) for _ in "ab"]),
    "a tool call that is held back": (0.1, lambda draft: stall(draft, 20, fields=STREAM | {"tools": [{"name": "f"}]})),
    "a stream that trickles": (0.1, lambda draft: stall(draft, 30, sse(delta(content=" x"), done=False))),
    "a queue": (0.1, busy_with_another),
    "a retry that is answered": (0.1, lambda draft: (hang(draft, 3, PROMPT, fields={}), draft.ask(cached=999))),
}


@pytest.mark.parametrize("name", SLOW)
def test_slow_is_not_stuck(name):
    wall, add = SLOW[name]
    add(draft := healthy(wall))
    assert not {"server-stuck", "request-hung"} & {*rules(draft.audit())}


@pytest.mark.parametrize(
    ("status", "last", "pause_s", "stuck"),
    [
        (500, PROMPT, 0, True),
        (500, "A new one.", 0, False),
        (429, PROMPT, 6, False),
        (503, PROMPT, 1, False),
        (503, PROMPT, 6, True),
    ],
)
def test_nothing_but_errors_to_the_end(status, last, pause_s, stuck):
    draft = healthy()
    for prompt in ("One.", "Two.", last):
        draft.tick(pause_s)
        draft.ask({"error": "the engine is dead"}, prompt, status=status)
    assert ("server-stuck" in rules(draft.audit())) == stuck


def test_a_crash_names_the_signal_the_request_and_the_fatal_line():
    draft = healthy()
    cut(draft)
    draft.log(f"{FATAL}\n" + "error: shutting down\n" * 50)
    draft.event("server_exit", server=1, exit_status=134)
    draft.run["exit_status"] = 1
    assert only(draft, "fail").cause == (
        f'The server crashed (SIGABRT) during exchange 4, 0.5 s into the run. Line 2 of logs/server.log says "{FATAL}".'
    )


def refused(draft):
    for _ in range(2):
        draft.event("refused", address="127.0.0.1:8080")


def refused_after_a_fatal_line(draft):
    draft.log(f"{FATAL}\n")
    refused(draft)


def refused_to_our_sender(draft):
    draft.run["command"] = ["python", "-P", "-m", "receipt.qualify", "{}"]
    refused(draft)


@pytest.mark.parametrize(
    ("ending", "before", "died"),
    [
        ({"exit_status": 139}, None, True),
        ({"exit_status": 0, "unasked": True}, None, True),
        ({"exit_status": None}, cut, True),
        ({"exit_status": 137}, cut, True),
        ({"exit_status": 1}, refused, True),
        ({"exit_status": None}, refused_after_a_fatal_line, True),
        ({"exit_status": None}, refused_to_our_sender, True),
        ({"exit_status": 143}, cut, False),
        ({"exit_status": 137}, None, False),
        ({"exit_status": 1}, None, False),
        ({"exit_status": None}, refused, False),
    ],
)
def test_which_exits_are_deaths(ending, before, died):
    draft = healthy()
    if before:
        before(draft)
    draft.event("server_exit", server=1, **ending)
    assert ("server-crashed" in rules(draft.audit())) == died


@pytest.mark.parametrize("loses_a_request", [True, False])
def test_a_workers_crash_counts_if_it_cost_a_request(loses_a_request):
    draft = healthy()
    if loses_a_request:
        draft.ask({"error": "the runner has terminated"}, "Another.", status=500)
    draft.event("worker_exit", server=1, pid=7, exit_status=139)
    draft.ask(cached=999)
    assert rules(draft.audit()) == ["server-crashed"] * loses_a_request


@pytest.mark.parametrize(("logged", "stuck"), [(FATAL, True), ("listening", False)])
def test_not_found_after_a_fatal_line_is_a_server_that_stopped_generating(logged, stuck):
    draft = healthy()
    cut(draft)
    draft.log(f"{logged}\n")
    draft.ask({"error": "generation thread died"}, status=404)
    assert ("server-stuck" in rules(draft.audit())) == stuck


def test_a_first_reply_that_waited_for_the_model_does_not_make_the_server_seem_slow():
    draft = Draft()
    draft.ask(prompt="Loading.", wall=30)
    draft.pair(wall=0.1)
    hang(draft, 20), hang(draft, 20, PROMPT)
    assert "server-stuck" in rules(draft.audit())


@pytest.mark.parametrize(("logged", "stuck"), [(FATAL, True), ("listening", False)])
def test_a_fatal_line_leaves_no_room_for_a_busy_machine(logged, stuck):
    draft = healthy(wall=8)
    draft.log(f"{logged}\n")
    hang(draft, 20), hang(draft, 20, PROMPT)
    assert ("server-stuck" in rules(draft.audit())) == stuck
