import sys
from pathlib import Path

import click

from receipt.cli.shared import MINUTES, key_options, print_lines, require_outside, say


@click.command("shrink")
@click.argument("bundle", type=click.Path(path_type=Path))
@click.option("--upstream", required=True, metavar="URL", help="Your server. No address is ever taken from the bundle.")
@click.option("-o", "--output", required=True, metavar="PATH", help="The bundle to make. The script is PATH.py.")
@click.option("--minutes", type=MINUTES, default=5.0, metavar="N", help="The longest search.  [default: 5]")
@click.option("--allow-flush", is_flag=True, help="It may empty the server's cache, even if the bundle never did.")
@click.option("--model", metavar="NAME", help="Ask for this model in place of the recorded one.")
@click.option("--policy", metavar="FILE", help="Your policy, in place of the bundle's.")
@click.option("--references", metavar="BUNDLE", help="The cold replay against which the bundle fails.")
@key_options
def command(
    bundle: Path,
    upstream: str,
    output: str,
    minutes: float,
    allow_flush: bool,
    model: str | None,
    policy: str | None,
    references: str | None,
    key: str | None,
    api_key_env: str,
) -> None:
    """Cut a failing bundle down to a few requests and a script.

    The script needs only Python's standard library. Exits 0 once both are written, and 4 if the failure didn't come
    back.

    \b
    Examples:
      receipt shrink bundle --upstream http://127.0.0.1:8080 -o small
    """
    import os
    import shlex
    import tempfile

    import receipt
    from receipt.auditors import counted
    from receipt.capture.options import Options
    from receipt.cli.recording import record, signing_key
    from receipt.report.render import terminal
    from receipt.schemas.errors import ReceiptError
    from receipt.send.in_memory import InMemoryRun
    from receipt.send.settings import Settings
    from receipt.send.target import Target
    from receipt.shrink.__main__ import write_plan
    from receipt.shrink.script import write_script
    from receipt.shrink.shrinking import NotReproduced, Shrinker, traffic_failures

    require_outside(bundle, output)
    audit = receipt.audit(bundle, policy=policy, references=references)
    traffic_failures(audit)
    has_key = api_key_env if os.environ.get(api_key_env) else None
    sender = [sys.executable, "-P", "-m", "receipt.shrink"]
    options = Options(sender, output, [upstream], key=key, api_key_env=has_key, replay_of=audit.bundle)
    options.check()
    signing_key(key)
    if os.path.lexists(script := Path(f"{os.path.normpath(os.path.expanduser(output))}.py")):
        raise ReceiptError(f"{script} already exists.", "Move it away, or choose another name with -o.")

    settings, memory = Settings(0, 60 * minutes, allow_flush, model=model), InMemoryRun()
    target = Target(upstream, os.environ.get(api_key_env), model, settings.seconds, memory)
    shrunk = Shrinker(target, memory, settings, say).shrink(audit)
    with tempfile.TemporaryDirectory(prefix="receipt-") as folder:
        write_plan(plan := Path(folder, "shrunk.json"), shrunk, target, api_key_env)
        options.command.append(str(plan))
        options.policy = shrunk.failure.policy.encode()
        record(options)
    small = receipt.audit(options.bundle)
    write_script(script, shrunk, target.engine, target.model)
    print_lines(terminal.render(small))
    assert audit.case
    sizes = f"{counted(len(audit.case.run.generations), 'request')} to {sum(bool(s.request) for s in shrunk.steps):,}"
    click.echo(f"\nShrunk from {sizes}. To see the fault without receipt, run:")
    click.echo(f"  {shlex.join(['python3', str(script), upstream])}")
    if not shrunk.finished:
        say("the time ran out, so a smaller case may exist. Shrink the new bundle again, or give more --minutes.")
    if not any(finding.level == "fail" and finding.check in shrunk.failure.checks for finding in small.findings):
        raise NotReproduced(
            f"The failure came back during the search, but not when {output} was recorded.",
            "It is intermittent. The script repeats the requests; give it a number of rounds after the URL.",
        )
