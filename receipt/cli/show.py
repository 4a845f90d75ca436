from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click

from receipt.cli.shared import print_lines

OUTCOMES = ("complete", "cancelled", "truncated", "error", "empty", "unparsed")
WIDEST_CELL = 400


@click.command("show")
@click.argument("bundle", type=click.Path(path_type=Path))
@click.argument("number", metavar="[ID]", type=int, required=False)
@click.option("--json", "as_json", is_flag=True, help="Print JSON: one generation, pin or row on each line.")
@click.option("--sql", metavar="QUERY", help="Query the tables that claims read.")
@click.option("--log", metavar="NAME", help="Print the logs of this name or glob.")
@click.option("--pins", is_flag=True, help="List every pin.")
@click.option("--mode", metavar="NAME", help="Only this mode.")
@click.option("--workload", metavar="NAME", help="Only this workload.")
@click.option("--block", type=int, metavar="N", help="Only this block.")
@click.option("--outcome", type=click.Choice(OUTCOMES), help="Only generations with this outcome.")
@click.option("--hits", is_flag=True, help="Only cache hits.")
@click.option(
    "--policy",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Use your policy, so that --sql sees its log tables.",
)
def command(
    bundle: Path,
    number: int | None,
    as_json: bool,
    sql: str | None,
    log: str | None,
    pins: bool,
    hits: bool,
    policy: Path | None,
    **filters: Any,
) -> None:
    """Look inside a bundle: exchanges, logs, pins, SQL.

    With an ID, it prints that exchange whole, and the lines that were logged while it ran.

    \b
    Examples:
      receipt show bundle/ --mode on --hits
      receipt show bundle/ 12
      receipt show bundle/ --log 'serve-*'
      receipt show bundle/ --sql 'SELECT mode, median(ttft_s) FROM generations GROUP BY mode'
    """
    from receipt.auditors import open_case, read_policy
    from receipt.auditors.for_reports import Database, generation_row
    from receipt.report.content import appendix
    from receipt.report.render import inside, terminal

    if sum([number is not None, sql is not None, log is not None, pins]) > 1:
        raise click.UsageError("Give only one of ID, --sql, --log and --pins.")
    case = open_case(bundle, read_policy(policy) if policy else None)
    if sql is not None:
        columns, rows, _ = Database(case).ask(sql)
        if as_json:
            _print_json(dict(zip(columns, row, strict=True)) for row in rows)
        else:
            click.echo(terminal.table(columns, rows, WIDEST_CELL))
    elif log is not None:
        for text in inside.log_text(case, log):
            click.echo(text, nl=False)
    elif pins and as_json:
        _print_json({k: v for k, v in pin._asdict().items() if v is not None} for pin in case.run.manifest.pins)
    elif pins:
        click.echo(terminal.table(appendix.PIN_COLUMNS, appendix.pin_rows(case.run.manifest.pins), WIDEST_CELL))
    elif number is not None and as_json:
        _print_json([inside.row_of(case, number)])
    elif number is not None:
        print_lines(inside.whole(case, inside.find_exchange(case, number)))
    elif as_json:
        _print_json(generation_row(case, generation) for generation in inside.chosen(case, filters, hits))
    else:
        unfiltered = not hits and all(value is None for value in filters.values())
        click.echo(inside.listing(case, inside.chosen(case, filters, hits), others=unfiltered))


def _print_json(rows: Iterable[Any]) -> None:
    """A number that JSON lacks becomes null. All but ASCII is escaped, which is safe at a terminal."""
    import json

    for row in rows:
        click.echo(json.dumps(json.loads(json.dumps(row, default=repr), parse_constant=lambda name: None)))
