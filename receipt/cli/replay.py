import sys
from pathlib import Path

import click

from receipt.cli.shared import key_options, require_outside, say


@click.command("replay")
@click.argument("bundle", type=click.Path(path_type=Path))
@click.option("--upstream", required=True, metavar="URL", help="Your server. No address is ever taken from the bundle.")
@click.option("-o", "--output", required=True, metavar="PATH", help="The bundle to make.")
@click.option("--cold", is_flag=True, help="Send one at a time and without the cache, to make references.")
@click.option(
    "--controls",
    is_flag=True,
    help="Send the candidates with top logprobs, and then cold references, controls and canaries, so that the audit"
    " can tell the engine's arithmetic noise from a fault.",
)
@click.option(
    "--allow-flush", is_flag=True, help="Let a bundle that you didn't sign flush, load or unload things on your server."
)
@click.option("--mode", metavar="NAME", help="Send only this mode's requests.")
@click.option(
    "--model", metavar="NAME", help="Ask for this model. The replies then can't be paired with the first bundle's."
)
@click.option("--log", multiple=True, metavar="GLOB", help="The server's log files.")
@key_options
def command(
    bundle: Path,
    upstream: str,
    output: str,
    cold: bool,
    controls: bool,
    allow_flush: bool,
    mode: str | None,
    model: str | None,
    log: tuple[str, ...],
    key: str | None,
    api_key_env: str,
) -> None:
    """Send a bundle's requests to your own server, and record that.

    \b
    Examples:
      receipt replay author.zip --upstream http://127.0.0.1:8080 -o mine
      receipt replay bundle/ --upstream http://127.0.0.1:8080 --cold -o cold
      receipt replay bundle/ --upstream http://127.0.0.1:8080 --controls -o controlled
    """
    if cold and controls:
        raise click.UsageError("--controls already sends a cold reference for each request, so leave out --cold.")
    import json
    import os

    from receipt.auditors import Policy, open_case
    from receipt.auditors.for_reports import named
    from receipt.capture.addresses import parse_url
    from receipt.capture.options import Options
    from receipt.capture.watch.scrapes import is_up
    from receipt.cli.recording import is_own, record
    from receipt.replay.replaying import NOT_OVER_HTTP, selection
    from receipt.schemas.errors import ReceiptError

    require_outside(bundle, output)
    run = open_case(bundle, Policy()).run
    selection(run, mode, cold)
    if reported := [g for g in run.generations if g.reported and mode in (None, g.labels.mode)]:
        say(f"{named(reported)} can't be replayed, because {NOT_OVER_HTTP}.")
    if not is_up(parse_url(upstream), set()):
        raise ReceiptError(f"Nothing answers at {upstream}.", "Start the server first.")
    settings = {
        "bundle": str(bundle),
        "mode": mode,
        "cold": cold,
        "controls": controls,
        "model": model,
        "may_flush": allow_flush or is_own(run.bundle, key),
        "api_key_env": api_key_env,
    }
    sender = [sys.executable, "-P", "-m", "receipt.replay", json.dumps(settings)]
    has_key = api_key_env if os.environ.get(api_key_env) else None
    options = Options(
        sender, output, [upstream], log=list(log), key=key, api_key_env=has_key, replay_of=run.bundle.identity
    )
    sys.exit(record(options))
