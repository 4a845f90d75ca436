"""The patterns of traffic that have set off faults in real caches. Each is played from one root request."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from receipt.qualify.churn import churn
from receipt.qualify.stage import LONG_REPLIES, LONG_REPLY_S, Scene, SceneContext
from receipt.send import edits, read_back
from receipt.send.cold import Cold
from receipt.send.factory import Kind
from receipt.send.operations import Answer, Request
from receipt.send.prompts import conversation
from receipt.send.target import SendError

QUICK_S = 1.0
PREFILL_SHARES = (0.4, 0.1, 0.02, 0.004)  # how far into its prefill a request is dropped
LARGEST_FILLED_CONTEXT, ROOM = 8192, 16  # ROOM tokens are left for the reply
CUT_BACK_TO = ((0.4, 0.6), (0.1, 0.3))  # shares of the text
USERS_OF_A_PROMPT = 4
MOST_PROMPTS_BETWEEN = 5  # enough to take every slot of a small server


def repeat(stage: SceneContext, scene: Scene, root: Request) -> None:
    answer = stage.planner.send_and_hit(root)
    stage.is_scattered |= scene.origin == "new" and scene.kind is Kind.PLAIN and not answer.hit


def both_ways(stage: SceneContext, scene: Scene, root: Request) -> None:
    """The same request streamed and whole."""
    stage.planner.first(root)
    for stream in (True, False):
        stage.planner.send(edits.with_stream(root, stream))


def _spellings(reply: str) -> tuple[str, str]:
    """A reply with a first space and without. Some engines drop that space, though their cache holds it."""
    return f" {reply.lstrip(' ')}", reply.lstrip(" ")


def dialog(stage: SceneContext, scene: Scene, root: Request) -> None:
    """A follow-up, an edit of that follow-up, and the first turn again."""
    answer = stage.planner.first(root).text
    for spelling in _spellings(answer):
        stage.tree.append(turn := edits.followed_up(root, spelling, edits.next_question(root, stage.chance)))
        stage.planner.send(turn)
    stage.planner.send(root)


def branch(stage: SceneContext, scene: Scene, root: Request) -> None:
    """Requests that part from the root in its middle, and then the root, which they must have left intact."""
    if scene.origin != "tree":  # An old root may have been evicted, and is then served from its branches.
        stage.planner.first(root)
    branches = [edits.branched(root, stage.chance) for _ in range(scene.width)]
    stage.tree += branches[:2]
    stage.planner.together(branches)
    stage.planner.send(root)


def early_branch(stage: SceneContext, scene: Scene, root: Request) -> None:
    """Requests that part from the root so early that a window or a saved state has long since moved on."""
    stage.planner.first(root)
    stage.planner.send(edits.branched(root, stage.chance, at=stage.chance.uniform(0.1, 0.4)))
    stage.planner.send(root)


def late_branch(stage: SceneContext, scene: Scene, root: Request) -> None:
    """A user comes back with an edit after others have filled the other slots, and again after they took them all.

    Greetings take every slot first, so that the user's state is saved with more room than it will be restored in.
    """
    greetings = [conversation(word, "Hello.") for word in stage.chance.sample(read_back.WORDS, _slots(stage))]
    stage.planner.together([stage.new(scene).changed(messages=turns) for turns in greetings], compared=False)
    stage.planner.first(root)
    for between in (_slots(stage) - 1, _slots(stage)):
        for _ in range(between):
            other = stage.new(replace(scene, kind=Kind.PLAIN, tokens=scene.tokens // 3))
            stage.planner.together([edits.with_reply_limit(other, 1)], compared=False)
        stage.planner.send(edits.branched(root, stage.chance))


def _slots(stage: SceneContext) -> int:
    return min(stage.features.stated.slots or 1, MOST_PROMPTS_BETWEEN)


def removed_middle(stage: SceneContext, scene: Scene, root: Request) -> None:
    """The root with a stretch taken out, as when a client drops old turns, and then whole again."""
    stage.planner.first(root)
    stage.planner.send(edits.shortened(root, stage.chance))
    stage.planner.send(root)


def regrow(stage: SceneContext, scene: Scene, root: Request) -> None:
    """An edit, growth far past it, and another edit, which must not bring back what was saved before the first.

    The last prompt ends where it parts from the cached one, so that its reply depends most on what was restored.
    """
    text = (grown := edits.as_completion(root)).body["prompt"]
    other = edits.as_completion(stage.new(scene)).body["prompt"]
    length = stage.chance.uniform(0.2, 0.4)
    edited_at = length * stage.chance.uniform(0.15, 0.4)
    stage.planner.first(grown.changed(prompt=f"{_opening(text, edited_at)} {_opening(other, length - edited_at)}"))
    stage.planner.send(grown)
    ending = " ".join(stage.chance.sample(read_back.WORDS, 2))
    stage.planner.send(grown.changed(prompt=f"{_opening(text, length * stage.chance.uniform(0.6, 1))} {ending}"))


def cut_back(stage: SceneContext, scene: Scene, root: Request) -> None:
    """A long text is taken back further and further. What an engine restores depends on how far back it must go."""
    text = (whole := edits.as_completion(root)).body["prompt"]
    stage.planner.first(whole)
    for least, most in CUT_BACK_TO:
        ending = " ".join(stage.chance.sample(read_back.WORDS, 2))
        stage.planner.send(whole.changed(prompt=f"{_opening(text, stage.chance.uniform(least, most))} {ending}"))


def _opening(text: str, share: float) -> str:
    return text[: int(len(text) * share)].rpartition(" ")[0]


def own_reply(stage: SceneContext, scene: Scene, root: Request) -> None:
    """A prompt followed by just its own reply, which may leave nothing to compute, and one with a word more."""
    for ending in ("", f" {stage.chance.choice(read_back.WORDS)}"):
        bare = edits.as_completion(root)
        for spelling in _spellings(stage.planner.first(bare).text):
            stage.planner.send(bare.changed(prompt=bare.body["prompt"] + spelling + ending))
        root = stage.new(scene)


def conversations(stage: SceneContext, scene: Scene, root: Request) -> None:
    """Conversations of different lengths go on at once, and a new one joins them at each turn."""
    turns = [root, *(stage.shorter(scene) for _ in range(scene.width - 2))]
    answers = [stage.planner.first(turn) for turn in turns]
    for _ in range(2):
        for number, (turn, answer) in enumerate(zip(turns, answers, strict=False)):
            spelling = _spellings(answer.text)[number % 2]
            turns[number] = edits.followed_up(turn, spelling, edits.next_question(turn, stage.chance))
        answers = stage.planner.together([*turns, stage.shorter(scene)])


def latecomers(stage: SceneContext, scene: Scene, root: Request) -> None:
    """Short prompts join the batch while a long one is only partly computed: first as new ones, and then cached."""
    short = [stage.new(replace(scene, tokens=stage.features.shortest)) for _ in range(2)]
    if stage.features.cold is Cold.FIRST_SIGHT:  # a reference must not have been sent beside others
        for request in short:
            stage.planner.first(request)
    for load in (root, stage.new(replace(scene, tokens=scene.tokens // 2))):
        stage.planner.during(edits.with_reply_limit(load, 1), short)


def rewind(stage: SceneContext, scene: Scene, root: Request) -> None:
    """A request sent again after a long reply, which the engine must take back."""
    is_quick = stage.budget.decode_s(LONG_REPLIES[-1]) < LONG_REPLY_S
    tokens = stage.chance.choice(LONG_REPLIES) if is_quick else LONG_REPLIES[0]
    stage.planner.first(root)
    stage.planner.send(edits.with_reply_limit(root, min(tokens, stage.room_after(root))))
    stage.planner.send(root)


def tiny_reply(stage: SceneContext, scene: Scene, root: Request) -> None:
    """A request that ends in its first step fills the cache. Its repeat finds all of its prompt there, and no more."""
    one = edits.with_reply_limit(root, 1)
    stage.planner.first(one)
    for request in (one, root, one):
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


def _twins(stage: SceneContext, scene: Scene, between: int) -> None:
    story = stage.factory.story(scene.tokens)
    one, twin = (stage.factory.request(story, scene.kind, scene.stream, twin) for twin in (False, True))
    if stage.features.cold is Cold.FIRST_SIGHT:  # only the first of the two can be compared
        one, twin = twin, one
    stage.planner.first(twin)
    for _ in range(between):
        other = one.changed(messages=stage.new(scene).body["messages"])
        stage.planner.together([edits.with_reply_limit(other, 1)], compared=False)
    for request in (one, one, twin):
        stage.planner.send(request)
    stage.tree.append(one)


def twins(stage: SceneContext, scene: Scene, root: Request) -> None:
    """Two requests that differ in one thing only, which the cache must tell apart."""
    _twins(stage, scene, between=0)


def late_twins(stage: SceneContext, scene: Scene, root: Request) -> None:
    """The second twin comes after the first has left its slot, and may have moved to another tier of the cache."""
    _twins(stage, scene, between=_slots(stage))


def left_out(stage: SceneContext, scene: Scene, root: Request) -> None:
    """A request that makes no choice, after one that did. Engines take another path when a field is missing."""
    story = stage.factory.story(scene.tokens)
    plain = stage.factory.request(story, stream=scene.stream)
    stage.planner.first(plain)
    for twin in (False, True):  # One of the two may choose what the server would by default.
        stage.planner.first(stage.factory.request(story, scene.kind, scene.stream, twin))
        stage.planner.send(plain)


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
    """Many prompts at once, and then again. Their lengths differ, so that some begin while others are under way."""
    requests = [root, *(stage.shorter(scene) for _ in range(scene.width - 1))]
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


def cancel_extend(stage: SceneContext, scene: Scene, root: Request) -> None:
    """The client leaves in mid-reply, and goes on from the part that it got."""
    dropped = replace(edits.with_stream(stage.with_long_reply(root), True), drop=True)
    begun = stage.planner.send(dropped).text
    stage.planner.send(edits.followed_up(root, begun, edits.next_question(root, stage.chance)))
    stage.planner.send(root)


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


class Pattern(NamedTuple):
    play: Callable[[SceneContext, Scene, Request], None]
    prefills: int  # about how many cold prompts it costs, references included
    prefills_for_each: int = 0  # and how many more for each request in flight; 0 if it sends one at a time
    grows: bool = False  # it edits the root's messages
    own_prompts: bool = False  # it writes its prompts itself, and makes no use of the root
    new_root: bool = False  # its root must not be cached yet
    plain: bool = False  # it makes no use of the special kinds of request
    bare: bool = False  # it sends texts to complete, not chats
    streams: bool = False
    drops: bool = False  # it hangs up on a request, which may run on beside the next; it needs no other stream
    flushes: bool = False
    repeats: bool = False  # it takes a repeat that misses for a fault
    unreferenced: bool = False  # it sends hits that have no reference unless the server can be made cold


PATTERNS = {
    "repeat": Pattern(repeat, 2),
    "both-ways": Pattern(both_ways, 2, streams=True),
    "dialog": Pattern(dialog, 5, grows=True, unreferenced=True),
    "branch": Pattern(branch, 3, 2, grows=True, unreferenced=True),
    "early-branch": Pattern(early_branch, 4, grows=True, unreferenced=True),
    "late-branch": Pattern(late_branch, 6, grows=True, unreferenced=True),
    "removed-middle": Pattern(removed_middle, 4, grows=True, unreferenced=True),
    "regrow": Pattern(regrow, 3, plain=True, bare=True, unreferenced=True),
    "cut-back": Pattern(cut_back, 2, plain=True, bare=True, unreferenced=True),
    "own-reply": Pattern(own_reply, 6, plain=True, bare=True, unreferenced=True),
    "conversations": Pattern(conversations, 2, 4, plain=True, unreferenced=True),
    "latecomers": Pattern(latecomers, 2, plain=True, unreferenced=True),
    "rewind": Pattern(rewind, 4, unreferenced=True),
    "tiny-reply": Pattern(tiny_reply, 3, unreferenced=True),
    "edge": Pattern(edge, 5, plain=True, own_prompts=True, unreferenced=True),
    "context-end": Pattern(context_end, 1, plain=True, own_prompts=True, unreferenced=True),
    "twins": Pattern(twins, 5, own_prompts=True, unreferenced=True),
    "late-twins": Pattern(late_twins, 8, own_prompts=True, unreferenced=True),
    "left-out": Pattern(left_out, 5, own_prompts=True, unreferenced=True),
    "crowd": Pattern(crowd, 1, 2, grows=True, unreferenced=True),
    "flood": Pattern(flood, 0, 2),
    "cancel-decode": Pattern(cancel_decode, 1, 2, streams=True, drops=True),
    "cancel-extend": Pattern(cancel_extend, 3, plain=True, streams=True, drops=True, unreferenced=True),
    "cancel-prefill": Pattern(cancel_prefill, 1, 4, new_root=True, drops=True, unreferenced=True),
    "flush-while-busy": Pattern(flush_while_busy, 6, streams=True, flushes=True),
    "churn": Pattern(churn, 20, plain=True, repeats=True, unreferenced=True),
}
