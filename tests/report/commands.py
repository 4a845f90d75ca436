"""Runs a command in this process, which is far quicker than starting one."""

from click.testing import CliRunner

from receipt.cli import main


def run(*arguments):
    """Colour is left in, so that a test sees every escape that a terminal would."""
    return CliRunner().invoke(
        main, list(map(str, arguments)), catch_exceptions=False, color=True, env={"NO_COLOR": "1"}
    )
