"""The patterns of traffic that have set off faults in real caches. Each is played from one root request."""

import random
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

from receipt.send import edits
from receipt.send.budget import TimeBudget
from receipt.send.factory import REPLY_TOKENS, Kind, PromptFactory
from receipt.send.features import Cold, ServerFeatures
from receipt.send.operations import Answer, Request
from receipt.send.planner import Planner
from receipt.send.target import SendError

LONG_REPLIES = (64, 300)
LONG_REPLY_S, QUICK_S = 3.0, 1.0
PREFILL_SHARES = (0.4, 0.1, 0.02, 0.004)  # how far into its prefill a request is dropped
FIRST_CHURN, FILLER_TOKENS, FILLERS_AT_ONCE = 40, 4, 4
LARGEST_FILLED_CONTEXT, ROOM = 8192, 16  # ROOM tokens are left for the reply
USERS_OF_A_PROMPT = 4
LONG_PROMPT = 4352  # above 4,096 tokens, from where some engines protect a prompt against shorter ones


@dataclass(frozen=True)
class Scene:
    pattern: str
    kind: Kind = Kind.PLAIN
    tokens: int = 0  # the prompts' length; 0 is the shortest that the server caches
    width: int = 1  # requests in flight
    stream: bool = True
    origin: str = "new"  # where the root comes from: "new", "tree" or "recorded"


class SceneContext:
    """What every pattern works with."""

    def __init__(
        self,
        planner: Planner,
        factory: PromptFactory,
        budget: TimeBudget,
        features: ServerFeatures,
        chance: random.Random,
    ) -> None:
        self.planner, self.factory, self.budget, self.features, self.chance = planner, factory, budget, features, chance
        self.tree: list[Request] = []  # requests that later scenes may revisit or grow from
        self.churn_size = FIRST_CHURN
        self.capacity: tuple[int, int | None] | None = None  # tokens of traffic that a prompt survived, and didn't

    def new(self, scene: Scene) -> Request:
        return self.factory.request(self.factory.story(scene.tokens), scene.kind, scene.stream)

    def room_after(self, request: Request) -> int:
        return max(REPLY_TOKENS, int(0.9 * self.planner.context) - self.factory.tokens_in(request))

    def with_long_reply(self, request: Request) -> Request:
        """Long enough to still be running when something else happens, but cheap on a slow server."""
        affordable = LONG_REPLY_S / max(self.budget.decode_s(1), 1e-6)
        tokens = min(max(2 * REPLY_TOKENS, int(affordable)), LONG_REPLIES[-1], self.room_after(request))
        return edits.with_reply_limit(request, tokens)


def repeat(stage: SceneContext, scene: Scene, root: Request) -> None:
    stage.planner.first(root)
    stage.planner.send(root)


def both_ways(stage: SceneContext, scene: Scene, root: Request) -> None:
    """The same request streamed and whole."""
    stage.planner.first(root)
    for stream in (True, False):
        stage.planner.send(edits.with_stream(root, stream))


def dialog(stage: SceneContext, scene: Scene, root: Request) -> None:
    """A follow-up, an edit of that follow-up, and the first turn again."""
    answer = stage.planner.first(root).text
    for question in stage.chance.sample(edits.QUESTIONS, 2):
        stage.tree.append(turn := edits.followed_up(root, answer, question))
        stage.planner.send(turn)
    stage.planner.send(root)


def branch(stage: SceneContext, scene: Scene, root: Request) -> None:
    """Requests that part from the root in its middle, and then the root, which they must have left intact."""
    if scene.origin != "tree":  # An old root may have been evicted, and is then served from its branches.
        stage.planner.first(root)
        stage.planner.send(edits.shortened(root, stage.chance))
    branches = [edits.branched(root, stage.chance) for _ in range(scene.width)]
    stage.tree += branches[:2]
    stage.planner.together(branches)
    stage.planner.send(root)


def rewind(stage: SceneContext, scene: Scene, root: Request) -> None:
    """A request sent again after a long reply, which the engine must take back."""
    is_quick = stage.budget.decode_s(LONG_REPLIES[-1]) < LONG_REPLY_S
    tokens = stage.chance.choice(LONG_REPLIES) if is_quick else LONG_REPLIES[0]
    stage.planner.first(root)
    stage.planner.send(edits.with_reply_limit(root, min(tokens, stage.room_after(root))))
    stage.planner.send(root)


def tiny_reply(stage: SceneContext, scene: Scene, root: Request) -> None:
    """A request that ends in its first step fills the cache, and longer ones then read it."""
    one = edits.with_reply_limit(root, 1)
    stage.planner.first(one)
    for request in (root, one):
        stage.planner.send(request)


def edge(stage: SceneContext, scene: Scene, root: Request) -> None:
    """Prompts of exactly the scene's length, and of one token less and one more."""
    with suppress(SendError):  # no prompt has exactly that length
        story = stage.factory.exact_story(scene.tokens)
        stage.planner.first(stage.factory.resized(story, 0))
        for words in (0, 1, -1):
            stage.planner.send(stage.factory.resized(story, words))


def context_end(stage: SceneContext, scene: Scene, root: Request) -> None:
    """A reply that runs past the end of the context, where some engines shift the cache to make room."""
    context = stage.features.stated.context or 0
    if (
        not 0 < context <= LARGEST_FILLED_CONTEXT
        or 6 * stage.budget.cost_s(context, 2 * ROOM) > stage.budget.left_s / 3
    ):
        return
    with suppress(SendError):
        request = stage.factory.request(stage.factory.exact_story(context - ROOM))
        stage.planner.first(request)
        stage.planner.send(edits.with_reply_limit(request, 2 * ROOM))
        stage.planner.send(request)


def twins(stage: SceneContext, scene: Scene, root: Request) -> None:
    """Two requests that differ in one thing only, which the cache must tell apart."""
    story = stage.factory.story(scene.tokens)
    one, twin = (stage.factory.request(story, scene.kind, scene.stream, twin) for twin in (False, True))
    if stage.features.cold is Cold.FIRST_SIGHT:  # only the first of the two can be compared
        one, twin = twin, one
    stage.planner.first(twin)
    for request in (one, one, twin):
        stage.planner.send(request)
    stage.tree.append(one)


def crowd(stage: SceneContext, scene: Scene, root: Request) -> None:
    """Many users on a few system prompts at once, each with a passkey that no other may see."""
    # Replies to one prompt are noisy alike, so a crowd on a single one could pass for a fault of the whole workload.
    roots = [root, *(stage.new(scene) for _ in range((scene.width - 1) // USERS_OF_A_PROMPT))]
    for request in roots:
        stage.planner.first(request)
    sessions = [edits.as_session(roots[number % len(roots)], stage.chance) for number in range(scene.width)]
    for _ in range(2):
        stage.planner.together(sessions)


def flood(stage: SceneContext, scene: Scene, root: Request) -> None:
    """Many different prompts at once, and then again."""
    requests = [root, *(stage.new(scene) for _ in range(scene.width - 1))]
    if stage.features.cold is Cold.FIRST_SIGHT:  # a reference must not have been sent beside others
        for request in requests:
            stage.planner.first(request)
    else:
        stage.planner.together(requests)
    stage.planner.together(requests[::-1])


def _drop_then_resend(stage: SceneContext, scene: Scene, dropped: Request, root: Request) -> Answer:
    """Returns what the dropped request got."""
    others = [stage.new(replace(scene, tokens=stage.features.shortest)) for _ in range(scene.width - 1)]
    answers = stage.planner.together([dropped, *others])
    stage.planner.send(root)
    stage.planner.together([root, *others])
    return answers[0]


def cancel_decode(stage: SceneContext, scene: Scene, root: Request) -> None:
    stage.planner.first(root)
    _drop_then_resend(stage, scene, replace(edits.with_stream(stage.with_long_reply(root), True), drop=True), root)


def cancel_prefill(stage: SceneContext, scene: Scene, root: Request) -> None:
    """The length of a prefill can only be guessed, so each try hangs up sooner, until enough came before any output."""
    wanted = 2 if stage.planner.cost_s(root) < QUICK_S else 1
    for share in PREFILL_SHARES:
        after_s = share * stage.budget.prefill_s(stage.factory.tokens_in(root))
        answer = _drop_then_resend(stage, scene, replace(stage.with_long_reply(root), drop_after_s=after_s), root)
        wanted -= answer.dropped and not answer.reply.has_output()
        if not wanted:
            return
        root = stage.new(scene)


def flush_while_busy(stage: SceneContext, scene: Scene, root: Request) -> None:
    running = edits.with_stream(stage.with_long_reply(root), True)
    stage.planner.first(running)
    stage.planner.send(running, on_output=stage.planner.flush)
    # The running request may rightly have put its prompt back, so only a second flush promises a cold start.
    stage.planner.flush()
    stage.planner.send(root)
    stage.planner.send(root)


def churn(stage: SceneContext, scene: Scene, root: Request) -> None:
    """Plant facts, push other prompts through the cache until it must evict, and come back to the facts."""
    planner, share_s = stage.planner, stage.budget.left_s / 4
    planted = [("revisit-late", root), ("revisit-late", stage.new(replace(scene, kind=Kind.FACT)))]
    if 0.9 * planner.context > LONG_PROMPT and 4 * stage.budget.prefill_s(LONG_PROMPT) < share_s:
        planted.append(("revisit-long", stage.new(replace(scene, kind=Kind.FACT, tokens=LONG_PROMPT))))
    # These two come back after a relative has, so that they are served partly from the cache even if evicted.
    sibling, parent = stage.new(scene), stage.new(scene)
    turn = edits.followed_up(parent, "", edits.QUESTIONS[0])
    related = [(edits.branched(sibling, stage.chance), sibling), (parent, turn)]
    for _, request in (*planted, *related):
        planner.first(request)
    size = min(stage.churn_size, int(share_s / stage.budget.cost_s(scene.tokens, FILLER_TOKENS)))
    fillers = [edits.with_reply_limit(stage.new(scene), FILLER_TOKENS) for _ in range(size)]
    for at in range(0, size, FILLERS_AT_ONCE):
        planner.together(fillers[at : at + FILLERS_AT_ONCE], compared=False)
    _measure_capacity(stage, scene, fillers)
    for workload, request in planted:
        planner.workload = workload
        planner.send(request)
    planner.workload = "revisit-related"
    for relative, request in related:
        planner.together([relative], compared=False)
        planner.send(request)
    if stage.features.has_counts:
        _readmit(stage, max(stage.factory.tokens_in(request) for request in [*stage.tree, *fillers, planted[-1][1]]))


def _measure_capacity(stage: SceneContext, scene: Scene, fillers: list[Request]) -> None:
    """Revisit the fillers from the newest back, twice as far each time, until one is no longer cached."""
    survived, age = 0, FILLERS_AT_ONCE
    while age <= len(fillers) and stage.features.has_counts:
        answer = stage.planner.send(fillers[-age])
        if not answer.hit:
            stage.capacity = survived, age * scene.tokens
            return
        survived = age * scene.tokens
        age = len(fillers) if age < len(fillers) < 2 * age else 2 * age
    stage.churn_size *= 2
    if survived and not (stage.capacity and (stage.capacity[1] or stage.capacity[0] > survived)):
        stage.capacity = survived, None


def _readmit(stage: SceneContext, longest: int) -> None:
    """Send new prompts twice until one hits. The last try is the longest, in case long prompts have the room."""
    planner = stage.planner
    for tokens in (stage.features.shortest, stage.features.shortest, max(longest, stage.features.shortest)):
        planner.workload = "readmit"
        planner.first(request := stage.new(Scene("readmit", tokens=tokens)))
        for _ in range(2):
            answer = planner.send(request)
            if answer.hit or answer.cached_tokens is None:
                return
    planner.workload = "readmit-last"
    planner.send(request)


class Pattern(NamedTuple):
    play: Callable[[SceneContext, Scene, Request], None]
    prefills: int  # about how many cold prompts it costs, references included
    prefills_for_each: int = 0  # and how many more for each request in flight; 0 if it sends one at a time
    grows: bool = False  # it edits the root's messages
    own_prompts: bool = False  # it writes its prompts itself, and makes no use of the root
    new_root: bool = False  # its root must not be cached yet
    plain: bool = False  # it makes no use of the special kinds of request
    streams: bool = False
    flushes: bool = False
    unreferenced: bool = False  # it sends hits that have no reference unless the server can be made cold


PATTERNS = {
    "repeat": Pattern(repeat, 2),
    "both-ways": Pattern(both_ways, 2, streams=True),
    "dialog": Pattern(dialog, 5, grows=True, unreferenced=True),
    "branch": Pattern(branch, 3, 2, grows=True, unreferenced=True),
    "rewind": Pattern(rewind, 4, unreferenced=True),
    "tiny-reply": Pattern(tiny_reply, 3, unreferenced=True),
    "edge": Pattern(edge, 5, plain=True, own_prompts=True, unreferenced=True),
    "context-end": Pattern(context_end, 1, plain=True, own_prompts=True, unreferenced=True),
    "twins": Pattern(twins, 5, own_prompts=True, unreferenced=True),
    "crowd": Pattern(crowd, 1, 2, grows=True, unreferenced=True),
    "flood": Pattern(flood, 0, 3),
    "cancel-decode": Pattern(cancel_decode, 1, 2, streams=True),
    "cancel-prefill": Pattern(cancel_prefill, 1, 4, new_root=True, unreferenced=True),
    "flush-while-busy": Pattern(flush_while_busy, 6, streams=True, flushes=True),
    "churn": Pattern(churn, 20, plain=True, unreferenced=True),
}
