"""Options and printing that several commands have in common."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import click

Function = TypeVar("Function", bound=Callable[..., Any])

# Everything from the first plain word on belongs to the command that is being run.
RUNS_A_COMMAND = {"allow_interspersed_args": False}


def say(message: str) -> None:
    """Our own messages go to stderr, so that stdout is the suite's alone."""
    with suppress(OSError):  # the terminal may have gone
        click.echo(f"receipt: {message}", err=True)


def role_options(function: Function) -> Function:
    function = click.option("--negative-control", is_flag=True, help="This mode is broken on purpose and must diverge.")(function)
    return click.option("--reference", is_flag=True, help="This mode has the cache off; others must equal it.")(function)


def labels(mode: str | None, reference: bool, negative_control: bool, workload: str | None = None) -> dict[str, str]:
    if reference and negative_control:
        raise click.UsageError("A mode is either a --reference or a --negative-control, not both.")
    role = "reference" if reference else "negative_control" if negative_control else None
    if role and not mode:
        raise click.UsageError("Name the mode that has this role: --mode NAME.")
    if "" in (mode, workload) or not (mode or workload):
        raise click.UsageError("Give a name to --mode, to --workload or to both.")
    return {key: value for key, value in {"mode": mode, "role": role, "workload": workload}.items() if value}
