"""Reads the requests and replies of every API into one shape. Each API is one file that defines a `DIALECT`."""

import math
from importlib import import_module

from receipt.auditors.bundle.exchanges import Exchange
from receipt.auditors.dialects import reported
from receipt.auditors.dialects.completions import set_echo_apart
from receipt.auditors.dialects.decoding import decode_reply
from receipt.auditors.dialects.dialect import Dialect
from receipt.auditors.dialects.reply import Reply
from receipt.auditors.dialects.request import Request, decode_request
from receipt.schemas import GENERATION_ROUTES, REPORTED_METHOD, dialect_of
from receipt.schemas.compression import UnreadableEncoding

DIALECTS: dict[str, Dialect] = {n: import_module(f"{__name__}.{n}").DIALECT for n in GENERATION_ROUTES.values()}
DIALECTS["reported"] = reported.DIALECT


def read_request(exchange: Exchange) -> Request:
    """The request of an exchange on a generation route."""
    if exchange.method == REPORTED_METHOD:
        return reported.read_request(exchange)
    return decode_request(DIALECTS[dialect_of(exchange.method, exchange.target) or ""], exchange)


def read_reply(dialect: str, body: bytes) -> Reply:
    """A reply's body, read as the named API."""
    return decode_reply(DIALECTS[dialect], body)


def read_exchange(exchange: Exchange, full_tokens: float = math.inf) -> tuple[Request, Reply]:
    """The request and the reply of an exchange on a generation route."""
    request = read_request(exchange)
    if exchange.method == REPORTED_METHOD:
        return request, reported.read_reply(exchange)
    if exchange.status != 200:
        return request, Reply()
    try:
        body, read_ends = exchange.plain_response()
    except UnreadableEncoding as error:
        return request, Reply(unreadable=str(error))
    echoes = request.fields.get("echo") is True  # Then it isn't known yet which tokens are the reply's first.
    reply = decode_reply(request.dialect, body, math.inf if echoes else full_tokens)
    if echoes:
        set_echo_apart(reply, request.prompts)
    if reply.first_output_end is not None:
        reply.ttft_s = exchange.seconds_until(reply.first_output_end, read_ends)
    if request.unreported_limit and reply.completion_tokens == request.unreported_limit:
        for choice in reply.choices.values():
            choice.finish = "length" if choice.finish == "stop" else choice.finish
    return request, reply
