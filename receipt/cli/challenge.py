import sys
from typing import Any

import click

import receipt
from receipt.cli.shared import audit_options, print_lines, say


@click.command("challenge")
@audit_options
@click.option("--json", "as_json", is_flag=True, help="One kind of corruption a line.")
def command(bundle: str, as_json: bool, **options: Any) -> None:
    """Corrupt copies of a bundle and show that each is refused.

    Exits 1 if one survives. If the original doesn't pass, exits with its verdict.

    \b
    Examples:
      receipt challenge bundle/
    """
    import json
    from collections import Counter

    from receipt.challenge import challenge
    from receipt.report.render import terminal

    audit = receipt.audit(bundle, **options)
    if audit.verdict != "pass":
        print_lines([] if as_json else terminal.render(audit))
        say(f"the original must pass before a refused copy shows anything, and it is {audit.verdict}.")
        sys.exit(audit.exit_code)
    outcomes = challenge(audit)
    tally = Counter(outcome.result for outcome in outcomes)
    if as_json:
        print_lines(json.dumps(outcome._asdict()) for outcome in outcomes)
    else:
        rows = [
            (
                o.kind,
                "yes" * o.resealed,
                o.result.replace("survived", "SURVIVED"),
                o.check if o.verdict else "",
                o.verdict,
            )
            for o in outcomes
        ]
        click.echo(terminal.table(("Corruption", "Signed again", "Result", "Check", "Verdict"), rows))
        click.echo(
            f"\nThe original passes. {tally['refused']} corrupted copies were refused and {tally['survived']}"
            f" survived; {tally['not applicable']} kinds don't apply."
        )
    sys.exit(1 if tally["survived"] else 0)
