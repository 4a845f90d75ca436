import os
import shlex
from typing import Any

import click

from receipt.cli.shared import say

NAMES = ("dialog", "concurrent", "pressure", "turnover", "cancel", "rewind", "needle", "agent")
POSITIVE = click.IntRange(min=1)


def _numbers(_context: click.Context, _option: click.Parameter, text: str | None) -> list[int] | None:
    words = [word.strip() for word in text.split(",")] if text is not None else []
    if not all(word.isdecimal() for word in words):
        raise click.BadParameter("give whole numbers with commas between them, such as 127,128,129.")
    return [int(word) for word in words] or None


@click.command("probe")
@click.argument("name", type=click.Choice(NAMES))
@click.option(
    "--url", envvar=["RECEIPT_BASE_URL", "OPENAI_BASE_URL"], metavar="URL", help="[default: $RECEIPT_BASE_URL]"
)
@click.option("--seed", default=0, show_default=True, help="One seed gives the same prompts in every mode.")
@click.option("--tokens", callback=_numbers, metavar="N,N", help="Exact prompt lengths.")
@click.option("--reply-tokens", type=POSITIVE, metavar="N", help="The longest reply.")
@click.option("--cases", type=POSITIVE, metavar="N", help="Different prompts of each length.")
@click.option(
    "--controls",
    is_flag=True,
    help="Also send cold references, controls and canaries, so that one server is enough and its arithmetic noise is"
    " not taken for a fault. Without --cases, it sends as many prompts as the audit needs.",
)
@click.option("--sessions", type=POSITIVE, metavar="N", help="concurrent, cancel: streams at once.  [default: 4]")
@click.option("--thinking", is_flag=True, help="dialog: turn thinking on.")
@click.option("--depths", callback=_numbers, metavar="N,N", help="needle: where, in percent.  [default: 10,50,90]")
@click.option(
    "--repeats", type=POSITIVE, metavar="N", help="concurrent, needle: times to send each case.  [default: 2]"
)
@click.option("--flush/--no-flush", default=True, help="needle: flush before each case.  [default: on]")
@click.option("--salt", type=click.Choice(["case", "run"]), help="With `run`, cases share their text.  [default: case]")
@click.option("--model", metavar="NAME", help="[default: the server's own, or its first]")
@click.option("--api-key-env", default="OPENAI_API_KEY", show_default=True, metavar="NAME", help="Holds the API key.")
@click.option(
    "--logprobs/--no-logprobs", default=True, help="Ask for logprobs where the engine has them.  [default: on]"
)
@click.option(
    "--timeout",
    type=click.FloatRange(0.001, 1e7),
    default=3600.0,
    show_default=True,
    metavar="SECONDS",
    help="The longest wait for any bytes.",
)
def command(
    name: str,
    url: str | None,
    model: str | None,
    api_key_env: str,
    logprobs: bool,
    controls: bool,
    timeout: float,
    **given: Any,
) -> None:
    """Send a built-in workload to an OpenAI-compatible server.

    It only sends; `receipt audit` judges. Exits 1 only if no request was answered.

    \b
    dialog      first turn, regenerate, follow-up, edited follow-up
    concurrent  sessions on one system prompt
    pressure    long prompts, short ones, revisits
    turnover    many fresh prefixes, each revisited
    cancel      drop one of several streams, then resend it
    rewind      resend after a short reply and after a long one
    needle      passkeys in a haystack, cold and warm
    agent       tool calls and continuation, on two routes

    \b
    Examples:
      receipt probe dialog --controls
      receipt probe dialog --tokens 127,128,129
      receipt probe needle --url http://127.0.0.1:8080 --tokens 16384 --repeats 5
    """
    if not url:
        raise click.UsageError(
            "There is no server to probe. Give --url, or run it under `serve` or `record --upstream`."
        )
    if controls and not logprobs:
        raise click.UsageError("--controls compares logprobs, so it can't be used with --no-logprobs.")
    from tqdm import tqdm

    from receipt.capture.suite import control
    from receipt.probes.workloads import CASES_WITH_CONTROLS, PROBES, Plan
    from receipt.schemas.errors import printable
    from receipt.send.client import Client
    from receipt.send.controlled import ControlledRun
    from receipt.send.in_memory import InMemoryRun
    from receipt.send.target import SendError, ServerLost, Target

    probe = PROBES[name]
    settings: dict[str, Any] = {"tokens": probe.tokens, "reply_tokens": probe.reply_tokens, "cases": probe.cases}
    if controls:
        settings["cases"] = CASES_WITH_CONTROLS.get(name, probe.cases)
    settings |= {option: value for option, value in given.items() if value is not None}
    target = Target(url, os.environ.get(api_key_env), model, timeout, InMemoryRun() if controls else None)
    with tqdm(desc=f"receipt: {name}", unit="request", leave=False, disable=None) as bar:
        client = Client(target, logprobs, bar.update)
        controlled = ControlledRun(client, settings["seed"]) if controls else None
        plan = Plan(name, client, **settings)
        bar.total = len(plan.tokens) * plan.cases * probe.requests(plan)
        try:
            probe.run(plan)
            if controlled:
                bar.total = None
                controlled.complete(client.answers, top_up=given["cases"] is None)
        except ServerLost as error:  # The recording shows it, and the auditor gives the verdict.
            say(error.explain())
    if len(client.failures) == client.sent:
        raise SendError(
            f"No request was answered: {client.failures[0]}", "Check --model, --tokens and the server's log."
        )
    if client.failures:
        say(f"{len(client.failures)} of {client.sent} requests failed, first with: {printable(client.failures[0])}")
    if control.ask(control.Action.ROLE) is None:
        say(f"{client.summary()} Nothing was kept or judged, because this ran outside `receipt record`.")
        say(f"To get a verdict on this server, run: receipt qualify --url {shlex.quote(url)}")
