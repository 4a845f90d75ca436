import sys
from pathlib import Path

import click

from receipt.cli.shared import MINUTES, key_options, require_outside, say


@click.command("qualify")
@click.option("--url", required=True, metavar="URL", help="The server, which must speak OpenAI's chat API.")
@click.option("--server", metavar="'CMD'", help="Start the server with this command, and stop it afterwards.")
@click.option("--minutes", type=MINUTES, default=10.0, metavar="N", help="How long to send for.  [default: 10]")
@click.option("--seed", type=int, metavar="N", help="It decides every prompt.  [default: a fresh one]")
@click.option(
    "--from", "source", type=click.Path(path_type=Path), metavar="BUNDLE", help="Also start from its requests."
)
@click.option("-o", "--output", default="bundle", show_default=True, metavar="PATH", help="The bundle to make.")
@click.option("--allow-flush", is_flag=True, help="It may empty the server's cache. --server implies this.")
@click.option(
    "--max-in-flight", type=click.IntRange(min=1), default=32, show_default=True, metavar="N", help="Caps the load."
)
@click.option("--model", metavar="NAME", help="[default: the server's own, or its first]")
@click.option("--log", multiple=True, metavar="GLOB", help="The log files of a server that is already running.")
@click.option("--policy", type=click.Path(path_type=Path), metavar="FILE", help="Your own settings and claims.")
@key_options
def command(
    url: str,
    server: str | None,
    minutes: float,
    seed: int | None,
    source: Path | None,
    output: str,
    allow_flush: bool,
    max_in_flight: int,
    model: str | None,
    log: tuple[str, ...],
    policy: Path | None,
    key: str | None,
    api_key_env: str,
) -> None:
    """Search a server's cache for faults, with no suite of your own.

    It prints the audit, and leaves the bundle with a zip and a report beside it. Exits 0 for pass, 1 for fail and 4 for
    inconclusive. Ctrl-C seals what it has.

    \b
    Examples:
      receipt qualify --url http://127.0.0.1:8080
      receipt qualify --url http://127.0.0.1:8080 --server 'llama-server -m model.gguf' --minutes 3
    """
    import json
    import os
    import secrets
    import shlex
    from dataclasses import asdict

    import receipt
    from receipt.capture.addresses import parse_url
    from receipt.capture.watch.scrapes import is_up
    from receipt.cli.outputs import Outputs
    from receipt.cli.recording import gather_options, record, served
    from receipt.qualify.claims import policy_with_claims
    from receipt.schemas.errors import ReceiptError, without_passwords
    from receipt.send.factory import MODE
    from receipt.send.settings import Settings
    from receipt.send.target import SendError, Target
    from receipt.shrink.shrinking import NOT_IN_TRAFFIC

    seed = secrets.randbelow(10**9) if seed is None else seed
    owns_server = server is not None
    settings = Settings(
        seed,
        60 * minutes,
        may_flush=allow_flush or owns_server,
        logs=log,
        most_in_flight=max_in_flight,
        stops_at_failure=policy is None,  # A policy may allow what would otherwise fail.
        model=model,
        api_key_env=api_key_env,
    )
    given = {"settings": asdict(settings), "from": source and str(source)}
    sender = [sys.executable, "-P", "-m", "receipt.qualify", json.dumps(given)]
    if server is not None:
        sender = served(MODE, url, server, sender)
    has_key = api_key_env if os.environ.get(api_key_env) else None
    chosen = {"output": output, "upstream": () if owns_server else (url,), "log": log, "key": key}
    options = gather_options(
        sender, policy or Path(os.devnull), chosen | {"api_key_env": has_key, "lists_results": False}
    )
    options.policy = policy_with_claims(options.policy.decode()).encode()

    # Whatever can be refused is refused now, before the time is spent.
    options.check()
    outputs = Outputs(output)
    if source:
        from receipt.auditors import Policy, open_case
        from receipt.send.own_traffic import answered_requests

        require_outside(source, output)
        if not answered_requests(open_case(source, Policy()).run):
            advice = "Give --from a bundle of your own traffic."
            raise ReceiptError(f"{source} holds no answered request to start from.", advice)
    if owns_server and is_up(parse_url(url), set()):
        raise ReceiptError(f"Something already listens at {url}.", "To test that server, leave out --server.")
    if not owns_server:
        try:
            Target(url, os.environ.get(api_key_env), model, settings.seconds)
        except SendError as error:  # its exit code would read as the verdict `fail`
            raise ReceiptError(error.cause, error.advice) from None

    say(f"qualifying {url} for {minutes:g} {'minute' if minutes == 1 else 'minutes'} with --seed {seed}.")
    status = record(options)
    audit = receipt.audit(options.bundle)
    if status and audit.case and audit.case.run.complete and not audit.case.run.generations:
        raise ReceiptError("The server was never tested.", f"See the messages above, and the logs in {output}.")
    outputs.leave(audit, explored=True)
    if any(finding.level == "fail" and finding.check not in NOT_IN_TRAFFIC for finding in audit.findings):
        shrink = ["receipt", "shrink", output, "--upstream", url, "-o", f"{os.path.normpath(output)}-small"]
        if allow_flush:
            shrink.append("--allow-flush")
        if api_key_env != "OPENAI_API_KEY":
            shrink += ["--api-key-env", api_key_env]
        if server is not None:
            shrink += ["--server", server]
        click.echo("\nTo cut this failure down to a few requests and a script, run:")
        click.echo(f"  {without_passwords(shlex.join(shrink))}")
    sys.exit(audit.exit_code)
