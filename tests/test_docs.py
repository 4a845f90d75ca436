"""The manual says what the program does."""

import re
import shlex
import shutil
import subprocess
import sys

import click
import pytest

from receipt.auditors.claims.database import read_policy
from receipt.cli import SECTIONS, main
from receipt.probes.workloads import PROBES
from receipt.schemas.engines import engines
from tests import manual, support
from tests.servers import simulator

PAGES = {
    str(path.relative_to(support.ROOT)): path
    for glob in ("*.md", "docs/*.md", "examples/**/*.md")
    for path in sorted(support.ROOT.glob(glob))
}
COMMANDS = [name for names in SECTIONS.values() for name in names]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page].read_text(), re.MULTILINE | re.DOTALL)


def parse(lines):
    """Have each `receipt` command's options parsed, without running it."""
    for line in lines.replace("\\\n", " ").splitlines():
        words = shlex.split(line.partition(" > ")[0], comments=True)
        if words[:1] == ["make"]:
            assert re.search(rf"^{words[1]}:", (support.ROOT / "Makefile").read_text(), re.MULTILINE)
        while words[:1] == ["receipt"]:
            assert main.get_command(click.Context(main), words[1]).make_context(words[1], words[2:])
            words = words[words.index("--") + 1 :] if "--" in words else []


@pytest.mark.real
@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "sh")])
def test_commands_run(page, tmp_path, monkeypatch):
    script = "".join(blocks(page, "sh"))
    for tool in {"jq", "zstdcat", "sha256sum", "ssh-keygen"} & set(script.split()):
        support.program(tool)
    shutil.copytree(support.ROOT / "examples", tmp_path / "examples")
    (tmp_path / "run_suite.sh").write_text("#!/bin/sh\nexec examples/simulator/run_suite.sh\n")
    (tmp_path / "run_suite.sh").chmod(0o755)
    monkeypatch.setenv("PORT", port := str(support.free_port()))
    if "receipt record" not in script.partition("receipt audit")[0]:
        script = f"receipt record -- ./run_suite.sh\n{script}"
    with simulator() as url:
        script = script.replace("18080", port).replace("http://127.0.0.1:8080", url)
        done = subprocess.run(["bash", "-euo", "pipefail", "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    for code in blocks(page, "python"):
        subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


@pytest.mark.parametrize("page", PAGES)
def test_other_commands_policies_and_links(page, tmp_path):
    parse("".join(blocks(page, "bash")))
    for text in blocks(page, "toml"):
        (tmp_path / "receipt.toml").write_text(text)
        assert read_policy(tmp_path / "receipt.toml")
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", PAGES[page].read_text()):
        target = PAGES[page].parent / file if file else PAGES[page]
        assert target.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_examples_that_parse(name):
    examples = support.receipt(name, "--help").stdout.partition("Examples:")[2].partition("Options:")[0]
    assert f"receipt {name}" in examples
    parse(examples)


@pytest.mark.parametrize("page", [page for page in PAGES if page.startswith("docs/")])
def test_the_generated_parts_are_up_to_date(page):
    assert PAGES[page].read_text() == manual.up_to_date(PAGES[page]), "Run `make docs`."


def test_no_two_rules_share_an_id():
    ids = [rule.id for rule in manual.all_rules()]
    assert sorted(set(ids)) == ids


def test_the_manual_stays_short():
    pages = [path for page, path in PAGES.items() if not page.startswith(("examples/", "CHANGELOG"))]
    assert sum(len(path.read_text().split()) for path in pages) < 16_000


def test_every_probe_and_engine_is_listed():
    expected = {
        "docs/recording.md": [f"| `{name}` |" for name in PROBES],
        "docs/testing-a-server.md": [f"| {name} |" for name in engines()],
    }
    assert [row for page, rows in expected.items() for row in rows if row not in PAGES[page].read_text()] == []


def test_help_and_mark_import_nothing_heavy():
    code = "import sys; from receipt.cli import main; main(['--help'], standalone_mode=False); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"httpx", "cryptography", "psutil", "msgspec", "receipt.auditors"}.isdisjoint(loaded)
