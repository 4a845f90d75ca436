import sys
from typing import Any

import click

import receipt
from receipt.cli.shared import audit_options


@click.command("audit")
@audit_options
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def command(bundle: str, as_json: bool, **options: Any) -> None:
    """Give a bundle's verdict and its reasons.

    BUNDLE is a folder or a zip. Exits 0 for pass, 1 for fail, 3 for rejected and 4 for inconclusive.

    \b
    Examples:
      receipt audit bundle/
      receipt audit new/ --baseline old/
      receipt audit bundle.zip --signer github:octocat --policy receipt.toml
    """
    import gc
    import json

    from receipt.report.render import terminal
    from receipt.share.gate import Gate

    gc.set_threshold(20_000)  # An audit makes almost no cycles, and looking for them every 700 objects cost it 3%.
    audit = receipt.audit(bundle, **options)
    gate = Gate.of(audit)
    click.echo(json.dumps(gate.value(audit.to_json())) if as_json else gate.text("\n".join(terminal.render(audit))))
    sys.exit(audit.exit_code)
