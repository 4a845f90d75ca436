import sys
from pathlib import Path

import click

from receipt.cli.shared import MINUTES, key_options, print_lines, require_outside, say


@click.command("shrink")
@click.argument("bundle", type=click.Path(path_type=Path))
@click.option("--upstream", required=True, metavar="URL", help="Your server. No address is ever taken from the bundle.")
@click.option("-o", "--output", required=True, metavar="PATH", help="The bundle to make. The script is PATH.py.")
@click.option("--server", metavar="'CMD'", help="Start the server with this command, afresh whenever a trial needs it.")
@click.option("--minutes", type=MINUTES, default=5.0, metavar="N", help="The longest search.  [default: 5]")
@click.option("--allow-flush", is_flag=True, help="It may empty the server's cache. --server implies this.")
@click.option("--model", metavar="NAME", help="Ask for this model in place of the recorded one.")
@click.option("--policy", metavar="FILE", help="Your policy, in place of the bundle's.")
@click.option("--references", metavar="BUNDLE", help="The cold replay against which the bundle fails.")
@key_options
def command(
    bundle: Path,
    upstream: str,
    output: str,
    server: str | None,
    minutes: float,
    allow_flush: bool,
    model: str | None,
    policy: str | None,
    references: str | None,
    key: str | None,
    api_key_env: str,
) -> None:
    """Cut a failing bundle down to a few requests and a script.

    The script needs only Python's standard library. Exits 0 once both are written and the script has shown the fault,
    4 if the failure didn't come back, and 1 if the server died, hung or turned us away. Ctrl-C keeps the smallest case.

    \b
    Examples:
      receipt shrink bundle --upstream http://127.0.0.1:8080 -o small
      receipt shrink bundle --upstream http://127.0.0.1:8080 -o small --server 'llama-server -m model.gguf'
    """
    import os
    import shlex
    import tempfile

    import receipt
    from receipt.capture.options import Options
    from receipt.cli.recording import is_own, record, served
    from receipt.report.render import terminal
    from receipt.schemas.errors import ReceiptError, without_passwords
    from receipt.schemas.wording import counted
    from receipt.send.factory import MODE
    from receipt.send.settings import Settings
    from receipt.share.gate import Gate
    from receipt.shrink.__main__ import write_plan
    from receipt.shrink.handover import Handover
    from receipt.shrink.shrinking import NotReproduced, traffic_failures
    from receipt.shrink.trial import kind_of

    require_outside(bundle, output)
    audit = receipt.audit(bundle, policy=policy, references=references)
    traffic_failures(audit)
    assert audit.case
    has_key = api_key_env if os.environ.get(api_key_env) else None
    sender = [sys.executable, "-P", "-m", "receipt.shrink"]
    command = sender if server is None else served(MODE, upstream, server, sender)
    upstreams = [upstream] if server is None else []
    options = Options(command, output, upstreams, key=key, api_key_env=has_key, replay_of=audit.bundle)
    options.check()
    if os.path.lexists(script := Path(f"{os.path.normpath(os.path.expanduser(output))}.py")):
        raise ReceiptError(f"{script} already exists.", "Move it away, or choose another name with -o.")

    # A run that flushed can only be repeated by flushing, but only the user's own run may ask for that.
    flushed = any(flush.succeeded and flush.route.whole for flush in audit.case.run.flushes)
    own_flush = is_own(audit.case.run.bundle, key) and flushed
    settings = Settings(0, 60 * minutes, allow_flush or own_flush or server is not None, model=model)
    with Handover(upstream, os.environ.get(api_key_env), server, settings, say) as handover:
        case = handover.shrink(audit, script)
    with tempfile.TemporaryDirectory(prefix="receipt-") as folder:
        write_plan(plan := Path(folder, "shrunk.json"), case, handover.shrinker.evidence, handover.target, api_key_env)
        options.command.append(str(plan))
        options.policy = case.failure.policy.encode()
        record(options)
    small = receipt.audit(options.bundle)
    print_lines([Gate.of(small).text("\n".join(terminal.render(small)))])
    if not script.exists():
        raise NotReproduced(
            f"The failure came back and {output} holds the case, but a script that stands alone didn't show it.",
            "It may be too faint for a script, or need what earlier requests left in the server. Hand over the bundle.",
        )
    sizes = f"{counted(len(audit.case.run.generations), 'request')} to {sum(bool(s.request) for s in case.steps):,}"
    click.echo(f"\nShrunk from {sizes}. To see the fault without receipt, run:")
    click.echo(f"  {shlex.join(['python3', str(script), without_passwords(upstream)])}")
    if not handover.shrinker.finished:
        say("the search was cut short, so a smaller case may exist. Shrink the new bundle again to go on.")
    if not any(finding.level == "fail" and kind_of(finding) in case.failure.checks for finding in small.findings):
        raise NotReproduced(
            f"The failure came back during the search, but not when {output} was recorded.",
            "It is intermittent. The script repeats the requests; give it a number of rounds after the URL.",
        )
