"""Puts reported lines into a draft, through the same code that seals them."""

import io
import json
import tempfile
from pathlib import Path

from receipt.journal import notes as kinds
from receipt.journal.folder import NOTES, REPORTED, REPORTED_OPENING
from receipt.redact.redactor import Redactor
from receipt.seal.exchanges import Exchanges
from receipt.seal.notes import Notes
from receipt.seal.reported import Reported
from tests.drafts import ANSWER, PROMPT, Draft

OFF = {"mode": "off", "role": "reference", "cached_tokens": 0}
ON = {"mode": "on", "cached_tokens": 99}


def line(**fields):
    return {"request": {"prompt": PROMPT}, "content": ANSWER, "prompt_tokens": 100, **fields}


def entry(token, logprob, **rivals):
    top = [{"token": text, "logprob": value} for text, value in {token: logprob, **rivals}.items()]
    return {"token": token, "logprob": logprob, "top_logprobs": top}


SCORED = line(
    content="ab", token_ids=[1, 2], logprobs=[entry("a", -0.1, x=-3.0), entry("b", -0.5, y=-1.0)], ttft_s=0.5, wall_s=1
)


def as_lines(*lines):
    return b"".join((each if isinstance(each, bytes) else json.dumps(each).encode()) + b"\n" for each in lines)


def sealed_lines(data, journal, seen_s=0.0):
    """The exchanges that sealing makes of these lines. `journal` is a folder to work in."""
    with io.BytesIO() as spool:
        (journal / REPORTED).write_bytes(REPORTED_OPENING + data)
        seen = kinds.ReportedLength(len(REPORTED_OPENING + data)).to_json() | {"t_s": seen_s}
        (journal / NOTES).write_bytes(as_lines(kinds.RunStart(["suite"], "").to_json(), seen))
        redactor = Redactor()
        return list(Exchanges(Reported(journal, Notes(journal)), set(), redactor, spool).records(None))


def with_lines(draft, data):
    with tempfile.TemporaryDirectory() as folder:
        for record in sealed_lines(data, Path(folder), draft.tick()):
            draft.exchanges.append(record | {"id": len(draft.exchanges) + 1})
    return draft


def reporting(*lines):
    """A draft of a run with no server, whose suite wrote these lines."""
    draft = Draft()
    draft.servers, draft.events, draft.pins = [], [], []
    draft.predicate["format"] = 2
    return with_lines(draft, as_lines(*lines))
