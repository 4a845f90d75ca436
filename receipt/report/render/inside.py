"""What `receipt show` prints."""

import codecs
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from receipt.auditors import Case, Exchange, Generation
from receipt.auditors.for_reports import Message, generation_row
from receipt.report.content.words import seconds
from receipt.report.render.terminal import table
from receipt.schemas.errors import ReceiptError, printable
from receipt.schemas.wording import listed

LOGGED_AROUND_S = 0.05
MOST_LOG_LINES = 200
EXCHANGE_FACTS = ("id", "method", "path", "status", "start_s", "end_s", "ended_by")


def chosen(case: Case, filters: Mapping[str, Any], hits: bool) -> list[Generation]:
    wanted = {name: value for name, value in filters.items() if value is not None}
    fitting = (g for g in case.run.generations if not wanted or wanted.items() <= generation_row(case, g).items())
    return [generation for generation in fitting if not hits or case.is_hit(generation)]


def listing(case: Case, generations: list[Generation], others: bool) -> str:
    """A table of these generations. With `others`, it also lists the exchanges that aren't generations."""
    rows: dict[int, list[object]] = {}
    for exchange in case.run.exchanges() if others else ():
        times = f"{exchange.start_s:.3f}", seconds(exchange.end_s - exchange.start_s)
        rows[exchange.id] = [exchange.id, *times, f"{exchange.method} {exchange.path}", exchange.status, *[""] * 6]
    for g in generations:
        cached = "/".join("?" if count is None else str(count) for count in (g.cached.tokens, g.cached.prompt_tokens))
        said = next(filter(None, g.answer.texts), g.answer.problem)
        compared = generation_row(case, g)["comparison"]
        rows[g.id] = [
            g.id,
            f"{g.start_s:.3f}",
            seconds(g.wall_s),
            g.asked.path,
            g.status,
            g.answer.outcome,
            g.labels.mode,
            g.labels.workload,
            cached,
            compared,
            said[:40],
        ]
    columns = (
        "Id",
        "Start s",
        "Wall s",
        "Route",
        "Status",
        "Outcome",
        "Mode",
        "Workload",
        "Cached",
        "Compared",
        "Reply",
    )
    return table(columns, (rows[number] for number in sorted(rows)), widest=32)


def find_exchange(case: Case, number: int) -> Exchange:
    for exchange in list(case.run.exchanges({number})):
        return exchange
    raise ReceiptError(f"There is no exchange {number}.", f"This bundle has {case.run.manifest.counts['exchanges']}.")


def row_of(case: Case, number: int) -> dict[str, Any]:
    """A generation's row of the `generations` table, or the few facts of any other exchange."""
    for generation in case.run.generations:
        if generation.id == number:
            return generation_row(case, generation)
    exchange = find_exchange(case, number)
    return {name: getattr(exchange, name) for name in EXCHANGE_FACTS}


def _message(opening: str, message: Message) -> Iterator[str]:
    yield from ("", printable(opening))
    yield from (printable(f"{name}: {value}") for name, value in message.headers)
    yield from ("", printable(message.text().replace("\r\n", "\n").rstrip("\n"), keep="\n\t"))


def whole(case: Case, exchange: Exchange) -> Iterator[str]:
    yield f"Exchange {exchange.id}, from {exchange.start_s:.6f} s to {exchange.end_s:.6f} s; ended: {exchange.ended_by}"
    for generation in chosen(case, {"id": exchange.id}, hits=False):
        facts = generation_row(case, generation)
        yield from (printable(f"  {name:<19}{value}") for name, value in facts.items() if value not in (None, "", []))
    yield from _message(f"> {exchange.method} {exchange.target}", exchange.request)
    yield from _message(f"< {exchange.status or 'no reply'}", exchange.response)
    for name in case.run.logs.names:
        if case.run.logs.owners.get(name, exchange.server) != exchange.server:
            continue
        if lines := list(islice(_lines_during(case, name, exchange), MOST_LOG_LINES)):
            yield from ("", printable(f"{name}, at that time:"), *lines)


def _lines_during(case: Case, name: str, exchange: Exchange) -> Iterator[str]:
    for piece in case.run.logs.pieces(name):
        if piece.after_s <= exchange.end_s + LOGGED_AROUND_S and piece.until_s >= exchange.start_s:
            for number, line in enumerate(piece.text.removesuffix(b"\n").split(b"\n"), start=piece.first_line):
                yield f"{number:>7}  " + printable(line.decode(errors="backslashreplace").rstrip("\r"), keep="\t")


def log_text(case: Case, glob: str) -> Iterator[str]:
    """The matching logs, with control characters and bytes that aren't UTF-8 written as escapes."""
    names = case.run.logs.named(glob) or case.run.logs.named(f"*{glob}*") or case.run.logs.named(f"files/{glob}")
    if not names:
        raise ReceiptError(f"No log is called {glob}.", f"There are: {listed(case.run.logs.names, 30) or 'none'}.")
    for name in names:
        if len(names) > 1:
            yield printable(f"==> {name} <==") + "\n"
        for text in codecs.iterdecode(case.run.bundle.blocks(name), "utf-8", "backslashreplace"):
            yield "\n".join(printable(line, keep="\t") for line in text.replace("\r\n", "\n").split("\n"))
