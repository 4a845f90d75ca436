"""Options and printing that several commands have in common."""

import math
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, TypeVar

import click

from receipt.schemas.errors import ReceiptError, without_passwords

Function = TypeVar("Function", bound=Callable[..., Any])

# Everything from the first plain word on belongs to the command that is being run.
RUNS_A_COMMAND = {"allow_interspersed_args": False}
ROLE_FLAGS = {
    "--reference": "This mode has the cache off; others must equal it.",
    "--baseline": "Others are held against this mode, cache and all.",
    "--negative-control": "This mode is broken on purpose and must diverge.",
}


class Minutes(click.FloatRange):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        minutes = super().convert(value, param, ctx)
        if math.isnan(minutes):  # which passes any range
            self.fail("give a number of minutes, such as 3 or 0.5.", param, ctx)
        return minutes


MINUTES = Minutes(0, 7 * 24 * 60, min_open=True)


def say(message: str) -> None:
    """Our own messages go to stderr, so that stdout is the suite's alone."""
    with suppress(OSError):  # the terminal may have gone
        click.echo(f"receipt: {without_passwords(message)}", err=True)


def role_options(function: Function) -> Function:
    for flag, meaning in reversed(ROLE_FLAGS.items()):
        function = click.option(flag, is_flag=True, help=meaning)(function)
    return function


def labels(mode: str | None, roles: dict[str, bool], workload: str | None = None) -> dict[str, str]:
    """`roles` holds the values of `role_options`."""
    if sum(roles.values()) > 1:
        raise click.UsageError(f"A mode has one role. Give only one of {', '.join(ROLE_FLAGS)}.")
    role = next((name for name, given in roles.items() if given), None)
    if role and not mode:
        raise click.UsageError("Name the mode that has this role: --mode NAME.")
    if "" in (mode, workload) or not (mode or workload):
        raise click.UsageError("Give a name to --mode, to --workload or to both.")
    return {key: value for key, value in {"mode": mode, "role": role, "workload": workload}.items() if value}


def key_options(function: Function) -> Function:
    """For the commands that send requests of their own and seal the result."""
    function = click.option(
        "--api-key-env", default="OPENAI_API_KEY", show_default=True, metavar="NAME", help="Holds the API key."
    )(function)
    return click.option("--key", metavar="FILE", help="The SSH key that signs.  [default: receipt's own]")(function)


def audit_options(function: Function) -> Function:
    options = [
        click.argument("bundle"),
        click.option(
            "--signer",
            "signers",
            multiple=True,
            metavar="FILE|github:USER",
            help="Reject it unless one of these keys signed.",
        ),
        click.option("--policy", metavar="FILE", help="Your policy, in place of the bundle's."),
        click.option("--references", metavar="BUNDLE", help="A cold replay that supplies the references."),
        click.option("--baseline", metavar="BUNDLE", help="A run of the same suite that this one is held against."),
        click.option("--commit", metavar="SHA", help="Require a run from a clean checkout of this commit."),
    ]
    for option in reversed(options):
        function = option(function)
    return function


def require_outside(bundle: str | os.PathLike[str], output: str | os.PathLike[str]) -> None:
    source = os.path.realpath(bundle)
    if os.path.commonpath([source, os.path.realpath(output)]) == source:
        raise ReceiptError(
            f"{output} is the bundle, or is inside it, and would spoil it.", "Choose another place with -o."
        )


def print_lines(lines: Iterable[str]) -> None:
    for line in lines:
        click.echo(line)
