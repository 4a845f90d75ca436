"""Audits the bundles that a pull request commits or attaches, and writes their reports to the job summary.

A pull request's file names are a stranger's text. They are printed only after escaping, and never at the start of a
line, where the runner would read them as a command.
"""

import json
import os
import shlex
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from receipt.auditors import AllowedKey, Audit, Finding, Policy, audit_baseline, audit_bundle, open_bundle, parse_policy
from receipt.pull_request import attachments, inputs
from receipt.pull_request.checkout import Checkout, content, files_in, is_ancestor
from receipt.report.content.matrix import Matrix, row_of
from receipt.report.content.sections import build_report
from receipt.report.render import markdown, matrix
from receipt.schemas.errors import ReceiptError
from receipt.schemas.wording import listed
from receipt.share.gate import checked_report
from receipt.share.keys import load_signers

SUMMARY_BYTES = 1_000_000  # GitHub shows nothing at all of a longer summary


def summarise(text: str) -> None:
    with open(os.environ["GITHUB_STEP_SUMMARY"], "ab") as summary:
        if summary.tell() + len(data := text.encode(errors="replace")) < SUMMARY_BYTES:
            summary.write(data)


def _note(text: str) -> None:
    summarise(f"{markdown.escaped(text)}\n\n")
    print(f"receipt: {markdown.escaped(text)}")


def _rejected(cause: str, advice: str) -> Audit:
    return Audit(findings=[Finding("integrity", "bad-integrity", "rejected", cause, advice)])


def _is_a_link(committed: Path) -> bool:
    """A link could lead to any file on the runner."""
    return Path(os.path.realpath(committed)) != Path.cwd().resolve() / committed


def _recorded_commit(bundle: Path) -> str | None:
    with suppress(ReceiptError):  # the audit says why it can't be read
        for pin in open_bundle(bundle).manifest.pins:
            if (pin.kind, pin.name, pin.node) == ("source", "git commit", None):
                return pin.value
    return None


class Terms(NamedTuple):
    keys: list[AllowedKey]
    policy: Policy | None
    baseline: Audit | None = None


class Review:
    """One pull request, and the terms on which its bundles are audited."""

    def __init__(self, request: dict[str, Any], scratch: Path) -> None:
        self._request, self._scratch = request, scratch
        self._author = f"github:{request['user']['login']}"
        self._checkout = Checkout(request, inputs.Patterns(inputs.text("bundles", "receipts/*")))

    def run(self) -> int:
        """Returns the job's exit status."""
        required, baseline_input = inputs.boolean("required", False), inputs.text("baseline")
        own_baseline = baseline_input and inputs.in_repository(baseline_input)
        bundles: dict[str, Path | Audit] = {}
        for path in self._checkout.changed_bundles():
            if _is_a_link(path):
                bundles[str(path)] = _rejected("The bundle is a link.", "Commit the files themselves.")
            elif str(path) != own_baseline:
                bundles[str(path)] = path
        if inputs.boolean("attachments", True):
            bundles.update(self._attached())
        if not bundles:
            _note("No bundle was added, changed or attached, so nothing was audited.")
            return int(required)
        terms = Terms(load_signers([self._author]), self._base_policy())
        if baseline_input:
            terms = terms._replace(baseline=self._audited_baseline(baseline_input, terms))
        rows, reports = [], []
        for name, bundle in bundles.items():
            audit, report = self._audited(name, bundle, terms)
            rows.append(row_of(name, audit))
            reports.append(f"# {markdown.escaped(name)}\n\n{report}\n")
            print(f"receipt: {audit.verdict}: {markdown.escaped(name)}")
        table = Matrix(rows)
        if len(rows) > 1:
            summarise(f"{matrix.render(table, 'md')}\n\n")
        for report in reports:
            summarise(report)
        return table.exit_code

    def _attached(self) -> Iterator[tuple[str, Path | Audit]]:
        urls = attachments.attached_zips(self._request.get("body") or "")
        for number, url in enumerate(urls, start=1):
            name, target = f"attachment {number}/{url.rpartition('/')[2]}", self._scratch / f"{number}.zip"
            try:
                attachments.download(url, target)
            except ReceiptError as error:
                if self._request["base"].get("repo", {}).get("private"):
                    _note(f"The {name} was not audited, because the repository is private. Commit bundles instead.")
                else:
                    yield name, _rejected(error.cause, error.advice)
                continue
            if attachments.is_another_kind_of_zip(target):
                _note(f"The {name} holds no bundle.")
            else:
                yield name, target

    def _base_policy(self) -> Policy | None:
        typed = inputs.text("policy", "receipt.toml")
        if not (path := inputs.in_repository(typed)):
            raise ReceiptError(f"The policy {typed} is outside the repository.", "Give its path in the base branch.")
        if not files_in(self._checkout.base, path):
            summarise(f"The base branch has no {markdown.escaped(path)}, so each bundle's own policy applies.\n\n")
            return None
        return parse_policy(content(self._checkout.base, path), path)

    def _audited_baseline(self, typed: str, terms: Terms) -> Audit:
        """A run inherits its baseline's faults, so a pull request can't pick any baseline that it likes."""
        path, base = inputs.in_repository(typed), self._checkout.base
        if path and (files := files_in(base, path)):
            copy = self._scratch / "base"
            for file in files:
                (copy / file).parent.mkdir(parents=True, exist_ok=True)
                (copy / file).write_bytes(content(base, file))
            return audit_baseline(copy / path, (), terms.policy)
        if not os.path.exists(typed) and not (path and os.path.exists(path)):
            advice = "Give a bundle's path in the base branch, or of one that an earlier step downloaded."
            raise ReceiptError(f"There is no baseline at {typed}.", advice)
        if path and _is_a_link(Path(path)):
            raise ReceiptError(f"The baseline {typed} is a link.", "Give the bundle itself.")
        if not (path and files_in(self._checkout.head, path)):  # the workflow put it there
            return audit_baseline(Path(path or typed), (), terms.policy)
        commit = _recorded_commit(Path(path))
        if not is_ancestor(commit, base) or not self._is_clean(Path(path), commit):
            cause = f"The pull request adds the baseline {typed}, but not from a clean checkout of the base branch."
            raise ReceiptError(cause, "Record it there.")
        return audit_baseline(Path(path), terms.keys, terms.policy)

    @staticmethod
    def _is_clean(bundle: Path, commit: str | None) -> bool:
        return all(finding.check != "commit" for finding in audit_bundle(bundle, commit=commit).findings)

    def _audited(self, name: str, bundle: Path | Audit, terms: Terms) -> tuple[Audit, str]:
        """A bundle's audit and its report. A bundle can't hold the commit that adds it, so an ancestor may do."""
        commit, why = self._checkout.head, ""
        if isinstance(bundle, Audit):
            audit = bundle
        else:
            recorded = _recorded_commit(bundle)
            if recorded and is_ancestor(recorded, commit):
                if changed := self._checkout.code_changed_since(recorded):
                    why = markdown.escaped(f"Changed since it was recorded: {listed(map(str, changed))}.") + "\n\n"
                else:
                    commit = recorded
            audit = audit_bundle(bundle, terms.keys, terms.policy, baseline=terms.baseline, commit=commit)
        committed = isinstance(bundle, Path) and not bundle.is_absolute()
        verify = ["receipt", "audit", f"./{name if committed else Path(name).name}", "--signer", self._author]
        verify += ["--commit", commit, *(["--baseline", inputs.text("baseline")] if terms.baseline else [])]
        return audit, checked_report(why + markdown.render(build_report(audit, shlex.join(verify))), audit)[0]


def main() -> int:
    try:
        request = json.loads(Path(os.environ["GITHUB_EVENT_PATH"]).read_bytes()).get("pull_request")
        if not request:
            raise ReceiptError("This event has no pull request.", "Run the action `on: pull_request`.")
        with tempfile.TemporaryDirectory(prefix="receipt-") as scratch:
            return Review(request, Path(scratch)).run()
    except ReceiptError as error:
        summarise(f"Nothing was audited: {markdown.escaped(error.explain())}\n")
        print(f"receipt: {markdown.escaped(error.explain())}", file=sys.stderr)
        return error.exit_code
