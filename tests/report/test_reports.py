import json
import os
import pty
import re
import subprocess
import sys

import pytest
from markdown_it import MarkdownIt
from playwright.sync_api import sync_playwright

from receipt.report.content.sections import build_report
from receipt.report.render import markdown, page, terminal
from tests import support
from tests.drafts import PROMPT, Draft, claim, whole
from tests.report.commands import run

HOSTILE = (
    "\x1b]0;x\x07\u202e<script>document.title='owned'</script><img src=//example.invalid/x> @someone #12"
    " [a](http://example.invalid) www.example.invalid :tada: **b** `c` $x$ | \n# h"
)


def hostile():
    """A stranger's text in every place that takes one."""
    draft = Draft().server(command=[HOSTILE]).mark(HOSTILE + "off", "reference", HOSTILE)
    draft.ask(whole("Same " + HOSTILE))
    draft.mark(HOSTILE).ask(whole("Same <b>\x1b[2J", 999))
    draft.log(HOSTILE)
    draft.event("sample", server=2, rss_bytes=1 << 30)
    draft.event("step", name=HOSTILE, command=[HOSTILE], start_s=0, exit_status=1, expect_exit=0)
    draft.pins.append({"kind": "command", "name": HOSTILE, "value": HOSTILE})
    draft.predicate |= {
        "environment": {"cpu": HOSTILE, "variables": {HOSTILE: HOSTILE}},
        "unavailable": [{"what": HOSTILE, "why": HOSTILE}],
    }
    quoted = json.dumps(HOSTILE)
    return (
        draft,
        f"title = {quoted}\nnotes = [{quoted}, '- a', '1."
        f" b']\n[[claim]]\nname = {quoted}\nvalue = 'SELECT mode FROM blocks'\nequals = 'x'",
    )


def test_a_strangers_text_stays_text_in_markdown():
    draft, policy = hostile()
    report = build_report(draft.audit(policy), "receipt audit b")
    html = MarkdownIt("gfm-like", {"linkify": False}).render(markdown.render(report))
    ours = "h2 p strong ul li table thead tbody tr th td details summary pre code"
    assert set(re.findall(r"<(\w+)", html)) == set(ours.split())
    assert [html.count(tag) for tag in ("<strong>", "<h2>")] == [1 + len(report.screen.entries), 1]
    assert "<code>c</code>" not in html
    assert [
        live for live in ("@someone", "#12", "://example", "www.", ":tada:", "\x1b", "\u202e") if live in html
    ] == []
    assert "&lt;script&gt;" in html


@pytest.mark.parametrize(
    "arguments",
    [
        ["audit"],
        ["audit", "--json"],
        ["show"],
        ["show", "--json"],
        ["show", "2"],
        ["show", "--log", "server.log"],
        ["show", "--pins"],
        ["show", "--sql", "SELECT * FROM steps"],
        ["report"],
        ["challenge"],
    ],
)
def test_a_strangers_text_never_drives_a_terminal(arguments):
    draft, policy = hostile()
    done = run(arguments[0], draft.write(policy=policy), *arguments[1:])
    assert (bool(done.stdout), re.findall("[\x1b\x07\u202e]", done.stdout + done.stderr)) == (True, [])


def test_the_report_fits_a_pull_request_at_any_size():
    draft = Draft()
    for number in range(700):
        draft.mark(f"mode-{number}-" + "@" * 300, workload=f"workload-{number}-" + "🙂" * 300).ask(
            whole(f"Reply {number}")
        )
        draft.step(f"step-{number}")
        draft.pins.append({"kind": "file", "name": f"{number}" + "*" * 2000, "sha256": "a" * 64})
    policy = (
        f"notes = {json.dumps(['<' * 900] * 300)}\n" + claim("SELECT id FROM blocks", name="&" * 500, equals=0) * 300
    )
    text = markdown.render(build_report(draft.audit(policy), "receipt audit b"))
    assert (len(text) < 65_536, "more are in" in text, text.rstrip().endswith("receipt audit b")) == (True, True, True)


def test_the_report_admits_what_is_weak():
    draft = Draft().pair()
    draft.pins[1]["fresh"] = False
    text = markdown.render(build_report(draft.audit("[exactness]\ntolerance = 0.1"), "x"))
    assert [
        part
        for part in ("text only", "not hashed afresh", "unverified", "margins up to 0.1", "No corrupted copies")
        if part not in text
    ] == []


def test_many_divergences_stay_short_and_hide_no_other_fault():
    draft = Draft()
    for number in range(60):
        draft.pair(candidate=whole("Another reply.", 999), prompt=f"{number} {PROMPT}")
    draft.run["exit_status"] = 1
    draft.ask(cached=5000)
    audit = draft.audit()
    lines = list(terminal.render(audit))
    wanted = {f"{finding.rule}:" for finding in audit.findings} | {"more findings"}
    assert (len(wanted) > 3, [part for part in wanted if part not in "".join(lines)], len(lines) < 70) == (
        True,
        [],
        True,
    )


@pytest.mark.parametrize(("variables", "coloured"), [({"NO_COLOR": ""}, True), ({"NO_COLOR": "1"}, False)])
def test_colour_at_a_terminal_honours_no_color(variables, coloured):
    draft, (outer, inner) = Draft().pair(), pty.openpty()
    subprocess.run(
        [sys.executable, "-m", "receipt", "audit", draft.write()], stdout=inner, env=os.environ | variables, check=True
    )
    assert (b"\x1b[" in os.read(outer, 9999)) == coloured


def test_a_rejected_bundle_gets_a_report_that_says_only_that(tmp_path):
    bundle = Draft().pair().write(tmp_path / "bundle")
    assert run("report", bundle, "-o", bundle / "report.md").exit_code == 2
    (bundle / "extra.json").touch()
    for form in ("md", "html"):
        done = run("report", bundle, "--format", form)
        assert (done.exit_code, "REJECTED" in done.stdout, "Exactness" in done.stdout) == (3, True, False)


@pytest.mark.slow
@pytest.mark.real
def test_the_page_in_a_browser(tmp_path):
    draft, policy = hostile()
    (path := tmp_path / "report.html").write_text(page.render(build_report(draft.audit(policy), "receipt audit b")))
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    with sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=support.program("chromium"), args=quiet).new_page(offline=True)
        fetched = []
        tab.on("request", lambda request: fetched.append(request.url))
        tab.goto(path.as_uri())
        assert (fetched, tab.title(), tab.inner_text("#verdict")) == ([path.as_uri()], "Receipt: fail", "FAIL")
        assert (tab.locator("script, img, a, b").count(), tab.locator(".plot > svg").count()) == (0, 4)
        assert all(chart.locator("path").count() for chart in tab.locator(".plot > svg").all())
        tab.click("#divergences summary")
        left, right = tab.locator(".sides pre").all()
        assert (left.bounding_box()["y"], right.locator("mark").inner_text()) == (
            right.bounding_box()["y"],
            "<b>\\x1b[2J",
        )
        assert tab.evaluate("document.documentElement.scrollWidth <= innerWidth")
        # On a phone, the decision is on the first screen, and the page doesn't scroll sideways.
        tab.set_viewport_size({"width": 390, "height": 844})
        assert tab.evaluate("document.documentElement.scrollWidth <= innerWidth")
        plain = Draft().pair(candidate=whole("The mill fell.", 999))
        path.write_text(page.render(build_report(plain.audit(), "receipt audit b")))
        tab.reload()
        speed = tab.locator("dt:text('Speed') + dd").bounding_box()
        assert speed["y"] + speed["height"] <= 844
        # A chart fits the phone's width, and its text keeps its size.
        assert all(chart.bounding_box()["width"] < 390 for chart in tab.locator(".plot > svg").all())
        assert (tab.locator("svg text").first.bounding_box()["height"] > 11, "`" in tab.content()) == (True, False)
