"""A report starts with the decision, in the terminal, Markdown and HTML alike."""

import html
import json
import re

import pytest
from markdown_it import MarkdownIt

import receipt
from receipt.auditors import Finding
from receipt.auditors.checks.known_answers import NOT_SHOWN
from receipt.report.content import speed
from receipt.report.content.first_screen import Topic, first_screen
from receipt.report.content.headline import headline
from receipt.report.content.sections import build_report
from receipt.report.render import markdown, page, terminal
from tests import support
from tests.drafts import PROMPT, Draft, claim, delta, scored, sse, usage, whole

ONLY_CLAIMS = "[exactness]\nrequired = false\n" + claim("SELECT id FROM blocks", equals=1)
CHECKOUT = {"commit": "0123456789ab" * 3, "state": "dirty"}
H100 = {"vendor": "NVIDIA", "name": "NVIDIA H100", "driver": "550.54", "memory_bytes": 80 << 30}


def as_text(audit, form):
    """What a reader sees, with the markup taken out."""
    report = build_report(audit, "receipt audit b")
    if form == "terminal":
        text = re.sub(r"\x1b\[\d+m", "", "\n".join(terminal.render(audit)))
    else:
        markup = page.render(report).partition("<body>")[2]
        if form == "markdown":
            markup = MarkdownIt("gfm-like", {"linkify": False}).render(markdown.render(report))
        text = html.unescape(re.sub(r"<[^>]+>", " ", markup))
    return " ".join(text.replace("\u2060", "").split())


def before_the_fold(audit, form):
    """Markdown is left as it was written, so that its marks count as words too."""
    if form == "terminal":
        return as_text(audit, form).partition(terminal.FOLD)[0]
    report = build_report(audit, "receipt audit b")
    if form == "markdown":
        return markdown.render(report).partition("<details")[0]
    return html.unescape(re.sub(r"<[^>]+>", " ", page.render(report).partition("<body>")[2].partition("<details")[0]))


def entries(draft, policy=None):
    return {label: " ".join(sentences) for label, sentences in first_screen(draft.audit(policy)).entries}


def two_servers(candidate=None):
    draft = Draft()
    draft.predicate["environment"] = {"cpu": "EPYC 9654", "cores": 96, "accelerators": [H100, H100]}
    for flags, enter, reply, wall in (
        (["--no-cache-prompt", "--port", "1"], draft.off, None, 2),
        (["-ctk", "q4_0", "--port", "2"], draft.on, candidate, 1),
    ):
        draft.server("llama.cpp", command=["llama-server", "-c", "4096", *flags])
        info = {"kind": "info", "path": "/props", "status": 200, "body": json.dumps({"build_info": "b7001-abc"})}
        draft.event("scrape", server=len(draft.servers), start_s=draft.now, **info)
        enter()
        for _ in range(3):
            draft.mark(workload="chat").ask(reply, cached=999 if wall == 1 else 0, wall=wall)
    return draft


@pytest.mark.parametrize("form", ["terminal", "markdown", "html"])
def test_the_first_screen_has_all_that_a_decision_needs(form):
    draft = two_servers(whole("The mill fell.", 999))
    draft.pins += [{"kind": "source", "name": f"git {name}", "value": value} for name, value in CHECKOUT.items()]
    audit = draft.audit()
    text = " ".join(before_the_fold(audit, form).replace("\\", "").split())
    in_order = [
        "FAIL",
        "3 of 3 compared replies differ from their cold reference",
        "first differs at character 9",
        "Mode 'on' against the cache-off reference, mode 'off'",
        "Only 'off' ran with --no-cache-prompt. Only 'on' ran with -ctk q4_0.",
        "0 of 3 exact",
        "Speed",
        "0123456789ab, with uncommitted changes",
        "llama.cpp b7001-abc",
        "model.gguf",
        "2 x NVIDIA H100 (80.0 GiB), driver 550.54",
        "2026-01-01",
        audit.signer.fingerprint,
        "beyond prompts of 1,000 tokens and 1 request at a time",
    ]
    places = [text.index(part) for part in in_order]
    assert places == sorted(places)
    assert [part for part in ("Median s", audit.bundle) if part not in as_text(audit, form)] == []


def test_the_first_screen_has_at_most_350_words_and_every_label_however_much_is_wrong():
    wordy = "a few words " * 30
    draft = two_servers(whole(f"Not {wordy}", 999))
    for number in range(12):
        draft.server(command=["engine", f"--flag-{number}", wordy], model="def"[number % 3]).mark(f"{number} {wordy}")
        draft.ask(whole("!" * 400, 5000), expect="missing")
        draft.ask("", prompt=f"{number} hangs", status=500)
        draft.step(wordy, status=1)
    draft.predicate["unavailable"] = [{"what": wordy, "why": wordy}] * 9
    draft.predicate["environment"]["cpu"] = wordy
    policy = f"title = '{wordy}'\nnot_run = {[wordy] * 9}\n" + claim("SELECT 1", name=wordy, equals=0)
    audit = draft.audit(policy)
    assert len({finding.check for finding in audit.findings}) > 5
    for form in ("terminal", "markdown", "html"):
        text = before_the_fold(audit, form)
        assert 300 < len(text.split()) <= 350
        assert {topic for topic in Topic if topic not in text} <= {Topic.SENSITIVITY, Topic.NEXT}
    assert "--flag-11" in as_text(audit, "html").partition("The rest of the summary")[2]


def one_request():
    draft = Draft()
    draft.ask()
    return draft


def failed_suite():
    draft = Draft().pair()
    draft.run["exit_status"] = 7
    return draft


@pytest.mark.parametrize(
    ("draft", "policy", "said"),
    [
        (lambda: Draft().pair(), None, "The cache did not change the output."),
        (failed_suite, None, "The suite exited 7."),
        (Draft, None, "This run doesn't settle the question."),
        (one_request, ONLY_CLAIMS, "The policy's claims hold. No reply was compared"),
    ],
)
def test_the_headline_gives_the_cause(draft, policy, said):
    assert said in headline(draft().audit(policy)).text


def test_it_counts_what_was_not_compared():
    draft = Draft().pair()
    draft.ask(prompt=f"Another. {PROMPT}", cached=900)
    assert "1 reply was not compared" in entries(draft)[Topic.NOT_COVERED]


def test_another_build_is_a_difference_and_an_unknown_process_is_never_called_the_same():
    draft = Draft().off()
    draft.ask()
    draft.server(binary="e").on().ask(cached=999)
    assert "Only 'on' ran with the executable engine (eeeeeeeeeeee)" in entries(draft)[Topic.CHANGED]
    draft.servers[1]["command"] = []
    assert entries(draft)[Topic.CHANGED].startswith("Unknown")


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("/hub/models--Qwen--Qwen3-8B/snapshots/ab/model-00001-of-00005.safetensors", "Qwen/Qwen3-8B"),
        ("/data/my-tune/model-00001-of-00002.safetensors", "my-tune/model.safetensors"),
        ("/ollama/blobs/sha256-abcdef", "m"),
    ],
)
def test_the_model_goes_by_a_name_that_people_know(path, name):
    draft = Draft().pair()
    draft.pins[1]["name"] = path
    assert entries(draft)[Topic.MODEL] == name


@pytest.mark.parametrize(
    ("off", "on", "said"),
    [
        ([1.0, 1.4, 1.1], [0.7, 0.95, 1.2], "no clear difference (0.3 to 2.6 times as long)"),
        ([1.0], [1.0], "too few trials to tell"),
    ],
)
def test_a_difference_that_the_trials_do_not_support_is_never_called_no_change(off, on, said):
    draft = Draft()
    for enter, walls in ((draft.off, off), (draft.on, on)):
        for wall in walls:
            enter().mark(workload="w").ask(wall=wall)
    draft.events = [e for i, e in enumerate(draft.events) if "mode" not in e or i in (1, 1 + 2 * len(off))]
    text = as_text(draft.audit(), "terminal")
    assert (said in text, "no change" in text) == (True, False)


def test_the_faster_mode_never_shows_the_lower_prompt_rate():
    draft = Draft()
    for enter, cached, first_s in ((draft.off, 0, 4.5), (draft.on, 996, 0.1)):
        reads = [(first_s, sse(delta(content="A"), done=False)), (5, sse(delta("stop"), usage(cached)))]
        enter().ask(reads, fields={"stream": True})
    timings = speed.table(draft.audit().case, with_rates=True)
    assert [row[timings.columns.index("Prompt tokens/s")] for row in timings.rows] == ["222", "10,000"]


@pytest.mark.parametrize("form", ["terminal", "markdown", "html"])
def test_the_suites_own_word_and_its_result_files(form):
    draft = failed_suite()
    early = b"too early\n" + b"filler\n" * 20_000
    draft.files["logs/suite.stdout.log"] = early + b"10%\r100% done\r\n\x1b[31mNEEDLES: 7 of 9 <found>\x1b[0m\n\n"
    draft.files["logs/suite.stderr.log"] = b"AssertionError: two are missing\n"
    draft.predicate |= {"format": 2, "results": [{"name": "out/scores.json", "size": 13, "sha256": "d" * 64}]}
    text = as_text(draft.audit(), form)
    wanted = ["status 7", "100% done", "NEEDLES: 7 of 9 <found>", "two are missing", "out/scores.json", "d" * 12]
    assert [part for part in [*wanted, "audit doesn't check"] if part not in text] == []
    assert [part for part in ("too early", "10%", "[31m") if part in text] == []


def test_a_recorded_suites_last_line_and_result_file_reach_the_report(tmp_path):
    suite = "echo '{}' > scores.json; echo 'VERDICT: all found'"
    assert support.receipt("record", "--", "sh", "-c", suite.replace("VERDICT", "VER''DICT"), cwd=tmp_path).stdout
    text = as_text(receipt.audit(tmp_path / "bundle"), "markdown")
    digest = "ca3d163bab055381827226140568f3bef7eaac187cebd76878e0b63e9e442356"
    assert ("VERDICT: all found" in text, f"scores.json 3 B {digest}" in text) == (True, True)


@pytest.mark.parametrize(
    ("second_binary", "answers", "advice"),
    [
        ("e", "AABB", "mark one with --baseline"),
        ("e", "ACBB", "Make the engine deterministic"),
        ("b", "AABB", "Make the engine deterministic"),
    ],
)
def test_two_steady_engines_that_disagree_are_not_told_to_become_deterministic(second_binary, answers, advice):
    draft = Draft().off()
    for number, answer in enumerate(answers):
        if number == 2:
            draft.server(binary=second_binary)
        draft.ask(whole(answer))
    [message] = [finding.message for finding in draft.audit().findings if "unstable for" in finding.message]
    assert (advice in message, message.count("deterministic") + message.count("--baseline")) == (True, 1)


def test_it_counts_requests_that_got_no_reply():
    draft = Draft()
    for number in range(4):
        draft.pair(prompt=f"{number} {PROMPT}")
    draft.ask("", prompt="It hangs.", status=None, ended_by="client")
    assert "1 request got no complete reply" in entries(draft)[Topic.NOT_COVERED]


def test_equal_text_with_unequal_logprobs_is_never_just_called_exact():
    draft = Draft().pair(scored(("Yes", -0.1, {"No": -3})), scored(("Yes", -0.4, {"No": -3}), cached=999))
    agreement = entries(draft)[Topic.REPLIES]
    assert ("with unequal logprobs" in agreement, "0.3 nats" in agreement, "ask the" in agreement) == (
        True,
        True,
        False,
    )


def test_a_pass_under_a_loosened_policy_says_so_in_the_headline():
    assert "loosened" in headline(Draft().pair().audit("[exactness]\ntolerance = 0.1")).text


def test_the_headline_names_the_one_mode_that_diverged():
    draft = Draft().pair()
    draft.mark("4k").ask(whole("Wrong.", 999))
    assert headline(draft.audit()).text.startswith("The output changed in mode '4k': 1 of 2")


@pytest.mark.parametrize(
    ("variables", "log", "said"),
    [
        ({"CUDA_VISIBLE_DEVICES": "1"}, "", "1 x NVIDIA H100 (80.0 GiB), driver 550.54; EPYC; 1 accelerator was not"),
        ({}, "offloaded 0/33 layers to GPU\n", "EPYC; 2 accelerators were not used, as the engine offloaded no layer"),
    ],
)
def test_the_hardware_is_what_the_engine_used(variables, log, said):
    draft = Draft().pair()
    draft.predicate["environment"] = {"cpu": "EPYC", "accelerators": [H100, H100]}
    draft.servers[0]["variables"] = variables
    draft.log(log)
    assert entries(draft)[Topic.HARDWARE].startswith(said)


@pytest.mark.parametrize("form", ["terminal", "markdown", "html"])
def test_a_pass_says_first_that_nothing_showed_a_working_model(form):
    draft = Draft().pair()
    audit = draft.audit()
    others = [Finding("pins", f"rule-{number}", "warning", "Another warning. " * 30) for number in range(9)]
    audit.findings += [*others, Finding("known_answers", NOT_SHOWN.id, "warning", "Nothing showed a working model.")]
    assert "the output. Nothing showed a working model." in before_the_fold(audit, form)


def test_a_command_in_advice_is_set_as_code_and_a_backtick_in_a_reply_stays_as_it_is():
    draft = Draft().pair(candidate=whole("The `mill` fell.", 999))
    audit = draft.audit()
    audit.findings.append(Finding("run", "a-rule", "warning", "It is so.", "It said `mill`. Run `receipt show`."))
    report = build_report(audit, "")
    for text in (page.render(report), MarkdownIt().render(markdown.render(report))):
        assert ("<code>receipt show" in text, "`receipt" in text, "<code>mill" in text) == (True, False, False)
        assert "`mill`" in text
