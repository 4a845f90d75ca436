from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import receipt
from receipt.cli.shared import audit_options, require_outside, say

if TYPE_CHECKING:
    from receipt.auditors import Audit
    from receipt.challenge import Outcome
    from receipt.report.content.sections import Report
    from receipt.share.scan import Suspect

# Even a quick challenge copies and hashes the files. With huge logs, that is as slow as the audit itself.
QUICK_BYTES = 20 << 20


def format_of(output: Path | None) -> str:
    """The format that a file's name asks for."""
    return "html" if output and output.suffix in (".html", ".htm") else "md"


@click.command("report")
@audit_options
@click.option("--format", "form", type=click.Choice(["md", "html"]), help="[default: html for -o *.html, else md]")
@click.option("-o", "--output", type=click.Path(path_type=Path), metavar="FILE", help="Write here, not to stdout.")
@click.option(
    "--challenge/--no-challenge",
    "challenged",
    default=None,
    help="Try every kind of corrupted copy, at the cost of an audit each, or none.  [default: a few quick kinds]",
)
@click.option("--force", is_flag=True, help="Write it even if the bundle holds credentials. They are left out.")
def command(
    bundle: str, form: str | None, output: Path | None, challenged: bool | None, force: bool, **options: Any
) -> None:
    """Write the text for a pull request, or a page.

    Exits 0 once the report is written, whatever the verdict, except that a rejected bundle exits 3. If the bundle
    seems to hold a credential, it says where, writes nothing and exits 1.

    \b
    Examples:
      receipt report bundle.zip > receipt.md
      receipt report bundle/ --format html -o receipt.html
    """
    from receipt.report.content.sections import build_report
    from receipt.share.background import report_check

    if output:
        for source in filter(None, [bundle, options["references"], options.get("baseline")]):
            require_outside(source, output)
    with report_check(Path(bundle)) as check:
        audit = receipt.audit(bundle, **options)
        report = build_report(audit, _verify_command(bundle, options), _corrupted_copies(audit, challenged))
        text, suspects = check(_rendered(report, form or format_of(output)), audit)
    _refuse_credentials(suspects, audit, force)
    if output:
        output.write_text(text, encoding="utf-8")
        say(f"wrote {output}. The verdict is {audit.verdict}.")
    else:
        click.echo(text, nl=False)
    if audit.verdict == "rejected":
        raise click.exceptions.Exit(audit.exit_code)


def _rendered(report: "Report", form: str) -> str:
    if form == "html":
        from receipt.report.render.page import render
    else:
        from receipt.report.render.markdown import render
    return render(report)


def _corrupted_copies(audit: "Audit", challenged: bool | None) -> "list[Outcome]":
    """A refused copy shows something only if the original passes."""
    if challenged is False or audit.verdict != "pass" or not audit.case:
        return []
    from receipt.challenge import challenge, quick_challenge

    if challenged:
        return challenge(audit)
    return quick_challenge(audit) if sum(audit.case.run.bundle.storage.sizes.values()) <= QUICK_BYTES else []


def _verify_command(bundle: str, options: dict[str, Any]) -> str:
    """The command that repeats this audit. It names no folders, because a report is public."""
    import shlex

    words = ["receipt", "audit", Path(bundle).resolve().name]
    for option in ("policy", "references", "baseline"):
        if options.get(option):
            words += [f"--{option}", Path(options[option]).resolve().name]
    if options.get("commit"):
        words += ["--commit", options["commit"].strip()]
    for signer in options["signers"] or ["github:AUTHOR"]:
        words += ["--signer", Path(signer).name]
    return shlex.join(words)


def _refuse_credentials(suspects: "list[Suspect]", audit: "Audit", force: bool) -> None:
    """Say where the credentials are. Unless forced, finding one ends the command."""
    from receipt.share.gate import listing

    for line in listing(suspects):
        say(line)
    if suspects and not force:
        say("no report was written, because a report is made to be published together with its bundle.")
        say(
            "put the credential in a variable and record again with --secret-env NAME. Or add --force to write the"
            " report without these values; the bundle will still hold them."
        )
        raise click.exceptions.Exit(audit.exit_code if audit.verdict == "rejected" else 1)
