"""Reads the requests out of a bundle, so that they can be sent again. The bundle may be a stranger's."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path

from receipt.auditors import Generation, Policy, Run, open_case, read_request
from receipt.redact.redactor import REMOVED
from receipt.schemas.errors import ReceiptError
from receipt.send.edits import reply_limit, with_reply_limit
from receipt.send.factory import MODE
from receipt.send.operations import Label, Request
from receipt.send.planner import request_key

# A stranger wrote these paths. They may choose a generation route on the user's server, and nothing else.
SAFE_PATH = re.compile(r"(?:/[A-Za-z0-9_][\w-]*)+/?", re.ASCII)
SAFE_QUERY = re.compile(r"[\w-]+=(?!REDACTED)[\w.-]*", re.ASCII)
SENT_HEADERS = re.compile(r"anthropic-(version|beta)|x-sglext-[\w-]+", re.IGNORECASE)
MOST_ADOPTED = 2000
LONGEST_REPLY = 64


def _plain(text: str | None) -> str:
    """Text that is safe in a header."""
    return " ".join((text or "").split())


def read_requests(
    run: Run, generations: Collection[Generation], base_path: str
) -> Iterator[tuple[Generation, Request]]:
    """Leaves out a request whose path isn't safe, whose body can't be read, or from which a secret was removed."""
    by_id = {generation.id: generation for generation in generations if SAFE_PATH.fullmatch(generation.asked.path)}
    for exchange in run.exchanges(by_id.keys()):
        generation, body = by_id[exchange.id], read_request(exchange).fields
        if body and f"{REMOVED}_SECRET_" not in exchange.request.text():
            label = Label(_plain(generation.labels.workload), 0, expect=_plain(generation.asked.expected), mode=MODE)
            headers = {name: _plain(value) for name, value in exchange.request.headers if SENT_HEADERS.fullmatch(name)}
            yield generation, Request(body, label, generation.asked.path.removeprefix(base_path), headers=headers)


def starting_requests(bundle: Path, base_path: str) -> list[Request]:
    """The bundle's distinct requests, made greedy and short, with nothing in them that keeps the cache away."""
    run = open_case(bundle, Policy()).run
    answered = {g.asked.key: g for g in run.generations if g.complete and not g.labels.is_warm_up}
    found = {}
    for _, request in read_requests(run, list(answered.values())[:MOST_ADOPTED], base_path):
        body = {name: value for name, value in request.body.items() if name not in ("cache_prompt", "id_slot")}
        request = Request(body | {"temperature": 0}, request.label, request.path, headers=request.headers)
        if isinstance(options := body.get("options"), dict):  # Ollama's own API keeps its settings there
            request = request.changed(options=options | {"temperature": 0, "num_predict": LONGEST_REPLY})
        elif (reply_limit(request) or LONGEST_REPLY + 1) > LONGEST_REPLY:
            request = with_reply_limit(request, LONGEST_REPLY)
        found[request_key(request)] = request
    if not found:
        raise ReceiptError(
            f"{bundle} holds no answered request to start from.", "Give --from a bundle of your own traffic."
        )
    return list(found.values())
