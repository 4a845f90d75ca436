"""What `controls.py` finds: the cold requests that measure an engine's noise, and those that only look like them."""

from enum import Enum, StrEnum
from typing import NamedTuple

from receipt.auditors.run.generation import Generation


class Kind(StrEnum):
    """What a measured reply is. The value is its name in the `distances` table."""

    CANDIDATE = "candidate"
    CONTINUED = "control"
    BATCHED = "batch_control"
    CANARY = "canary"


class ColdRequest(NamedTuple):
    """A control or a canary, with the reference that it is measured against."""

    kind: Kind
    generation: Generation
    reference: Generation
    moved_tokens: int = 0  # how many of the reference's first tokens are in a control's prompt
    replaced_tokens: int = 0  # about how many tokens of the prompt a canary replaced


class Objection(Enum):
    """Why a request can't serve as a control. The value is how a message says so, and its advice."""

    WARM = "they were served from the cache", "Send them with a cold switch, with a new salt or after a flush."
    NOT_SHOWN_COLD = "nothing shows that they and their references were cold", "Have the engine report cached tokens."
    OTHER_SERVER = "they ran on another build, model or command line than their references", "Use one server for both."
    OTHER_TOKENS = (
        "their prompts are not as many tokens as the reference's prompt plus its first tokens",
        "Check that the engine continues a last assistant message, or send token IDs.",
    )


class Lookalike(NamedTuple):
    """A request whose prompt is that of a control, but which is none."""

    generation: Generation
    objection: Objection
