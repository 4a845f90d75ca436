"""Bugs that engines really shipped: for each, a broken server, a sound one, and the trigger that tells them apart."""

from collections.abc import Callable
from typing import NamedTuple

from tests.real_bugs import triggers
from tests.real_bugs.builds import Server, llama, mlx

SHIFTING = "-np 1 --cache-reuse 8"
QUANTISED = f"{SHIFTING} -ctk q8_0 -ctv q8_0 -fa on"
YARN = f"{SHIFTING} --rope-scaling yarn --rope-scale 4 --yarn-orig-ctx 1024"
ADAPTERS = "-np 1 --lora adapter-a.gguf --lora adapter-b.gguf --lora-init-without-apply"
WRONG, DOWN = ("exactness", "noise"), ("servers", "responses")


class Bug(NamedTuple):
    report: str  # in the engine's own tracker
    broken: Server
    sound: Server | None  # It lacks this bug, and may have another.
    trigger: Callable[[triggers.Engine], None]
    checks: tuple[str, ...]  # A failure of one of these names the right cause.


BUGS = {
    "stale-checkpoint": Bug(
        "PR 20671", llama(8224, "window", "-np 1"), llama(8606, "window", "-np 1"), triggers.edit_grow_edit, WRONG
    ),
    "window-lost-at-a-branch": Bug(
        "none found", llama(8224, "window", "-np 1"), llama(8606, "window", "-np 1"), triggers.early_branch, WRONG
    ),
    "abort-on-full-hit": Bug(
        "issue 23206", llama(9222, "hybrid", "-np 1"), llama(8606, "hybrid", "-np 1"), triggers.full_hit, DOWN
    ),
    "abort-on-failed-trim": Bug(
        "PR 18391", llama(7423, "hybrid", "-np 1"), llama(7700, "hybrid", "-np 1"), triggers.full_hit, DOWN
    ),
    "quantised-shift": Bug(
        "PR 25636", llama(9222, "flat", QUANTISED), llama(8606, "flat", QUANTISED), triggers.removed_middle, DOWN
    ),
    "shift-under-yarn": Bug(
        "none found", llama(9222, "flat", YARN), llama(9222, "flat", SHIFTING), triggers.removed_middle, WRONG
    ),
    "other-adapters-keys": Bug(
        "issue 26207",
        llama(9222, "plain", ADAPTERS),
        llama(9222, "plain", f"{ADAPTERS} --cache-ram 0"),
        triggers.adapter_after_eviction,
        WRONG,
    ),
    "nothing-to-compute": Bug("PR 1581", mlx("0.32.2", "plain"), None, triggers.prompt_and_its_reply, DOWN),
    "batch-past-the-window": Bug(
        "issue 983", mlx("0.31.1", "window"), mlx("0.31.2", "window"), triggers.long_conversations_at_once, WRONG + DOWN
    ),
    "state-of-another-sequence": Bug(
        "PR 1169", mlx("0.31.2", "hybrid"), mlx("0.31.3", "hybrid"), triggers.joining_a_batch, WRONG + DOWN
    ),
    "tokens-lag-after-cancel": Bug(
        "none found", mlx("0.26.4", "plain"), mlx("0.27.0", "plain"), triggers.cancel_then_extend, WRONG
    ),
    "last-token-twice": Bug(
        "none found", mlx("0.27.0", "plain"), mlx("0.28.0", "plain"), triggers.follow_up_at_the_limit, WRONG
    ),
}
