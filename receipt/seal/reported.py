"""Turns the lines of $RECEIPT_GENERATIONS and the output of `receipt step --reply` into exchanges."""

import json
import re
from bisect import bisect_left
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from receipt.journal import notes as kinds
from receipt.journal.folder import REPORTED, REPORTED_OPENING, step_output
from receipt.schemas import REPORTED_METHOD, reported
from receipt.seal.notes import Notes
from receipt.seal.traffic import Exchange

ADDRESS = "(not over HTTP)"
UNKNOWN_MODE = "(unknown)"
MOST_NAMED = 5
# Tokens can spell a secret in pieces, and only JSON can be searched for that. So a broken line is cut where they begin.
TOKENS = re.compile(rb'"(?:\w*token(?:s|_ids)?|\w*logprobs?|(?:\w+_)?ids?)"')
OVERWRITTEN = "the suite overwrote or removed the file. Append to it, with >> in a shell or the mode 'a' in Python"


class Reported:
    """The generations that the suite reported. Iterate once, and then read `warnings`."""

    def __init__(self, journal: Path, notes: Notes) -> None:
        self._journal, self._notes = journal, notes
        self._path = journal / REPORTED
        self._lengths = notes[kinds.ReportedLength]
        self._bad_lines: list[str] = []
        self._overwritten = bool(self._lengths) and not self._only_grew()
        if self._overwritten:
            lost = kinds.Unavailable(f"some lines of {reported.LINE_TARGET}", OVERWRITTEN, affects="generations")
            notes[kinds.Unavailable].append(lost)

    def __iter__(self) -> Iterator[Exchange]:
        for exchange in chain(self._steps(), self._lines() if self._path.is_file() else ()):
            exchange.read_ends = [len(exchange.body)]
            yield exchange

    def warnings(self) -> Iterator[str]:
        if self._overwritten:
            yield f"lines of {reported.LINE_TARGET} may be lost, because {OVERWRITTEN}."
        yield from self._bad_lines[:MOST_NAMED]
        if more := self._bad_lines[MOST_NAMED:]:
            yield f"{len(more):,} more lines of {reported.LINE_TARGET} are bad. `receipt audit` lists them."

    def _only_grew(self) -> bool:
        try:
            with self._path.open("rb") as file:
                opening = file.read(len(REPORTED_OPENING))
        except OSError:
            return False
        sizes = [*(note.size for note in self._lengths), self._path.stat().st_size]
        return opening == REPORTED_OPENING and sizes == sorted(sizes)

    def _steps(self) -> Iterator[Exchange]:
        ends = {end.log: end for end in self._notes[kinds.StepEnd]}
        for begin in self._notes[kinds.StepBegin]:
            if begin.reply is None:
                continue
            end, path = ends.get(begin.log), self._journal / step_output(begin.reply)
            printed = path.read_bytes() if path.is_file() else b""
            # Bytes that aren't UTF-8 are spelled out, so that two different ones stay different.
            reply: dict[str, Any] = {"content": printed.decode(errors="backslashreplace")}
            if end and end.wall_s is not None:
                reply["wall_s"] = end.wall_s
                if end.exit_status != begin.expect_exit:
                    reply["error"] = f"the step exited {end.exit_status}, not {begin.expect_exit}"
            exchange = _exchange("step", reported.STEP_TARGET + begin.name, begin.t_s, {"step": begin.name}, reply)
            exchange.end_ns = int((end.t_s if end else self._notes.last_s) * 1e9)
            # Ctrl-C stops the step too, and that is no fault of the engine's.
            if "wall_s" not in reply or ("error" in reply and not self._ran_to_its_end()):
                exchange.ended_by = "recorder"
            _add_header(exchange, reported.STEP_HEADER, begin.reply)
            yield exchange

    def _ran_to_its_end(self) -> bool:
        finish = self._notes.last(kinds.RunFinish)
        return bool(finish and finish.state == "complete")

    def _lines(self) -> Iterator[Exchange]:
        position = 0
        with self._path.open("rb") as file:
            for number, text in enumerate(file, start=1):
                position += len(text)
                if not text.strip():
                    continue
                seen_s = self._seen_s(position - len(text) + len(text.rstrip()))
                exchange, problem = _read_line(text.strip(), self._notes.last_s if seen_s is None else seen_s)
                _add_header(exchange, reported.LINE_HEADER, number)
                if seen_s is None:
                    # We can't tell which mark it followed, and the last one might call a warm reply a reference.
                    # A mode that the line itself gave comes first, and so counts.
                    _add_header(exchange, "x-receipt-mode", UNKNOWN_MODE)
                if problem:
                    _add_header(exchange, reported.PROBLEM_HEADER, problem)
                    self._bad_lines.append(f"line {number} of {reported.LINE_TARGET} is bad: {problem}.")
                yield exchange

    def _seen_s(self, position: int) -> float | None:
        """When the recorder first saw the file reach this length, if it did."""
        index = bisect_left(self._lengths, position, key=lambda note: note.size)
        return None if self._overwritten or index == len(self._lengths) else self._lengths[index].t_s


def _read_line(text: bytes, time_s: float) -> tuple[Exchange, str | None]:
    """The line as an exchange, and what is wrong with it, if anything."""
    try:
        line = json.loads(text.decode("utf-8-sig"), object_pairs_hook=_without_repeats)
        problem = reported.problem_with(line)
        if isinstance(line, dict):
            labels = {} if problem else {name: line.pop(name, None) for name in reported.LABELS}
            exchange = _exchange("reported", reported.LINE_TARGET, time_s, line.pop("request", None), line)
            for name, value in labels.items():
                if value is not None:
                    _add_header(exchange, f"x-receipt-{name}", value.replace("_", "-") if name == "role" else value)
            return exchange, problem
    except UnicodeDecodeError:
        problem = "it is not UTF-8"
    except json.JSONDecodeError as error:
        problem = f"it is not JSON at character {error.pos + 1}. Write each object on one line, with a single write"
    except RecursionError:
        problem = "it is nested too deeply"
    except ValueError as error:
        problem = str(error)
    exchange = _exchange("reported", reported.LINE_TARGET, time_s, None, {})
    exchange.request_body = bytearray(TOKENS.split(text, maxsplit=1)[0])
    return exchange, problem


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(fields := dict(pairs)) < len(pairs):
        raise ValueError("it gives one field twice")
    return fields


def _exchange(way: str, target: str, time_s: float, request: Any, reply: dict[str, Any]) -> Exchange:
    time_ns, body = int(time_s * 1e9), json.dumps(reply).encode()
    return Exchange(
        address=ADDRESS,
        way=way,
        connected_ns=None,
        start_ns=time_ns,
        method=REPORTED_METHOD,
        target=target,
        request_headers=[],
        reused=False,
        request_body=bytearray(json.dumps(request).encode()),
        status=200,
        body=body,
        read_ns=[time_ns],
        end_ns=time_ns,
        ended_by="complete",
    )


def _add_header(exchange: Exchange, name: str, value: object) -> None:
    """Headers are kept as the wire has them: UTF-8, with each byte as one character."""
    exchange.request_headers.append((name, str(value).encode(errors="replace").decode("latin-1")))
