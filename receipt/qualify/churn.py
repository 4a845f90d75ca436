"""The scene that fills the cache until it must evict, and measures how much it holds."""

from dataclasses import replace

from receipt.qualify.stage import Scene, SceneContext
from receipt.send import edits
from receipt.send.factory import Kind
from receipt.send.operations import Request

FILLER_TOKENS, FILLERS_AT_ONCE = 4, 4
LONG_PROMPT = 4352  # above 4,096 tokens, from where some engines protect a prompt against shorter ones
CONFIRMATIONS = 6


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
    # The slots of some engines share one context, and a filler that doesn't fit fills nothing.
    at_once = max(1, min(FILLERS_AT_ONCE, int(0.85 * planner.context) // (scene.tokens + FILLER_TOKENS)))
    for at in range(0, size, at_once):
        planner.together(fillers[at : at + at_once], compared=False)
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
    while age <= len(fillers) and stage.features.has_counts and not stage.is_scattered:
        if not stage.planner.send(fillers[-age]).hit:
            # A miss after less traffic than another prompt has survived has some other cause than the capacity.
            if age * scene.tokens > (stage.capacity or [0])[0] and _repeats_always_hit(stage):
                stage.capacity = survived, age * scene.tokens
            return
        survived = age * scene.tokens
        age = len(fillers) if age < len(fillers) < 2 * age else 2 * age
    stage.churn_size *= 2
    if survived and not (stage.capacity and (stage.capacity[1] or stage.capacity[0] > survived)):
        stage.capacity = survived, None


def _repeats_always_hit(stage: SceneContext) -> bool:
    """If they don't, a router spreads them over replicas, and a miss shows no eviction."""
    for _ in range(CONFIRMATIONS):
        request = edits.with_reply_limit(stage.new(Scene("churn", tokens=stage.features.shortest)), FILLER_TOKENS)
        stage.planner.first(request)
        stage.is_scattered |= not stage.planner.send(request).hit
    return not stage.is_scattered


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
