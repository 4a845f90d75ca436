"""The built-in probes. Each sizes its prompts first, so that the sizing is not timed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from typing import Any, NamedTuple

from receipt.send.client import CHAT, MESSAGES, Client, Label, Message, at_once
from receipt.send.prompts import CITIES, Build, Sizer, Story, conversation
from receipt.send.target import SendError

ASK_PASSKEY = "What is the passkey?"
SHORT_REPLY = 8
SHORT_PROMPTS, LONG_PROMPTS, REVISITED_SHORT = 6, 2, 2
WEATHER = {"name": "weather", "description": "Get the weather in a city."}
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = {
    CHAT: [{"type": "function", "function": {**WEATHER, "parameters": CITY}}],
    MESSAGES: [{**WEATHER, "input_schema": CITY}],
}


@dataclass
class Plan:
    name: str
    client: Client
    seed: int
    tokens: Sequence[int]
    reply_tokens: int
    cases: int
    sessions: int = 4
    repeats: int = 2
    depths: Sequence[int] = (10, 50, 90)
    thinking: bool = False
    flush: bool = True
    salt: str = "case"
    sizer: Sizer = field(init=False)

    def __post_init__(self) -> None:
        self.sizer = Sizer(self.client)

    def story(self, case: object, tokens: int, build: Build, **fields: Any) -> Story:
        name = f"{self.seed}/{self.name}" + (f"/{tokens}/{case}/{self.thinking}" if self.salt == "case" else "")
        return self.sizer.fit(Story(name), tokens, build, **fields)

    def stories(self, build: Build, **fields: Any) -> list[tuple[int, Story]]:
        return [
            (size, self.story(case, size, build, **fields)) for size, case in product(self.tokens, range(self.cases))
        ]

    def label(self, workload: str) -> Label:
        return Label(workload, self.client.trial(workload))


def _about(story: Story, question: str = "Describe this place.") -> list[Message]:
    return conversation(story.salt, f"{story.text()}\n{question}")


def _go_on(messages: list[Message], answer: str, question: str) -> list[Message]:
    return [*messages, {"role": "assistant", "content": answer}, {"role": "user", "content": question}]


def dialog(plan: Plan) -> None:
    fields: dict[str, Any] = {"chat_template_kwargs": {"enable_thinking": True}} if plan.thinking else {}
    for size, story in plan.stories(_about, **fields):
        label = plan.label(f"{'thinking' if plan.thinking else 'dialog'}-{size}")
        say = partial(plan.client.chat, reply_tokens=plan.reply_tokens, label=label, **fields)
        answer = say(messages=(first := _about(story))).text
        say(messages=first)
        say(messages=_go_on(first, answer, "What would you add to it?"))
        say(messages=_go_on(first, answer, "What would you take away from it?"))


def _session(story: Story, number: int = 0) -> list[Message]:
    planted = f"The passkey is {story.passkey(str(number))}. {ASK_PASSKEY} Then describe the place."
    return conversation(f"{story.salt} {story.text()}", planted)


def _ask_session(plan: Plan, story: Story, label: Label, number: int, **options: Any) -> None:
    label = replace(label, expect=story.passkey(str(number)))
    plan.client.chat(_session(story, number), options.pop("reply_tokens", plan.reply_tokens), label, **options)


def concurrent(plan: Plan) -> None:
    for size, story in plan.stories(_session):
        # Sent again, because on some engines sessions that arrive together all prefill for themselves.
        for wave in range(plan.repeats):
            label = plan.label(f"concurrent-again-{size}" if wave else f"concurrent-{size}")
            tasks = [partial(_ask_session, plan, story, label, number) for number in range(plan.sessions)]
            # A reference must not depend on what it was batched with.
            batches = [[task] for task in tasks] if plan.client.is_reference else [tasks]
            for batch in batches:
                at_once(batch)


def cancel(plan: Plan) -> None:
    def drop_and_resend(story: Story, label: Label) -> None:
        # The reply is long, so that it can't finish before it is dropped.
        _ask_session(plan, story, label, 0, drop=True, reply_tokens=4 * plan.reply_tokens)
        _ask_session(plan, story, label, 0)

    for size, story in plan.stories(_session):
        label = plan.label(f"cancel-{size}")
        others = [partial(_ask_session, plan, story, label, number) for number in range(1, plan.sessions)]
        at_once([partial(drop_and_resend, story, label), *others])


def pressure(plan: Plan) -> None:
    if len(plan.tokens) != 2:
        raise SendError("The probe `pressure` takes two lengths.", "Give --tokens LONG,SHORT, such as 8192,2048.")
    short_size, long_size = sorted(plan.tokens)
    for case in range(plan.cases):
        longs = [plan.story((case, "long", number), long_size, _about) for number in range(LONG_PROMPTS)]
        shorts = [plan.story((case, "short", number), short_size, _about) for number in range(SHORT_PROMPTS)]
        stages = {
            "fill-long": longs,
            "fill-short": shorts,
            "revisit-long": longs,
            "revisit-short": shorts[-REVISITED_SHORT:],
        }
        requests = [(workload, _about(story)) for workload, stories in stages.items() for story in stories]
        trial = plan.client.trial("pressure")
        for workload, messages in requests:
            plan.client.chat(messages, plan.reply_tokens, Label(workload, trial, trace="pressure"))


def turnover(plan: Plan) -> None:
    for _, story in plan.stories(_about):
        for workload in ("turnover-fresh", "turnover-revisit"):
            plan.client.chat(_about(story), plan.reply_tokens, plan.label(workload))


def rewind(plan: Plan) -> None:
    build = partial(_about, question="Write a long story about this place.")
    stages = [("short", SHORT_REPLY), ("long", plan.reply_tokens), ("short", SHORT_REPLY)]
    for size, case in product(plan.tokens, range(plan.cases)):
        for stage, (kind, reply_tokens) in enumerate(stages):
            messages = build(plan.story((case, stage), size, build))
            for workload in (f"rewind-{kind}", f"resend-{kind}"):
                plan.client.chat(messages, reply_tokens, plan.label(workload))


def _haystack(key: str, depth: int, story: Story) -> list[Message]:
    return conversation(story.salt, f"{story.text(f'The passkey is {key}. Remember it.', depth / 100)}\n{ASK_PASSKEY}")


def _make_cold(plan: Plan) -> dict[str, Any]:
    """Flush the cache. Where that can't be done, return the fields that keep one request from it."""
    target = plan.client.target
    if not plan.flush or (target.engine.flush and target.engine.flush.whole and target.flush()):
        return {}
    if switch := target.cold_switch(CHAT):
        return switch
    raise SendError(
        f"This server ({target.engine.name}) has no flush that receipt knows.",
        "Add --no-flush, and run a reference mode.",
    )


def needle(plan: Plan) -> None:
    cases = []
    for size, depth, case in product(plan.tokens, plan.depths, range(plan.cases)):
        key = Story(f"{plan.seed}/{size}/{depth}/{case}").passkey()
        build = partial(_haystack, key, depth)
        cases.append((size, key, build(plan.story((depth, case), size, build))))

    def ask(messages: list[Message], workload: str, key: str, fields: dict[str, Any]) -> str:
        return plan.client.chat(messages, plan.reply_tokens, replace(plan.label(workload), expect=key), **fields).text

    for size, key, messages in cases:
        for _ in range(plan.repeats):
            answer = ask(messages, f"needle-{size}", key, cold := _make_cold(plan))
        follow_up = _go_on(messages, answer, f"Say it once more. {ASK_PASSKEY}")
        # A salt names a cache of its own, so the second turn must carry the first's.
        ask(follow_up, "follow-up-warm", key, cold if plan.client.target.engine.salt_field in cold else {})
        if plan.flush:
            ask(follow_up, "follow-up-cold", key, _make_cold(plan))


def agent(plan: Plan) -> None:
    for number, (_, story) in enumerate(plan.stories(_about)):
        city, key = CITIES[number % len(CITIES)], story.passkey()
        call = _about(story, f"Use the tool to get the weather in {city}.")
        unfinished = [
            *_about(story, f"The passkey is {key}. {ASK_PASSKEY}"),
            {"role": "assistant", "content": "The passkey is"},
        ]
        for path, stream in product((CHAT, MESSAGES), (False, True)):
            route = "openai" if path == CHAT else "anthropic"
            go_on = plan.client.target.engine.continue_request if path == CHAT else {}
            ask = partial(plan.client.chat, path=path, stream=stream)
            # The city is expected in quotes, as in a call's arguments, so that prose about it doesn't count.
            ask(call, plan.reply_tokens, replace(plan.label(f"tools-{route}"), expect=f'"{city}"'), tools=TOOLS[path])
            # The limits differ, so that the streamed request doesn't pair with the whole one. llama.cpp repeats the
            # unfinished message in a whole reply, but not in a stream.
            ask(unfinished, plan.reply_tokens + stream, replace(plan.label(f"continue-{route}"), expect=key), **go_on)


class Probe(NamedTuple):
    run: Callable[[Plan], None]
    tokens: Sequence[int]
    reply_tokens: int
    cases: int
    requests: Callable[[Plan], int]  # for each length and case


CASES_WITH_CONTROLS = {"dialog": 6, "concurrent": 4, "cancel": 4, "rewind": 6}  # enough prompts for the noise test
PROBES = {
    "dialog": Probe(dialog, [256], 24, 3, lambda plan: 4),
    "concurrent": Probe(concurrent, [256], 24, 3, lambda plan: plan.sessions * plan.repeats),
    "pressure": Probe(
        pressure, [8192, 2048], 16, 1, lambda plan: (2 * LONG_PROMPTS + SHORT_PROMPTS + REVISITED_SHORT) // 2
    ),
    "turnover": Probe(turnover, [256], 8, 100, lambda plan: 2),
    "cancel": Probe(cancel, [256], 48, 1, lambda plan: plan.sessions + 1),
    "rewind": Probe(rewind, [300], 400, 1, lambda plan: 6),
    "needle": Probe(needle, [512], 32, 1, lambda plan: len(plan.depths) * (plan.repeats + 1 + plan.flush)),
    "agent": Probe(agent, [128], 64, 2, lambda plan: 8),
}
