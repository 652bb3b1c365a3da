"""What a run starts from: another's buffer or weights, its own newest checkpoint, or nothing."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from embodied_sac.algorithms.learner import Learner, State
from embodied_sac.collection.episodes import Episodes
from embodied_sac.config.schema import Config
from embodied_sac.errors import InputError, require
from embodied_sac.replay.buffer import TrajectoryReplayBuffer
from embodied_sac.replay.maintenance import require_fitting
from embodied_sac.replay.store import Survey, adopt, damage_report, find_buffer, is_buffer, is_run, missing, survey
from embodied_sac.spaces import Spaces
from embodied_sac.training.checkpoints import Checkpoint, read_checkpoint, write_checkpoint
from embodied_sac.training.folder import Record, RunFolder, differences
from embodied_sac.training.policy import chosen_checkpoint
from embodied_sac.training.replaying import Replay

MEANING_OF_WEIGHTS = (
    "algorithm.loss_type",
    "env.frame_stack",
    "model.activation",
    "model.critic_activation",
    "model.num_q_heads",
    "model.critic_layer_norm",
    "model.normalize_observations",
    "algorithm.normalize_rewards",
    "algorithm.q_head_type",
)


@dataclass(frozen=True)
class Inheritance:
    """Data, demonstrations and weights from elsewhere. They are checked before the run's folder is made, and then
    copied in, so that the run never needs its sources again."""

    data: Survey | None
    demos: Survey | None
    weights: State | None

    @classmethod
    def find(cls, config: Config, spaces: Spaces, learner: Learner[Any]) -> Self:
        algorithm, data, demos = config.off_policy, None, None
        if algorithm and (load_path := algorithm.replay_buffer.load_path):
            with _blamed_on("algorithm.replay_buffer.load_path"):
                data = _usable(Path(load_path), config, spaces, may_have_more=False)
        if algorithm and (load_path := algorithm.demo_buffer.load_path):
            with _blamed_on("algorithm.demo_buffer.load_path"):
                demos = _usable(Path(load_path), config, spaces, may_have_more=True)
                count, needed = len(demos.span), algorithm.demo_buffer.min_buffer_size
                require(count >= needed, f"It has {count} trajectories, and demo_buffer.min_buffer_size is {needed}.")
        if config.runner.init_from:
            with _blamed_on("runner.init_from"):
                source = RunFolder(config.runner.init_from)
                source_config, source_record = source.read()
                spaces.require_same(Spaces.from_plain(source_record.spaces), "the env", "that run")
                for key, (theirs, ours) in differences(source_config, config).items():
                    require(key not in MEANING_OF_WEIGHTS, f"Its model differs: {key} is {theirs} there, {ours} here.")
                state = chosen_checkpoint(source, "final").learner
                return cls(data, demos, learner.warm_started(state, source_config.algorithm))
        return cls(data, demos, learner.initial_state() if _stores_weights(config) else None)

    def copy_into(self, folder: RunFolder, config: Config) -> None:
        """A run that saves has a buffer from its start, if only an empty one, so that losing it whole is noticed."""
        auto_save = config.off_policy and config.off_policy.replay_buffer.auto_save
        if (self.data or auto_save) and not folder.buffer.exists():
            adopt(self.data or Survey(folder.buffer), folder.buffer)
        if self.demos and not folder.demos.exists():
            adopt(self.demos, folder.demos)
        if self.weights:
            write_checkpoint(folder.initial, Checkpoint(self.weights, Episodes.none_yet(0), 0))


def _stores_weights(config: Config) -> bool:
    """Whether the first weights may come from outside the run."""
    return bool(config.runner.init_from) or config.model.has_own_modules


@contextmanager
def _blamed_on(key: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{key} cannot be used. {error}") from error


def _usable(path: Path, config: Config, spaces: Spaces, may_have_more: bool) -> Survey:
    data = survey(find_buffer(path)).require_sound()
    require(data.shards, f"{data.folder} is empty.")
    require_fitting(data, spaces, "the env", may_have_more)
    if data.folder.name == "buffer" and is_run(data.folder.parent):
        theirs, ours = RunFolder(data.folder.parent).read()[0].env.action_repeat, config.env.action_repeat
        require(theirs == ours, f"Its steps were taken with env.action_repeat={theirs}, and this run has {ours}.")
    return data


def open_demos(config: Config, folder: RunFolder) -> TrajectoryReplayBuffer | None:
    if not (config.off_policy and (demo := config.off_policy.demo_buffer).load_path):
        return None
    if not is_buffer(folder.demos):
        raise InputError(damage_report(folder.demos, ["missing: all of it"]))
    cache_size = demo.cache_size if demo.enable_cache else 0
    return TrajectoryReplayBuffer(folder.demos, demo.sample_window_size, cache_size, cache_bytes=demo.cache_bytes)


def open_buffer(config: Config, folder: RunFolder, spaces: Spaces, record: Record) -> TrajectoryReplayBuffer:
    """That of a learner without replay stays empty."""
    if not config.off_policy:
        return TrajectoryReplayBuffer(folder.buffer, auto_save=False)
    replay = config.off_policy.replay_buffer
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
    if record.keeps_takeovers is not None:
        buffer.keeps_takeovers = record.keeps_takeovers
    buffer.count_as_rounds(record.loaded[1] if record.loaded else buffer.span.stop, config.env.round_transitions)
    return buffer


def starting_point(
    config: Config,
    record: Record,
    folder: RunFolder,
    learner: Learner[Any],
    replay: Replay | None,
    saved: Checkpoint | None,
    not_exact: Callable[[str], None],
) -> Checkpoint:
    assert record.loaded is not None
    loaded = range(*record.loaded)
    if saved is None:
        state = read_checkpoint(folder.initial).learner if _stores_weights(config) else learner.initial_state()
        state = replay.inherit(state, loaded.stop) if replay else state
        episodes = Episodes.none_yet(config.env.num_envs, record.loaded_episodes)
        return Checkpoint(learner.placed(state), episodes, loaded.stop)
    start = replace(saved, learner=learner.placed(saved.learner))
    if config.off_policy and not config.off_policy.replay_buffer.auto_save:
        not_exact("auto_save is false, so the run's trajectories are gone. The learner goes on, and the buffer refills")
        return replace(start, trajectories=loaded.stop)
    return start


def require_history(config: Config, record: Record, buffer: TrajectoryReplayBuffer, saved: Checkpoint | None) -> None:
    """The buffer must hold every trajectory that the rounds after `saved` can draw from."""
    assert record.loaded is not None
    if not config.off_policy:
        return
    replay, stored = config.off_policy.replay_buffer, buffer.span
    position = saved.trajectories if saved and replay.auto_save else record.loaded[1]
    if stored.stop < position:
        raise InputError(damage_report(buffer.path, [missing(stored.stop, position)]))
    if replay.auto_save and not is_buffer(buffer.path):
        raise InputError(damage_report(buffer.path, ["missing: all of it"]))
    needed = max(record.loaded[0], position - replay.sample_window_size if replay.sample_window_size else 0)
    if stored.start > needed:
        raise InputError(damage_report(buffer.path, [f"{missing(needed, stored.start)}, dropped by the disk limit"]))
