"""Writes read-backs: requests whose reply copies a part of their own prompt.

An ordinary reply hardly depends on any one cached token. A reply that copies must read each token in turn, so one
stale token moves it by several nats. The prompt is a list of titled lines of random words, and the question names the
line to start from, which lets a scene put the copied span across the edge that it tests. One worked example comes
before the question, because small models don't copy without it.
"""

import random
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from receipt.send.client import Client
from receipt.send.operations import Answer, Label, Message, Request

# Common nouns, so that nearly every tokenizer spends one token on each.
WORDS = """
    river house garden road boat tree door window table horse bird stone field bridge tower market school train hill
    lake wall book light ship farm dog cat box bell chair cloud forest island king queen doctor teacher child apple
    bread butter cheese coffee sugar salt milk rice corn lemon orange potato onion pepper honey soup cake egg fish
    lion tiger wolf bear sheep mouse snake rabbit monkey eagle whale spider duck goat pig cow iron gold silver
    copper glass paper cotton silk wool leather wood sand clay coal oil ice snow rain wind storm fire smoke moon
    star planet ocean desert valley mountain beach cave village city castle church temple hotel library museum
    hospital prison kitchen office factory station airport engine wheel hammer knife spoon bottle basket mirror
    clock lamp pencil camera radio piano guitar drum flag coin ring crown sword rope chain key ladder blanket shirt
    coat hat shoe pocket button finger shoulder tooth heart brain bone nose ear farmer soldier pilot nurse judge
    artist poet driver uncle sister winter summer morning night music letter story picture map ticket game dream
    voice shadow circle square corner flower grass leaf root seed branch truck rocket
""".split()  # noqa: SIM905
LINE_WORDS = 7  # after the title
LINE_TOKENS = 10  # about: the words, the title, its colon and the line's end
EXAMPLE_LINES, EXAMPLE_WORDS = 3, 2  # A small model copies about as many lines as the example has, however long.
FRAME_TOKENS = 66  # about what the example, the question and a chat template add to the list
COPY_TOKENS = 32  # the reply's limit, which is about three lines
LONGEST_THOUGHT = 512  # tokens
WITHOUT_THINKING = {"chat_template_kwargs": {"enable_thinking": False}}
ASK = "Copy from "
TITLED_LINE = re.compile(r"^([A-Z][a-z]+(?: [A-Z][a-z]+)*:) ", re.MULTILINE)


class Style(NamedTuple):
    """What a request needs for this model to get as far as copying."""

    reply_tokens: int
    fields: dict[str, Any]


def messages(name: str, tokens: int, opening: str, at: float | None = None, fact: str = "") -> list[Message]:
    """A read-back whose list has about `tokens` tokens. A longer list of the same name begins like a shorter one.

    `opening` is the first line. The copied span crosses the point `at` of the list, from 0 to 1, or else a random
    point. `fact` is a sentence to plant in the middle of the list.
    """
    titles, words = _titles(name), _words(name)
    example = [_line(next(titles), words, EXAMPLE_WORDS) for _ in range(EXAMPLE_LINES)]
    whole_lines, spare_words = divmod(max(tokens, LINE_TOKENS), LINE_TOKENS)
    lines = [_line(next(titles), words, LINE_WORDS) for _ in range(whole_lines - 1)]
    lines.append(_line(next(titles), words, LINE_WORDS + spare_words))
    if fact:
        lines.insert(len(lines) // 2, fact)
    text = "\n".join([opening, *lines, *example])
    return [
        {"role": "system", "content": text},
        {"role": "user", "content": ASK + example[0].split()[0]},
        {"role": "assistant", "content": "\n".join(example)},
        {"role": "user", "content": _question(text, random.Random(f"{name}/at").random() if at is None else at)},
    ]


def is_read_back(request: Request) -> bool:
    """Whether the request holds a list that `messages` wrote, edited or not."""
    if len(TITLED_LINE.findall(_list_of(request))) <= EXAMPLE_LINES:
        return False
    return any(ASK in str(turn) for turn in request.body["messages"][1:2])


def question(request: Request, at: float) -> str:
    """The question that reads across the point `at` of a read-back's list. It may follow any number of turns."""
    return _question(_list_of(request), at)


def aimed(request: Request, at: float) -> Request:
    """The request with its last question replaced by one that reads across `at`. Other requests stay as they are."""
    if not is_read_back(request) or not str(request.body["messages"][-1].get("content")).startswith(ASK):
        return request
    last = {"role": "user", "content": question(request, at)}
    return request.changed(messages=[*request.body["messages"][:-1], last])


def as_text(turns: list[Message]) -> str:
    """A chat as a bare prompt. If it asks for a copy, it ends in the first title, from which any model goes on."""
    texts = [str(message.get("content")) for message in turns]
    if texts[-1].startswith(ASK):
        texts.append(texts[-1].removeprefix(ASK))
    return "\n".join(texts)


def find_style(client: Client, label: Label) -> Style:
    """A model that thinks first is asked not to. If it still does, its replies get room for the thought."""

    def trial(name: str, style: Style) -> Answer:
        turns = messages(f"style/{name}", 3 * LINE_TOKENS, f"Notes {name}.")
        return client.chat(turns, style.reply_tokens, label, stream=False, **style.fields)

    plain, silent = Style(COPY_TOKENS, {}), Style(COPY_TOKENS, WITHOUT_THINKING)
    if not _thinks(trial("plain", plain._replace(reply_tokens=4))):
        return plain
    answer = trial("silent", silent._replace(reply_tokens=4))
    if answer.complete and not _thinks(answer):
        return silent
    answer = trial("patient", Style(LONGEST_THOUGHT, {}))
    return Style(min(LONGEST_THOUGHT, (answer.reply.completion_tokens or 0) + COPY_TOKENS), {})


def _thinks(answer: Answer) -> bool:
    in_own_field = any("".join(choice.reasoning).strip() for choice in answer.reply.ordered())
    return in_own_field or answer.text.lstrip().startswith("<think>")


def _question(text: str, at: float) -> str:
    """It starts one line before the point, so that the reply reads on both sides of it."""
    titles = TITLED_LINE.findall(text)[:-EXAMPLE_LINES]
    line = min(int(at * len(titles)), len(titles) - 1)
    return ASK + str(titles[max(0, line - 1)])


def _list_of(request: Request) -> str:
    turns = request.body.get("messages")
    first = turns[0].get("content") if isinstance(turns, list) and turns and isinstance(turns[0], dict) else None
    return first if isinstance(first, str) else ""


def _line(title: str, words: Iterator[str], count: int) -> str:
    return f"{title}: {' '.join(islice(words, count))}"


def _titles(name: str) -> Iterator[str]:
    """No two are alike. Once every word has been a title, they have two words."""
    deck = [word.title() for word in random.Random(f"{name}/titles").sample(WORDS, len(WORDS))]
    yield from deck
    while True:
        for first in deck:
            for second in deck:
                yield f"{second} {first}"


def _words(name: str) -> Iterator[str]:
    """A word comes again only after all the others, so that what follows it is seldom in doubt."""
    chance = random.Random(f"{name}/words")
    while True:
        yield from chance.sample(WORDS, len(WORDS))
