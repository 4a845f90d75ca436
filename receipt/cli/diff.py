import sys
from pathlib import Path

import click


@click.command("diff")
@click.argument("a", type=click.Path(path_type=Path))
@click.argument("b", type=click.Path(path_type=Path))
def command(a: Path, b: Path) -> None:
    """Say what differs between two runs: replies, flags, pins, timings.

    Exits 0 if the requests that they share got the same replies, 1 if they didn't, and 4 if the runs share no request.
    For a verdict that allows for noise and covers speed, use `receipt audit B --baseline A`.

    \b
    Examples:
      receipt diff author.zip my-replay/
    """
    from receipt.auditors import open_case
    from receipt.report.content.diff import compare_replies
    from receipt.report.render import diff
    from receipt.share.gate import Gate

    first, second = open_case(a), open_case(b)
    replies = compare_replies(first, second)
    gate = Gate()
    gate.learn_run(first.run)
    gate.learn_run(second.run)
    click.echo(gate.text("\n".join(diff.render(first, second, replies))))
    sys.exit(replies.exit_code)
