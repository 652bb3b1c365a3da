"""What a run starts from: another's buffer or weights, its own newest checkpoint, or nothing."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from embodied_sac.algorithms.learner import Learner
from embodied_sac.algorithms.sac import State
from embodied_sac.collection.episodes import Episodes
from embodied_sac.config.schema import Config, require
from embodied_sac.errors import InputError
from embodied_sac.replay.buffer import TrajectoryReplayBuffer
from embodied_sac.replay.store import Survey, adopt, damage_report, find_buffer, is_buffer, missing, survey
from embodied_sac.spaces import Spaces
from embodied_sac.training.checkpoints import Checkpoint, read_checkpoint, write_checkpoint
from embodied_sac.training.folder import Record, RunFolder, differences
from embodied_sac.training.policy import chosen_checkpoint

MEANING_OF_WEIGHTS = (
    "model.activation",
    "model.num_q_heads",
    "model.critic_layer_norm",
    "model.normalize_observations",
    "algorithm.normalize_rewards",
    "algorithm.q_head_type",
)


@dataclass(frozen=True)
class Inheritance:
    """From `load_path` and `init_from`. It is checked before the run's folder is made, and then copied in, so that
    the run never needs its sources again."""

    data: Survey | None
    weights: State | None

    @classmethod
    def find(cls, config: Config, spaces: Spaces, learner: Learner) -> Self:
        data = weights = None
        if load_path := config.algorithm.replay_buffer.load_path:
            try:
                data = survey(find_buffer(Path(load_path))).require_sound()
                _require_usable(data, spaces)
            except InputError as error:
                raise InputError(f"algorithm.replay_buffer.load_path cannot be used. {error}") from error
        if config.runner.init_from:
            try:
                source = RunFolder(config.runner.init_from)
                source_config, source_record = source.read()
                spaces.require_same(Spaces.from_plain(source_record.spaces), "the env", "that run")
                for key, (theirs, ours) in differences(source_config, config).items():
                    require(key not in MEANING_OF_WEIGHTS, f"Its model differs: {key} is {theirs} there, {ours} here.")
                state = chosen_checkpoint(source, "final").learner
                weights = learner.warm_started(state, source_config.algorithm.entropy_tuning.alpha_type)
            except InputError as error:
                raise InputError(f"runner.init_from cannot be used. {error}") from error
        return cls(data, weights)

    def copy_into(self, folder: RunFolder, auto_save: bool) -> None:
        """A run that saves has a buffer from its start, if only an empty one, so that losing it whole is noticed."""
        if (self.data or auto_save) and not folder.buffer.exists():
            adopt(self.data or Survey(folder.buffer), folder.buffer)
        if self.weights:
            write_checkpoint(folder.initial, Checkpoint(self.weights, Episodes.none_yet(0), 0))


def _require_usable(data: Survey, spaces: Spaces) -> None:
    require(data.shards, f"{data.folder} is empty.")
    spaces.require_same(data.shards[-1].spaces, "the env", "the buffer")
    low, high = np.array(spaces.action_low), np.array(spaces.action_high)
    # A buffer that was filled by hand does not know its bounds. The slack is for rounding.
    slack = 1e-5 * np.maximum(np.abs(low), np.abs(high))
    for shard in (shard for shard in data.shards if shard.spaces.action_low is None):
        steps = shard.block["steps"].array
        actions = steps["action"].reshape(len(steps), -1)
        outside = ((actions < low - slack) | (actions > high + slack)).any(1)
        if outside.any():
            row = outside.argmax()
            raise InputError(
                f"Its episode {steps['episode'][row]} has the action {actions[row]} at step {steps['step'][row]}, "
                f"outside the bounds of the env: {spaces}."
            )


def open_buffer(config: Config, folder: RunFolder, spaces: Spaces) -> TrajectoryReplayBuffer:
    replay = config.algorithm.replay_buffer
    buffer = TrajectoryReplayBuffer(
        folder.buffer,
        replay.sample_window_size,
        replay.cache_size if replay.enable_cache else 0,
        cache_bytes=replay.cache_bytes,
        auto_save=replay.auto_save,
        max_disk_bytes=replay.max_disk_bytes,
        spaces=spaces,
    )
    buffer.read_only, buffer.retain_from = False, 0
    return buffer


def starting_point(
    config: Config,
    record: Record,
    folder: RunFolder,
    learner: Learner,
    buffer: TrajectoryReplayBuffer,
    saved: Checkpoint | None,
    not_exact: Callable[[str], None],
) -> Checkpoint:
    assert record.loaded is not None
    loaded = range(*record.loaded)
    if saved is None:
        state = read_checkpoint(folder.initial).learner if config.runner.init_from else learner.initial_state()
        for number in buffer.window(loaded.stop) if learner.normalises else ():
            state = learner.observe(state, buffer.trajectory(number))
        return Checkpoint(learner.placed(state), Episodes.none_yet(config.env.num_envs), loaded.stop)
    start = replace(saved, learner=learner.placed(saved.learner))
    if not config.algorithm.replay_buffer.auto_save:
        not_exact("auto_save is false, so the run's trajectories are gone. The learner goes on, and the buffer refills")
        return replace(start, trajectories=loaded.stop)
    return start


def require_history(config: Config, record: Record, buffer: TrajectoryReplayBuffer, saved: Checkpoint | None) -> None:
    """The buffer must hold every trajectory that the rounds after `saved` can draw from."""
    assert record.loaded is not None
    replay, stored = config.algorithm.replay_buffer, buffer.span
    position = saved.trajectories if saved and replay.auto_save else record.loaded[1]
    if stored.stop < position:
        raise InputError(damage_report(buffer.path, [missing(stored.stop, position)]))
    if replay.auto_save and not is_buffer(buffer.path):
        raise InputError(damage_report(buffer.path, ["missing: all of it"]))
    needed = max(record.loaded[0], position - replay.sample_window_size if replay.sample_window_size else 0)
    if stored.start > needed:
        raise InputError(damage_report(buffer.path, [f"{missing(needed, stored.start)}, dropped by the disk limit"]))
