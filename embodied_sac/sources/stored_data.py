"""The buffer and the demonstrations in a run's folder, and the data from elsewhere that a new run copies there."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from embodied_sac.config.schema import Config
from embodied_sac.errors import InputError, blamed_on, require
from embodied_sac.replay.buffer import TrajectoryReplayBuffer
from embodied_sac.replay.maintenance import require_fitting
from embodied_sac.replay.store import Survey, adopt, damage_report, find_buffer, is_buffer, is_run, missing, survey
from embodied_sac.runs.folder import Record, RunFolder
from embodied_sac.sources.budget import disk_limit
from embodied_sac.sources.state import SourceState
from embodied_sac.spaces import Spaces


class StoredData:
    """The buffer of a learner without replay stays empty, and is never written."""

    def __init__(self, config: Config, folder: RunFolder, record: Record) -> None:
        self._config, self._folder, self._record = config, folder, record
        self.buffer = self._open_buffer()
        self.demos: TrajectoryReplayBuffer | None = None

    @property
    def logged_rounds(self) -> int | None:
        """The number of trajectories that the run has logged, or None if it keeps no log."""
        is_logged = self._config.replay and self._config.replay.replay_buffer.auto_save and is_buffer(self.buffer.path)
        return self.buffer.span.stop if is_logged else None

    def open_demos(self) -> None:
        if not (self._config.replay and (demo := self._config.replay.demo_buffer).load_path):
            return
        path, cache_size = self._folder.demos, demo.cache_size if demo.enable_cache else 0
        if not is_buffer(path):
            raise InputError(damage_report(path, ["missing: all of it"]))
        self.demos = TrajectoryReplayBuffer(path, demo.sample_window_size, cache_size, cache_bytes=demo.cache_bytes)

    def note_loaded(self) -> None:
        """Note in a new run's record that all that the buffer holds came from elsewhere."""
        record, buffer = self._record, self.buffer
        record.loaded, record.loaded_steps = [buffer.span.start, buffer.span.stop], buffer.num_transitions
        record.loaded_episodes, record.keeps_takeovers = (
            buffer.episodes_before(buffer.span.stop),
            buffer.keeps_takeovers,
        )

    def require_history(self, saved: SourceState | None) -> None:
        """Refuse a buffer that lacks a trajectory which the rounds after `saved` can draw from."""
        if not (self._config.replay and (loaded := self._record.loaded)):
            return
        replay, stored, path = self._config.replay.replay_buffer, self.buffer.span, self.buffer.path
        position = saved.trajectories if saved and replay.auto_save else loaded[1]
        if stored.stop < position:
            raise InputError(damage_report(path, [missing(stored.stop, position)]))
        if replay.auto_save and not is_buffer(path):
            raise InputError(damage_report(path, ["missing: all of it"]))
        needed = max(loaded[0], position - replay.sample_window_size if replay.sample_window_size else 0)
        if stored.start > needed:
            raise InputError(damage_report(path, [f"{missing(needed, stored.start)}, dropped by the disk limit"]))

    def _open_buffer(self) -> TrajectoryReplayBuffer:
        config, record = self._config, self._record
        if not config.replay:
            return TrajectoryReplayBuffer(self._folder.buffer, auto_save=False)
        replay, spaces = config.replay.replay_buffer, Spaces.from_plain(record.spaces)
        buffer = TrajectoryReplayBuffer(
            self._folder.buffer,
            replay.sample_window_size,
            replay.cache_size if replay.enable_cache else 0,
            cache_bytes=replay.cache_bytes,
            auto_save=replay.auto_save,
            max_disk_bytes=disk_limit(config, spaces),
            spaces=spaces,
        )
        buffer.read_only, buffer.retain_from = False, 0
        if record.keeps_takeovers is not None:
            buffer.keeps_takeovers = record.keeps_takeovers
        buffer.count_as_rounds(record.loaded[1] if record.loaded else buffer.span.stop, config.env.round_transitions)
        return buffer


@dataclass(frozen=True)
class DataToLoad:
    """The data is checked before the run's folder is made, and then copied in, so the run never needs it again."""

    buffer: Survey | None = None
    demos: Survey | None = None

    @classmethod
    def find(cls, config: Config, spaces: Spaces) -> Self:
        algorithm, buffer, demos = config.replay, None, None
        if algorithm and (load_path := algorithm.replay_buffer.load_path):
            with blamed_on("algorithm.replay_buffer.load_path"):
                buffer = _usable(Path(load_path), config, spaces, may_have_more=False)
        elif algorithm and algorithm.replay_buffer.auto_save:
            # A run that saves has a buffer from its start, if only an empty one, so that losing all of it is noticed.
            buffer = Survey(RunFolder(config.run_dir).buffer)
        if algorithm and (load_path := algorithm.demo_buffer.load_path):
            with blamed_on("algorithm.demo_buffer.load_path"):
                demos = _usable(Path(load_path), config, spaces, may_have_more=True)
                count, needed = len(demos.span), algorithm.demo_buffer.min_buffer_size
                require(count >= needed, f"It has {count} trajectories, and demo_buffer.min_buffer_size is {needed}.")
        return cls(buffer, demos)

    def copy_into(self, folder: RunFolder) -> None:
        for data, destination in ((self.buffer, folder.buffer), (self.demos, folder.demos)):
            if data and not destination.exists():
                adopt(data, destination)


def _usable(path: Path, config: Config, spaces: Spaces, may_have_more: bool) -> Survey:
    data = survey(find_buffer(path)).require_sound()
    require(data.shards, f"{data.folder} is empty.")
    require_fitting(data, spaces, "the env", may_have_more)
    if data.folder.name == "buffer" and is_run(data.folder.parent):
        theirs, ours = RunFolder(data.folder.parent).read()[0].env.action_repeat, config.env.action_repeat
        require(theirs == ours, f"Its steps were taken with env.action_repeat={theirs}, and this run has {ours}.")
    return data
