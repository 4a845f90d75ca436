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

SOUND_WINDOW, SOUND_HYBRID = llama(8606, "window", "-np 1"), llama(8606, "hybrid", "-np 1")
SOUND_SHIFT, SOUND_MLX = llama(9222, "flat", SHIFTING), mlx("0.28.0", "plain")
SOUND_ADAPTERS = llama(7423, "plain", f"{ADAPTERS} --cache-ram 0")
MENDED_WINDOW = mlx("0.31.2", "window", mended="nothing-to-compute")
MENDED_HYBRID = mlx("0.31.3", "hybrid", mended="nothing-to-compute")


class Bug(NamedTuple):
    report: str  # in the engine's own tracker
    broken: Server
    sound: Server  # It lacks this bug.
    trigger: Callable[[triggers.Engine], None]
    checks: tuple[str, ...]  # A failure of one of these names the right cause.
    other_bugs_scene: str = ""  # The broken server has another bug too, so a failure in this scene doesn't count.


BUGS = {
    "stale-checkpoint": Bug("PR 20671", llama(8224, "window", "-np 1"), SOUND_WINDOW, triggers.edit_grow_edit, WRONG),
    # With a single checkpoint, none can be stale.
    "window-lost-at-a-branch": Bug(
        "none found", llama(8224, "window", "-np 1 --ctx-checkpoints 1"), SOUND_WINDOW, triggers.early_branch, WRONG
    ),
    "checkpoint-in-a-crowd": Bug(
        "none found",
        llama(9222, "window"),
        llama(9222, "window", "-np 1"),
        triggers.mixed_lengths_at_once,
        WRONG,
    ),
    # By default this build moves idle slots to the host's memory, which leaves room. It has checkpoint-in-a-crowd too.
    "no-room-for-a-checkpoint": Bug(
        "issue 23720",
        llama(9222, "window", "--cache-ram 0"),
        llama(9222, "window", "-np 1"),
        triggers.edit_after_other_slots,
        DOWN,
    ),
    "slots-out-of-order": Bug(
        "PR 16442", llama(6441, "hybrid", "-np 4"), llama(8606, "hybrid", "-np 4"), triggers.lower_slot_joins, DOWN
    ),
    "state-kept-on-full-hit": Bug("PR 17009", llama(6999, "hybrid", "-np 1"), SOUND_HYBRID, triggers.full_hit, WRONG),
    "abort-on-failed-trim": Bug("PR 18391", llama(7423, "hybrid", "-np 1"), SOUND_HYBRID, triggers.full_hit, DOWN),
    "abort-on-full-hit": Bug("issue 23206", llama(9222, "hybrid", "-np 1"), SOUND_HYBRID, triggers.full_hit, DOWN),
    "quantised-shift": Bug(
        "PR 25636", llama(9222, "flat", QUANTISED), llama(8606, "flat", QUANTISED), triggers.removed_middle, DOWN
    ),
    "shift-of-bf16-keys": Bug(
        "none found", llama(9222, "flat", f"{SHIFTING} -ctk bf16 -ctv bf16"), SOUND_SHIFT, triggers.removed_middle, DOWN
    ),
    "shift-under-yarn": Bug("none found", llama(9222, "flat", YARN), SOUND_SHIFT, triggers.removed_middle, WRONG),
    "other-adapters-keys": Bug(
        "issue 26207",
        llama(9222, "plain", ADAPTERS),
        SOUND_ADAPTERS,
        triggers.adapter_after_eviction,
        WRONG,
        "left-out",
    ),
    "keys-of-the-last-adapter": Bug(
        "none found",
        llama(9222, "plain", f"{ADAPTERS} --cache-ram 0"),
        SOUND_ADAPTERS,
        triggers.adapter_then_none,
        WRONG,
    ),
    "nothing-to-compute": Bug("PR 1581", mlx("0.32.2", "plain"), SOUND_MLX, triggers.prompt_and_its_reply, DOWN),
    "batch-past-the-window": Bug(
        "issue 983",
        mlx("0.31.1", "window"),
        MENDED_WINDOW,
        triggers.long_conversations_at_once,
        WRONG + DOWN,
        "own-reply",
    ),
    "window-not-yet-full": Bug(
        "issue 742", mlx("0.30.2", "window"), MENDED_WINDOW, triggers.follow_up_within_the_window, DOWN
    ),
    # The sound server batches too, and its last layer has the plain model's kind of cache.
    "empty-cache-in-a-batch": Bug(
        "issue 754",
        mlx("0.30.2", "plain", mended="logprobs-in-a-batch,no-cached-counts,nothing-to-compute"),
        MENDED_WINDOW,
        triggers.warm_and_cold_at_once,
        DOWN,
    ),
    "state-of-another-sequence": Bug(
        "PR 1169", mlx("0.31.2", "hybrid"), MENDED_HYBRID, triggers.joining_a_batch, WRONG + DOWN, "own-reply"
    ),
    "tokens-lag-after-cancel": Bug(
        "none found", mlx("0.26.4", "plain", mended="last-token-twice"), SOUND_MLX, triggers.cancel_then_extend, WRONG
    ),
    "last-token-twice": Bug("none found", mlx("0.27.0", "plain"), SOUND_MLX, triggers.follow_up_at_the_limit, WRONG),
    "tokens-ahead-of-a-draft": Bug(
        "none found", mlx("0.28.0", "plain", "--draft-model plain"), SOUND_MLX, triggers.follow_up_at_the_limit, WRONG
    ),
}
