"""Chooses what to send: a fixed core of scenes, and then random ones that favour combinations not yet tried."""

import random
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import asdict, replace
from functools import cache, partial
from itertools import combinations

from receipt.qualify.early_stop import EarlyStop
from receipt.qualify.known_answers import KnownAnswers
from receipt.qualify.scenes import PATTERNS
from receipt.qualify.soak import Soak
from receipt.qualify.stage import Scene, SceneContext
from receipt.qualify.yardstick import Yardstick
from receipt.send import edits
from receipt.send.budget import TimeBudget
from receipt.send.client import Client
from receipt.send.cold import Cold
from receipt.send.factory import Kind, PromptFactory
from receipt.send.features import FeatureFinder, describe
from receipt.send.operations import Request, is_parsed
from receipt.send.planner import OutOfTime, Planner
from receipt.send.settings import Settings

QUEUE = 12  # So many requests at once overflow the slots of a small server.
# The opening is enough for a verdict. The cheapest scenes come first, because a slow server doesn't get to the end.
OPENING = (
    Scene("both-ways"),
    *[Scene("repeat")] * 3,
    Scene("dialog"),
    Scene("branch", tokens=320),
    Scene("tiny-reply"),
)
CORE = (
    Scene("late-twins", Kind.ADAPTER),
    Scene("left-out", Kind.ADAPTER),
    Scene("removed-middle", tokens=512),
    Scene("latecomers", tokens=3072),
    Scene("own-reply"),
    Scene("cut-back", tokens=1536),
    Scene("regrow", tokens=1536),
    Scene("conversations", tokens=320, width=4),
    Scene("cancel-extend"),
    Scene("early-branch", tokens=1536),
    Scene("late-branch", tokens=1536),
    Scene("flood", tokens=1024, width=32),
    Scene("crowd", width=QUEUE),
    Scene("cancel-decode", Kind.FACT),
    Scene("rewind"),
    Scene("edge", tokens=512),
    *(Scene("twins", kind) for kind in Kind if kind is not Kind.PLAIN),
    Scene("cancel-prefill", tokens=2176),
    Scene("context-end"),
    Scene("flush-while-busy"),
    Scene("flood", Kind.FACT, width=16),
    Scene("churn"),
)
EDGES = (128, 256, 512, 1024, 2048, 4096, 8192)  # the usual sizes of batches and windows
WIDTHS = (1, 2, 4, 8, 16, 32)
DRAWS = 16  # random scenes, of which the least tried is played
SCENE_SHARE = 0.12  # of the whole time, which one scene may cost
TREE_SIZE = 512
RECORDED_IN_CORE = 0.25  # of the whole time


class Explorer:
    def __init__(
        self,
        client: Client,
        budget: TimeBudget,
        settings: Settings,
        recorded: list[Request],
        say: Callable[[str], None],
    ) -> None:
        """Looks at the server first. Raises NoVerdict if there is no point in going on."""
        self._client, self._budget, self._settings = client, budget, settings
        self._say = say
        self._chance = random.Random(settings.seed)
        self._factory = PromptFactory(client, settings.seed)
        look = FeatureFinder(client, self._factory, budget, settings)
        self._features = look.features()
        say(describe(self._features, client))
        look.find_kinds()
        self._takes_bare_prompts = cache(look.takes_bare_prompts)
        self._offers = cache(partial(look.offers, features=self._features))
        self.planner = Planner(client, self._factory, budget, self._features, settings)
        self.stage = SceneContext(self.planner, self._factory, budget, self._features, self._chance)
        self._yardstick = Yardstick(self.planner, self._factory, budget, self._features, settings.seed)
        self._recorded = [self._adopted(request) for request in recorded]
        self._tried: Counter[object] = Counter()

    def run(self) -> None:
        early_stop = EarlyStop(self._client, self._budget)
        for _ in self._steps():
            if self._settings.stops_at_failure and early_stop.has_failed():
                self._say("the server has failed, so the search ends here.")
                return

    def _steps(self) -> Iterator[None]:
        """Does the whole run, and yields after each scene."""
        for scene in OPENING:
            self._yardstick.send_if_due()
            self._play(scene)
            yield
        known_answers = KnownAnswers(self._client, self._factory, self._budget, self._features)
        # Long cases tell less about a model that finds no passkey, so there the core comes first.
        if recalls := known_answers.ask_short():
            known_answers.ask_long(self.planner.context)
        self._replay_recorded()
        for scene in CORE:
            self._yardstick.send_if_due()
            self._play(scene)
            yield
        if not recalls:
            known_answers.ask_long(self.planner.context)
        known_answers.ask_longest(self.planner.context)
        logs = self._settings.logs
        soak = Soak(self._client, self.planner, self._factory, self._budget, self._features, self._yardstick, logs)
        most_requests = self._settings.most_requests
        while most_requests is None or self._client.sent < most_requests:
            self._client.forget()
            if most_requests is None:
                soak.wait_for_next_scene()
            scenes = filter(None, (self._fitted(self._random_scene()) for _ in range(DRAWS)))
            scene = min(scenes, key=self._times_tried, default=Scene("repeat"))
            if not self._play(scene) and not self._play(Scene("repeat")):
                return
            yield

    def _adopted(self, request: Request) -> Request:
        """A request from the user's bundle, with the evidence that this server offers."""
        wants_evidence = request.path.endswith("/chat/completions")
        if wants_evidence and is_parsed(request.body) and self._client.has_logprobs:
            request = edits.with_stream(request, False)
        elif wants_evidence:
            request = edits.with_stream(request, bool(request.body.get("stream")) and self._client.streams)
        served = [model["id"] for model in self._client.target.listed]
        if self._settings.model or request.body.get("model") not in served:
            request = request.changed(model=self._client.target.model)
        return request.changed(**self._client.evidence) if wants_evidence else request

    def _replay_recorded(self) -> None:
        """Send the user's requests in their order, each twice, for a part of the time."""
        until_s = self._budget.elapsed_s + RECORDED_IN_CORE * self._budget.seconds
        with suppress(OutOfTime):
            for request in self._recorded:
                if self._budget.elapsed_s + 2 * self.planner.cost_s(request) < until_s and self._can_judge(request):
                    self._balance(2)
                    self.planner.workload = "recorded"
                    self.planner.send(request)
                    self.planner.send(request)
                    self.planner.settle()
        self.planner.settle()

    def _can_judge(self, request: Request) -> bool:
        """Whether it fits, can be made cold, and has the logprobs that tell this engine's noise from a fault."""
        has_switch = self._features.cold in (Cold.FLUSH, Cold.FIRST_SIGHT) or self._client.target.cold_switch(
            request.path
        )
        has_logprobs = request.body.get("top_logprobs") or not self.planner.scale.needed
        return bool(has_switch and has_logprobs) and self._factory.tokens_in(request) < 0.8 * self.planner.context

    def _random_scene(self) -> Scene:
        chance, block = self._chance, self._features.block or 1
        name = chance.choice(list(PATTERNS))
        edges = [*EDGES, block * (self._features.shortest // block + chance.randint(1, 4))]
        return Scene(
            name,
            kind=chance.choice([Kind.PLAIN, Kind.PLAIN, *Kind]),
            tokens=chance.choice(edges if name == "edge" else [0, 0, 0, 0, *EDGES]),
            width=chance.choice(WIDTHS),
            stream=chance.random() < 0.7,
            origin=chance.choice(["new", "new", "tree", *(["recorded"] if self._recorded else [])]),
        )

    def _fitted(self, scene: Scene) -> Scene | None:
        """The scene as this server can play it, or None if it can't."""
        pattern = PATTERNS[scene.pattern]
        streams = self._client.can_stream if pattern.drops else self._client.streams
        if (pattern.streams and not streams) or (pattern.flushes and not self._features.can_flush):
            return None
        if pattern.repeats and self._features.only_extends:
            return None
        # Engines parse tools and thoughts differently in a stream, and refuse some kinds there altogether.
        if pattern.streams or pattern.plain:
            scene = replace(scene, kind=scene.kind if scene.kind is Kind.FACT else Kind.PLAIN, origin="new")
        if pattern.own_prompts or pattern.new_root:
            scene = replace(scene, origin="new")
        if scene.origin != "new":  # such a root already has its kind
            scene = replace(scene, kind=Kind.PLAIN)
        return self._cut_down(scene)

    def _cut_down(self, scene: Scene) -> Scene | None:
        """Make it smaller until it fits the context and the time. Long prompts and a queue are the last to go."""
        pattern, features, planner = PATTERNS[scene.pattern], self._features, self.planner
        width = min(scene.width, planner.most_in_flight) if pattern.prefills_for_each else 1
        if features.cold is Cold.FIRST_SIGHT and pattern.unreferenced:
            width = min(width, 4)
        tokens, reply_tokens = max(scene.tokens, features.shortest), self._factory.reply_tokens(scene.kind)
        while True:
            prefills = pattern.prefills + pattern.prefills_for_each * width + features.sendings - 1
            cost_s = prefills * self._budget.cost_s(tokens, reply_tokens) + planner.scale.owed_s(tokens, width)
            # The slots of some engines share one context.
            at_once = min(width + pattern.drops, features.stated.slots or 1)
            room = int(0.85 * planner.context / at_once) - reply_tokens
            if tokens <= room and cost_s < min(SCENE_SHARE * self._budget.seconds, self._budget.left_s):
                break
            if tokens > room >= features.shortest and scene.pattern != "edge":
                tokens = max(features.shortest, int(0.9 * room))  # A long prompt comes out a tenth longer than asked.
            elif tokens <= room and width > QUEUE:
                width = max(QUEUE, width - 4)
            elif tokens // 2 >= features.shortest:
                tokens //= 2
            elif tokens > features.shortest and scene.pattern != "edge":
                tokens = features.shortest
            elif width > 2:
                width //= 2
            elif cost_s < self._budget.left_s / 2 or scene == Scene("repeat"):  # the session may still refuse it
                break
            else:
                return None
        return replace(scene, tokens=tokens, width=width)

    def _times_tried(self, scene: Scene) -> tuple[int, int]:
        counts = [self._tried[pair] for pair in _pairs(scene)]
        return -counts.count(0), sum(counts)

    def _play(self, wanted: Scene) -> bool:
        """Returns False if there was no time for it."""
        if not (scene := self._fitted(wanted)):
            return False
        self._tried.update(_pairs(scene))
        pattern = PATTERNS[scene.pattern]
        if not self._offers(scene.kind) or (pattern.bare and not self._takes_bare_prompts()):
            return True
        try:
            self._balance(2 * scene.width + 2 if pattern.unreferenced else 0)
            root = self._root(scene)
            # The noise test judges each workload by itself, so there are few of them, each with many prompts.
            self.planner.workload = f"twins-{scene.kind}" if scene.pattern.endswith("twins") else scene.pattern
            pattern.play(self.stage, scene, root)
        except OutOfTime:
            return False
        finally:
            self.planner.settle()
        if scene.origin == "new" and not pattern.own_prompts:
            self.stage.tree.append(root)
        del self.stage.tree[:-TREE_SIZE]
        return True

    def _root(self, scene: Scene) -> Request:
        """An earlier request that costs no more than the scene allows for, or else a new one."""
        pool = {"new": [], "tree": self.stage.tree, "recorded": self._recorded}[scene.origin]
        for request in self._chance.sample(pool, min(len(pool), DRAWS)):
            usable = edits.can_grow(request) or not PATTERNS[scene.pattern].grows
            if usable and self._can_judge(request) and self._factory.tokens_in(request) < 1.2 * scene.tokens:
                return request
        return self.stage.new(scene)

    def _balance(self, unreferenced: int) -> None:
        """A pass needs half of all hits compared. Before hits that can't be, send enough that can."""
        planner = self.planner
        for _ in range(4 * unreferenced if self._features.cold is Cold.FIRST_SIGHT else 0):
            if planner.compared_hits > 1.25 * (planner.uncompared_hits + unreferenced):
                return
            planner.workload = "repeat"
            PATTERNS["repeat"].play(
                self.stage, Scene("repeat"), self.stage.new(Scene("", tokens=self._features.shortest))
            )


def _pairs(scene: Scene) -> Iterator[object]:
    """Every two of the scene's choices. Lengths count as the same if they have the same number of binary digits."""
    return combinations((asdict(scene) | {"tokens": scene.tokens.bit_length()}).items(), 2)
