import sys
from pathlib import Path

import click

from receipt.cli.shared import require_outside, say


@click.command("pack")
@click.argument("bundle", type=click.Path(path_type=Path))
@click.option("-o", "--output", type=click.Path(path_type=Path), metavar="FILE.zip", help="[default: BUNDLE.zip]")
@click.option("--force", is_flag=True, help="Pack it even if something in it looks private.")
def command(bundle: Path, output: Path | None, force: bool) -> None:
    """Write one zip to attach to a pull request.

    It first looks for credentials, home paths, internal hosts and private addresses. If it finds any, it says where
    they are, writes nothing and exits 1.

    \b
    Examples:
      receipt pack bundle/
      receipt pack bundle/ -o admission.zip
    """
    from receipt.auditors import open_bundle
    from receipt.share.pack import write_zip

    opened = open_bundle(bundle)
    output = output or Path(f"{bundle.resolve() if bundle.name in ('', '..') else bundle}.zip")
    require_outside(bundle, output)
    if not write_zip(opened, output, say, stop_at="nothing" if force else "anything private"):
        sys.exit(1)
