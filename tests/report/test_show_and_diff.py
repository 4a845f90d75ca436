import json

import pytest

from receipt.auditors import open_case
from receipt.report.content.diff import compare_replies
from receipt.report.render import diff
from tests.drafts import PROMPT, Draft, scored, whole
from tests.report.commands import run

CONTRACT = (
    "id path status outcome mode block workload trial start_s content reasoning tool_calls finish_reason"
    " prompt_tokens cached_tokens completion_tokens fingerprint ttft_s wall_s"
)


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    draft = Draft()
    draft.log("long before\n")
    draft.tick(5)
    draft.exchange("/health", "", "fine", method="GET")
    draft.pair().log("during the third\n", after_s=draft.now - 0.01)
    return draft.write(tmp_path_factory.mktemp("show") / "bundle")


def show(bundle, *arguments):
    done = run("show", bundle, *arguments)
    assert done.exit_code == 0, done.stderr
    return done.stdout


def test_json_has_the_contracts_columns(bundle):
    rows = [json.loads(line) for line in show(bundle, "--json").splitlines()]
    assert ([row["id"] for row in rows], " ".join(rows[0]).startswith(CONTRACT), rows[0]["tool_calls"]) == (
        [2, 3],
        True,
        [],
    )


@pytest.mark.parametrize(
    ("filters", "ids"),
    [([], "123"), (["--mode", "off"], "2"), (["--hits"], "3"), (["--block", 2, "--outcome", "error"], "")],
)
def test_the_list_and_its_filters(bundle, filters, ids):
    assert "".join(line.split()[0] for line in show(bundle, *filters).splitlines()[2:]) == ids


def test_one_exchange_beside_the_log_of_its_time(bundle):
    text = show(bundle, 3)
    assert [part in text for part in (PROMPT, '"cached_tokens": 999', "during the third", "long before")] == [
        True,
        True,
        True,
        False,
    ]
    assert "fine" in show(bundle, 1)


def test_logs_pins_and_sql(bundle):
    assert show(bundle, "--log", "server") == "long before\nduring the third\n"
    assert "b" * 64 in show(bundle, "--pins")
    assert json.loads(
        show(bundle, "--json", "--sql", "SELECT sum(cached_tokens) AS n, 1e999 AS i FROM generations")
    ) == {"n": 999, "i": None}


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ([9], "no exchange 9"),
        (["--log", "x"], "logs/server.log"),
        (["--sql", "SELECT x FROM blocks"], "most_live"),
        ([1, "--pins"], "only one"),
    ],
)
def test_a_wrong_question_gets_advice(bundle, arguments, said):
    done = run("show", bundle, *arguments)
    assert (done.exit_code, said in done.stderr) == (2, True)


@pytest.mark.parametrize(
    ("options", "status", "said"),
    [
        ({"wall": 0.2}, 0, ["1 is the same", "too few trials", "engine (eeeeeeeeeeee)"]),
        ({"candidate": whole("The mill fell.", 999)}, 1, ["first differs at character 9"]),
        ({"candidate": {"error": "x"}}, 1, ["in B is error"]),
        ({"prompt": "Something else entirely. " * 9}, 4, ["share no", "1 is different."]),
        ({"prompt": PROMPT + "And a needle."}, 4, ["shares its opening"]),
    ],
)
def test_diff(options, status, said):
    first, second = Draft().pair(), Draft().server(binary="e").pair(**options)
    done = run("diff", first.write(), second.write())
    assert (done.exit_code, [part for part in said if part not in done.stdout]) == (status, [])


LONG = ["llama-server", "-m", "/models/" + "very-long-folder/" * 12 + "m.gguf", "-c", "4096", "--temp", "-1"]


def diff_of(first, second):
    a, b = (open_case(draft.write()) for draft in (first, second))
    return "\n".join(diff.render(a, b, compare_replies(a, b)))


def served_by(*command, **options):
    draft = Draft()
    draft.servers[0]["command"] = list(command)
    return draft.pair(**options)


def test_diff_shows_only_the_flags_that_differ_and_never_cuts_one():
    template = "{{ messages }}" * 30 + "END"
    text = diff_of(served_by(*LONG, "-ctk", "f16"), served_by(*LONG, "-ctk", "q4_0", f"--chat-template={template}"))
    assert [part for part in ("-ctk f16", "-ctk q4_0", template) if part not in text] == []
    assert [part for part in ("very-long-folder", "4096", "--temp", "…") if part in text] == []


def test_diff_takes_apart_a_server_command_inside_the_suites():
    drafts = served_by(*LONG), served_by(*LONG)
    for draft, batch in zip(drafts, ("512", "8"), strict=True):
        draft.run["command"] = ["receipt", "serve", "--server", " ".join([*LONG, "-ub", batch]), "--", "./client"]
    text = diff_of(*drafts)
    assert ("-ub 512" in text, "-ub 8" in text, "very-long-folder" in text, "client" in text) == (
        True,
        True,
        False,
        False,
    )


def test_diff_sees_a_flag_that_moved_from_one_mode_to_another():
    def served(off, on):
        draft = Draft().server(command=["engine", *off]).off()
        draft.ask()
        draft.server(command=["engine", *on]).on().ask(cached=999)
        return draft

    text = diff_of(served(["-fa"], []), served([], ["-fa"]))
    assert ("-fa, in 'off'" in text, "-fa, in 'on'" in text) == (True, True)


def test_diff_names_an_edited_source_file_among_hundreds_that_changed():
    drafts = Draft().pair(), Draft().pair()
    for draft, digit in zip(drafts, "12", strict=True):
        draft.predicate["format"] = 2
        draft.pins += [{"kind": "module", "name": f"vllm/{n}/utils.py", "sha256": digit * 64} for n in range(300)]
    drafts[1].pins[-1] |= {"as_installed": "1" * 64, "server": 1}
    text = diff_of(*drafts)
    assert ("vllm/299/utils.py" in text, "vllm/298/utils.py" in text, "279 source files more" in text) == (
        True,
        False,
        True,
    )


def test_diff_says_that_a_run_was_slower_whatever_its_mode_is_called():
    drafts = Draft().mark("base"), Draft().mark("new")
    for draft, wall in zip(drafts, (1, 2.8), strict=True):
        for _ in range(3):
            draft.ask(wall=wall)
    text = " ".join(diff_of(*drafts).split())
    assert ("B against A: 2.80 times as long (2.77 to 2.83)" in text, "--baseline" in text) == (True, True)


@pytest.mark.parametrize(("logprob", "differs"), [(-0.12, False), (-2.5, True)])
def test_diff_sees_equal_text_whose_logprobs_are_far_apart(logprob, differs):
    drafts = Draft(), Draft()
    for draft, value in zip(drafts, (-0.1, logprob), strict=True):
        draft.ask(scored(("Yes", value, {"No": -3})))
    assert ("logprobs differ by up to 2.4 nats" in " ".join(diff_of(*drafts).split())) == differs


def test_diff_compares_a_run_that_was_marked_as_a_baseline():
    base, new = Draft().mark("base", "baseline"), Draft().mark("new")
    base.predicate["format"] = 2
    base.ask()
    new.ask(whole("Other."))
    assert "different replies to 1 of 1" in diff_of(base, new)
