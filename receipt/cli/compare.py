import math
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from receipt.cli.shared import MINUTES, RUNS_A_COMMAND, key_options, say

if TYPE_CHECKING:
    from receipt.auditors import Case


def _ratio(_context: click.Context, _option: click.Parameter, ratio: float | None) -> float | None:
    if ratio is not None and not 1 <= ratio < math.inf:
        raise click.BadParameter("give a ratio of at least 1, such as 1.25 for 25% slower.")
    return ratio


@click.command("compare", context_settings=RUNS_A_COMMAND)
@click.option("--url", required=True, metavar="URL", help="Where each server will listen in its turn.")
@click.option("--before", required=True, metavar="'CMD'", help="Starts the server without your change.")
@click.option("--after", required=True, metavar="'CMD'", help="Starts the server with it.")
@click.option(
    "--minutes",
    type=MINUTES,
    default=10.0,
    metavar="N",
    help="The longest run, unless the least that a verdict needs takes longer.  [default: 10]",
)
@click.option(
    "--max-slowdown",
    type=float,
    callback=_ratio,
    metavar="X",
    help="Pass only if `after` surely takes at most X times as long.  [default: fail if surely over 1.1]",
)
@click.option("--seed", type=int, metavar="N", help="It decides every prompt of our own.  [default: a fresh one]")
@click.option("-o", "--output", default="bundle", show_default=True, metavar="PATH", help="The bundle to make.")
@click.option("--model", metavar="NAME", help="[default: the server's own, or its first]")
@click.option("--policy", type=click.Path(path_type=Path), metavar="FILE", help="Your own settings and claims.")
@key_options
@click.argument("suite", nargs=-1, type=click.UNPROCESSED)
def command(
    url: str,
    before: str,
    after: str,
    minutes: float,
    max_slowdown: float | None,
    seed: int | None,
    output: str,
    model: str | None,
    policy: Path | None,
    key: str | None,
    api_key_env: str,
    suite: tuple[str, ...],
) -> None:
    """Show that a change to a server is still exact, and whether it is faster.

    It starts each server in turn, and times SUITE or a built-in workload on both. It prints the audit, and leaves the
    bundle with a zip and a report beside it. Exits 0 for pass, 1 for fail and 4 for inconclusive. Ctrl-C seals what it
    has.

    \b
    Examples:
      receipt compare --url http://127.0.0.1:8080 \\
        --before 'old/llama-server -m model.gguf' --after 'new/llama-server -m model.gguf'
      receipt compare --url http://127.0.0.1:8080 --before ./old.sh --after ./new.sh -- ./run_suite.sh
    """
    import json
    import os
    import secrets
    from dataclasses import asdict

    import receipt
    from receipt.capture.addresses import parse_url
    from receipt.capture.child import require_program
    from receipt.capture.watch.scrapes import is_up
    from receipt.cli.outputs import Outputs
    from receipt.cli.recording import gather_options, record
    from receipt.compare.comparing import Settings
    from receipt.schemas.errors import ReceiptError

    seed = secrets.randbelow(10**9) if seed is None else seed
    has_key = api_key_env if os.environ.get(api_key_env) else None
    chosen = {"output": output, "key": key, "api_key_env": has_key, "lists_results": bool(suite)}
    options = gather_options([sys.executable, "-P", "-m", "receipt.compare"], policy or Path(os.devnull), chosen)
    settings = Settings(url, str(options.bundle), seed, 60 * minutes, model, api_key_env)
    options.command += [json.dumps(asdict(settings)), before, after, *suite]
    if max_slowdown is not None:
        options.policy = _with_limit(options.policy.decode(), max_slowdown).encode()

    # Whatever can be refused is refused now, before the time is spent.
    options.check()
    outputs = Outputs(output)
    if suite:
        require_program(suite)
    if is_up(parse_url(url), set()):
        raise ReceiptError(f"Something already listens at {url}.", "Stop it: compare starts both servers itself.")

    say(f"comparing at {url} for up to {minutes:g} {'minute' if minutes == 1 else 'minutes'} with --seed {seed}.")
    status = record(options)
    audit = receipt.audit(options.bundle)
    run = audit.case.run if audit.case else None
    if status and run and run.complete and len({generation.labels.mode for generation in run.generations}) < 2:
        raise ReceiptError("The servers were never compared.", f"See the messages above, and the logs in {output}.")
    outputs.leave(audit)
    if audit.case and audit.verdict != "fail" and (more := _more_minutes(audit.case)):
        say(f"about {more} more minutes would settle the speed: run with --minutes {math.ceil(minutes + more)}.")
    sys.exit(audit.exit_code)


def _with_limit(policy: str, max_slowdown: float) -> str:
    import tomllib

    if "baseline" in tomllib.loads(policy):
        raise click.UsageError("The policy has a [baseline] table, so set max_slowdown there.")
    return f"{policy}\n[baseline]\nmax_slowdown = {max_slowdown!r}\n"


def _more_minutes(case: "Case") -> int:
    """0 if the speed is settled, or if more time wouldn't settle it."""
    if not case.against or not case.run.complete or not (limit := case.against.workloads.limit(case.policy)):
        return 0
    times = max((speed.more_needed(limit) or 1 for speed in case.against.workloads.shared), default=1)
    untimed = [g for g in case.run.generations if g.labels.workload in ("untimed", "_reference", "_control", "_canary")]
    timing_s = case.run.manifest.run.duration_s - sum(generation.wall_s or 0 for generation in untimed)
    return math.ceil(max(0.0, timing_s) * (times - 1) / 60)
