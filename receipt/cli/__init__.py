"""The `receipt` command. Each subcommand is the `command` of its own module, imported only when asked for."""

import atexit
import gc
import importlib
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from receipt import __version__
from receipt.schemas.errors import ReceiptError, without_passwords

SECTIONS = {
    "On the hardware box": ("compare", "qualify", "record", "shrink", "seal", "replay"),
    "Inside a suite": ("mark", "step", "serve", "probe"),
    "For reviewers": ("audit", "matrix", "show", "diff", "challenge", "report", "pack"),
}


@contextmanager
def _unswallowed_interrupts() -> Iterator[None]:
    """End with KeyboardInterrupt after any Ctrl-C, even if a library caught it. SQLite turns it into a failed query."""
    interrupted = False

    def interrupt(_number: int, _frame: object) -> None:
        nonlocal interrupted
        interrupted = True
        raise KeyboardInterrupt

    # Only the main thread can handle signals, and one that is ignored, as in a background job, stays ignored.
    on_main_thread = threading.current_thread() is threading.main_thread()
    ours = on_main_thread and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if ours:
        signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    finally:
        if ours:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        if interrupted:
            raise KeyboardInterrupt


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for names in SECTIONS.values() for name in names]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = importlib.import_module(f"receipt.cli.{cmd_name}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, names in SECTIONS.items():
            commands = {name: self.get_command(ctx, name) for name in names}
            with formatter.section(title):
                formatter.write_dl([(name, cmd.get_short_help_str(66)) for name, cmd in commands.items() if cmd])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with _unswallowed_interrupts():
                return super().invoke(ctx)
        except (KeyboardInterrupt, click.Abort):
            # Click would exit 1 here, and a script reads 1 as the verdict `fail`.
            click.echo("receipt: interrupted", err=True)
            ctx.exit(128 + signal.SIGINT)
        except BrokenPipeError:
            # The reader of our output has gone, as with `| head`. Click would exit 1.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(128 + signal.SIGPIPE)
        except click.ClickException as error:
            vars(error)["message"] = without_passwords(error.message)  # Click prints it
            raise
        except OSError as error:
            failure = ReceiptError(str(error), "Check the path, its permissions and the free disk space.")
        except ReceiptError as error:
            failure = error
        click.echo(f"receipt: {failure.explain()}", err=True)
        raise click.exceptions.Exit(failure.exit_code)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="receipt")
def main() -> None:
    """Record a suite's run as a signed bundle, and audit it anywhere.

    \b
    Examples:
      receipt record -- ./run_suite.sh
      receipt audit bundle/
    """
    atexit.register(gc.freeze)  # Python's last collection would take a sixth of a short command's time.
    # A standard stream that is closed would lend its number to the next file that we open.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
