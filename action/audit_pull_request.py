"""Audits the bundles that a pull request adds or changes, and writes their reports to the job summary.

With several bundles, the summary starts with a table that has a row for each.

A pull request's file names are a stranger's text. They reach git only as arguments. They are printed only after
escaping, and never at the start of a line, where the runner would read them as a command.
"""

import json
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from receipt.auditors import AllowedKey, Audit, Finding, Policy, audit_bundle, parse_policy
from receipt.report.content.matrix import Matrix, row_of
from receipt.report.content.sections import build_report
from receipt.report.render import markdown, matrix
from receipt.schemas import EXCHANGES, MANIFEST
from receipt.schemas.errors import ReceiptError
from receipt.share.gate import checked_report
from receipt.share.keys import load_signers

SUMMARY_BYTES = 1_000_000  # GitHub shows nothing at all of a longer summary


def git(*arguments: str) -> bytes:
    done = subprocess.run(["git", "--literal-pathspecs", *arguments], capture_output=True)
    if done.returncode:
        raise ReceiptError(f"git {arguments[0]} failed.", "Check out the pull request with `fetch-depth: 0`.")
    return done.stdout


def changed_bundles(base: str, head: str, globs: list[str]) -> Iterator[Path]:
    names = os.fsdecode(git("diff", "--name-only", "--no-renames", "-z", f"{base}...{head}", "--")).split("\0")
    places = {place for name in filter(None, names) for place in (Path(name), *Path(name).parents)}
    for place in sorted(places):
        # A folder with either file counts, so that removing the manifest doesn't hide a bundle.
        is_bundle = (
            place.is_file() if place.suffix == ".zip" else any((place / f).exists() for f in (MANIFEST, EXCHANGES))
        )
        if is_bundle and any(fnmatchcase(place.as_posix(), glob) for glob in globs):
            yield place


def base_policy(base: str, path: str) -> Policy | None:
    """The base branch's policy. If it has none, each bundle's own is used, and the report says what that loosens."""
    return parse_policy(git("show", f"{base}:{path}"), path) if git("ls-tree", base, "--", path) else None


def main() -> int:
    request = json.loads(Path(os.environ["GITHUB_EVENT_PATH"]).read_bytes()).get("pull_request")
    if not request:
        raise ReceiptError("This event has no pull request.", "Run the action `on: pull_request`.")
    base, head, author = request["base"]["sha"], request["head"]["sha"], f"github:{request['user']['login']}"
    if not all(re.fullmatch(r"[0-9a-f]{40,64}", commit) for commit in (base, head)):
        raise ReceiptError("The event doesn't name two commits.")
    globs = [line.strip() for line in os.environ.get("RECEIPT_BUNDLES", "receipts/*").splitlines()]
    bundles = list(changed_bundles(base, head, globs))
    if not bundles:
        summarise("No bundle was added or changed, so nothing was audited.\n")
        return int(os.environ.get("RECEIPT_REQUIRED") == "true")
    policy, keys = base_policy(base, os.environ.get("RECEIPT_POLICY", "receipt.toml")), load_signers([author])
    rows, reports = [], []
    for bundle in bundles:
        audit = audit_committed(bundle, keys, policy)
        verify = shlex.join(["receipt", "audit", f"./{bundle}", "--signer", author])
        report, _ = checked_report(markdown.render(build_report(audit, verify)), audit)
        reports.append(f"# {markdown.escaped(bundle)}\n\n{report}\n")
        rows.append(row_of(str(bundle), audit))
        print(f"receipt: {audit.verdict}: {markdown.escaped(bundle)}")
    table = Matrix(rows)
    if len(rows) > 1:
        summarise(f"{matrix.render(table, 'md')}\n\n")
    for report in reports:
        summarise(report)
    return table.exit_code


def audit_committed(bundle: Path, keys: list[AllowedKey], policy: Policy | None) -> Audit:
    """A link could lead to any file on the runner, so it is rejected unread."""
    if bundle.resolve() != Path.cwd().resolve() / bundle:
        link = Finding(
            "integrity", "bad-integrity", "rejected", "The bundle is a link.", "Commit the files themselves."
        )
        return Audit(findings=[link])
    return audit_bundle(bundle, keys, policy)


def summarise(text: str) -> None:
    with open(os.environ["GITHUB_STEP_SUMMARY"], "ab") as summary:
        if summary.tell() + len(data := text.encode()) < SUMMARY_BYTES:
            summary.write(data)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except ReceiptError as error:
        summarise(f"Nothing was audited: {markdown.escaped(error.explain())}\n")
        print(f"receipt: {markdown.escaped(error.explain())}", file=sys.stderr)
        sys.exit(error.exit_code)
