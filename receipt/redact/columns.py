"""Reads the tables in a text, where a value's name stands above it and not beside it."""

import re
from collections.abc import Callable, Iterator

from receipt.redact.patterns import fast_pattern

NAME = rb' *"?[A-Za-z][\w .-]*"? *'
HEADER = rb"(?m)^\|?%b(?:[,;\t|]%b)+\|?\r?\n" % (NAME, NAME)


def cells(text: bytes, is_wanted: Callable[[str], bool]) -> Iterator[tuple[str, int, int]]:
    """The name, start and end of each cell in a column whose name is wanted. CSV, TSV and Markdown are read."""
    for header in fast_pattern(HEADER).finditer(text):
        separator = re.findall(rb"[,;\t|]", header[0])[0]
        names = [name.strip(b'" \r\n').decode() for name in header[0].split(separator)]
        line_before = text[text.rfind(b"\n", 0, max(0, header.start() - 1)) + 1 : header.start()]
        if line_before.count(separator) == len(names) - 1:  # a row of words, in a table that began earlier
            continue
        wanted = [column for column, name in enumerate(names) if is_wanted(name)]
        for row in _rows(text, header.end(), separator, len(names)) if wanted else ():
            for column in wanted:
                yield names[column], *row[column]


def _rows(text: bytes, at: int, separator: bytes, width: int) -> Iterator[list[tuple[int, int]]]:
    """Where the cells of each line are, for as long as the lines have this many."""
    cell = re.compile(rb' *(?:"((?:[^"\n]|"")*+)" *|([^%b\r\n]*+))(%b)?' % (separator, re.escape(separator)))
    while at < len(text):
        row = []
        while match := cell.match(text, at):
            group = 2 if match[1] is None else 1
            row.append((match.start(group), match.start(group) + len(match[group].rstrip())))
            at = match.end()
            if not match[3]:
                break
        if len(row) != width:
            return
        yield row
        at = text.find(b"\n", at) + 1 or len(text)
