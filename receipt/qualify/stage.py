"""A scene, and what every pattern of traffic works with while it plays one."""

import random
from dataclasses import dataclass, replace

from receipt.send import edits
from receipt.send.budget import TimeBudget
from receipt.send.factory import REPLY_TOKENS, Kind, PromptFactory
from receipt.send.features import ServerFeatures
from receipt.send.operations import Request
from receipt.send.planner import Planner

LONG_REPLIES = (64, 300)
LONG_REPLY_S = 3.0
FIRST_CHURN = 40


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
        self.is_scattered = features.sendings > 1  # a prompt can miss although nothing was evicted

    def new(self, scene: Scene) -> Request:
        return self.factory.request(self.factory.story(scene.tokens), scene.kind, scene.stream)

    def shorter(self, scene: Scene) -> Request:
        """A new prompt, down to half of the scene's length but still long enough to be cached."""
        tokens = round(scene.tokens * self.chance.uniform(0.5, 1))
        return self.new(replace(scene, tokens=max(tokens, self.features.shortest)))

    def room_after(self, request: Request) -> int:
        return max(REPLY_TOKENS, int(0.9 * self.planner.context) - self.factory.tokens_in(request))

    def with_long_reply(self, request: Request) -> Request:
        """Long enough to still be running when something else happens, but cheap on a slow server."""
        affordable = LONG_REPLY_S / max(self.budget.decode_s(1), 1e-6)
        tokens = min(max(2 * REPLY_TOKENS, int(affordable)), LONG_REPLIES[-1], self.room_after(request))
        return edits.with_reply_limit(request, tokens)
