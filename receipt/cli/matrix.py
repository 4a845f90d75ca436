import sys
from pathlib import Path

import click

from receipt.cli.report import format_of
from receipt.cli.shared import print_lines, require_outside, say


@click.command("matrix")
@click.argument("bundles", metavar="BUNDLE...", nargs=-1, required=True)
@click.option(
    "--baseline",
    type=click.Path(path_type=Path),
    metavar="BUNDLE",
    help="Compare every bundle's replies and speed with this one's.",
)
@click.option("--peers", is_flag=True, help="Hold each bundle against the majority, and name the odd ones.")
@click.option("--policy", type=click.Path(path_type=Path), metavar="FILE", help="Your policy, in place of each one's.")
@click.option(
    "--signer", "signers", multiple=True, metavar="FILE|github:USER", help="Reject any that none of these keys signed."
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object. Short for --format json.")
@click.option(
    "--format",
    "form",
    type=click.Choice(["text", "md", "html", "json"]),
    help="[default: text; with -o, html for *.html, json for *.json, else md]",
)
@click.option("-o", "--output", type=click.Path(path_type=Path), metavar="FILE", help="Write here, not to stdout.")
def command(
    bundles: tuple[str, ...],
    baseline: Path | None,
    peers: bool,
    policy: Path | None,
    signers: tuple[str, ...],
    as_json: bool,
    form: str | None,
    output: Path | None,
) -> None:
    """Audit several bundles, and give a table with a row for each.

    A bundle that is rejected or can't be read is a row like any other. Exits with the code of the worst verdict: 3 for
    rejected, then 1 for fail, 4 for inconclusive and 0 for pass.

    \b
    Examples:
      receipt matrix receipts/*.zip
      receipt matrix node-*.zip --peers
      receipt matrix h100.zip mi300.zip --baseline a100.zip --policy receipt.toml -o matrix.html
    """
    from receipt.auditors import read_policy
    from receipt.auditors.for_reports import LEAST_PEERS
    from receipt.report.audits import Terms, audit_all, audit_peers
    from receipt.report.render.matrix import render
    from receipt.share.keys import load_signers

    if as_json and form not in (None, "json"):
        raise click.UsageError("Give either --json or --format, not both.")
    if peers and baseline:
        raise click.UsageError("Give either --baseline, if you trust one box, or --peers, not both.")
    if peers and len(bundles) < LEAST_PEERS:
        raise click.UsageError(
            f"--peers needs at least {LEAST_PEERS} bundles. To compare two, make one the --baseline."
        )
    if baseline and not baseline.exists():
        raise click.UsageError(f"The baseline {baseline} does not exist. Give a bundle's folder or its zip.")
    if output:
        for source in filter(None, [*bundles, baseline]):
            require_outside(source, output)
    terms = Terms(load_signers(signers), read_policy(policy) if policy else None)
    table = audit_peers(bundles, terms) if peers else audit_all(bundles, terms, str(baseline) if baseline else None)
    text = render(table, "json" if as_json else form or _default_format(output))
    if output:
        output.write_text(click.unstyle(text) + "\n", encoding="utf-8")
        say(f"wrote {output}. The worst verdict is {table.verdict}.")
    else:
        print_lines([text])
    sys.exit(table.exit_code)


def _default_format(output: Path | None) -> str:
    if not output:
        return "text"
    return "json" if output.suffix == ".json" else format_of(output)
