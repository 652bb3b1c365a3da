"""The state of a run between two rounds, and the files that hold it."""

import io
import math
import pickle
import zipfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from statistics import fmean
from typing import Any

import torch

from embodied_sac.agents.actor import Snapshot
from embodied_sac.agents.state import as_plain
from embodied_sac.agents.train_state import TrainState
from embodied_sac.collection.episodes import EpisodeTracker
from embodied_sac.collection.messages import ScheduledCall
from embodied_sac.config.schema import Config
from embodied_sac.envs.calls import EnvCall
from embodied_sac.errors import InputError
from embodied_sac.runs.checkpoint_migrations import FORMAT_VERSION, migrated
from embodied_sac.sources.state import SourceState
from embodied_sac.system.devices import to_device
from embodied_sac.system.files import write_atomically
from embodied_sac.system.storable import Frozen, decoded, encoded
from embodied_sac.training.callback_state import CallbackState
from embodied_sac.trajectory import Trajectory

Totals = dict[str, tuple[float, int]]
"""The sum and the count of each named number."""


@dataclass(frozen=True)
class Checkpoint:
    learner: TrainState
    source: SourceState
    callbacks: dict[str, CallbackState] = field(default_factory=dict)
    stopped_under: list[Any] | None = None
    """If the run has finished early, these are the settings under which it did. A resume that changes them goes on."""
    recent_returns: list[float] = field(default_factory=list)
    episode_totals: Totals = field(default_factory=dict)
    """With many envs, these are the totals of the episodes that are not yet in a row of metrics."""
    evaluation: dict[str, float] = field(default_factory=dict)
    evaluated_at: int | None = None
    callbacks_saw_extra_evaluation: bool = False
    """Whether callbacks reacted to the evaluation at the run's end, which a longer run would not have had."""
    metrics_bytes: int = 0
    wall_seconds: float = 0.0
    eval_seconds: float = 0.0
    learning_seconds: float = 0.0
    learning_steps: int = 0
    collecting_seconds: float = 0.0

    @property
    def env_steps(self) -> int:
        return self.source.env_steps

    @property
    def steps_per_second(self) -> float | None:
        return self.learning_steps / self.learning_seconds if self.learning_steps else None

    @property
    def recent_return(self) -> float | None:
        return fmean(self.recent_returns) if self.recent_returns else None

    def stopped(self, config: Config) -> "Checkpoint":
        return replace(self, stopped_under=_stopping_rule(config))

    def is_stopped(self, config: Config) -> bool:
        return self.stopped_under == _stopping_rule(config)


def _stopping_rule(config: Config) -> list[Any]:
    return [config.runner.total_steps, config.runner.stop_at_return, config.runner.stop_at_success]


class DamagedCheckpoint(InputError):
    pass


def _to_plain(checkpoint: Checkpoint) -> dict[str, Any]:
    source = checkpoint.source
    plain = vars(checkpoint) | vars(source) | {"format_version": FORMAT_VERSION}
    del plain["source"]
    return plain | {
        "learner": checkpoint.learner.to_plain(),
        "episodes": source.episodes.to_plain(),
        "lagging": [as_plain(vars(snapshot)) for snapshot in source.lagging],
        "trail": [vars(trajectory.map(torch.from_numpy)) for trajectory in source.trail],
        "env_calls": [[number, encoded(tuple(call))] for number, call in source.env_calls],
        "callbacks": {
            name: {key: encoded(value.thawed()) for key, value in state.items()}
            for name, state in checkpoint.callbacks.items()
        },
    }


def _from_plain(plain: dict[str, Any]) -> Checkpoint:
    plain = plain | {
        "learner": TrainState.from_plain(plain["learner"]),
        "episodes": EpisodeTracker.from_plain(plain["episodes"]),
        "lagging": tuple(Snapshot(**snapshot) for snapshot in plain["lagging"]),
        "trail": tuple(Trajectory(**columns).map(torch.Tensor.numpy) for columns in plain["trail"]),
        "env_calls": tuple(ScheduledCall(number, EnvCall(*decoded(call))) for number, call in plain["env_calls"]),
        "callbacks": {
            name: {key: Frozen(decoded(value)) for key, value in state.items()}
            for name, state in plain["callbacks"].items()
        },
    }
    source = SourceState(**{each.name: plain.pop(each.name) for each in fields(SourceState)})
    return Checkpoint(source=source, **plain)


def write_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    torch.save(to_device(_to_plain(checkpoint), "cpu"), memory := io.BytesIO())
    path.parent.mkdir(exist_ok=True)
    write_atomically(path, memory.getbuffer())


def read_checkpoint(path: Path) -> Checkpoint:
    try:
        content = path.read_bytes()
        # torch.load does not look at the checksums that torch.save wrote.
        if member := zipfile.ZipFile(io.BytesIO(content)).testzip():
            raise zipfile.BadZipFile(f"wrong checksum of {member}")
        plain = torch.load(io.BytesIO(content), weights_only=True)
        version = plain.pop("format_version")
    except pickle.UnpicklingError as error:
        raise DamagedCheckpoint(f"{path} holds more than tensors and plain values, and was not loaded.") from error
    except Exception as error:
        raise DamagedCheckpoint(f"{path} is missing or damaged ({error}).") from error
    return _from_plain(migrated(plain, version, path))


class Checkpoints:
    """A run's folder holds its two latest checkpoints, and the one with the best evaluation."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.best = folder / "best.pt"
        self._best_return: float | None = None
        self._ahead: list[Path] = []

    def newest_sound(self, warn: Callable[[str], None], stored: int | None = None) -> Checkpoint | None:
        """With `stored`, pass over a checkpoint that covers more trajectories than that, as in a run that was copied
        while it trained."""
        for _, path in sorted(self._by_step().items(), reverse=True):
            try:
                checkpoint = read_checkpoint(path)
            except DamagedCheckpoint as error:
                warn(f"{error} Falling back to what came before it.")
                continue
            if stored is None or checkpoint.source.trajectories <= stored:
                return checkpoint
            warn(f"{path} is newer than the buffer. Falling back to what came before it.")
            self._ahead.append(path)
        return None

    def set_aside_those_ahead(self) -> None:
        """Keep the checkpoints that `newest_sound` passed over, under names that no resume takes."""
        while self._ahead:
            path = self._ahead.pop()
            path.replace(path.with_name(f"ahead-{path.name}"))

    def stored_best(self) -> Checkpoint | None:
        with suppress(DamagedCheckpoint):
            return read_checkpoint(self.best)
        return None

    def keep_if_best(self, checkpoint: Checkpoint) -> None:
        """Compare with the file, which after a kill may be better than any evaluation that the run remembers."""
        if self._best_return is None:
            best = self.stored_best()
            self._best_return = best.evaluation["return"] if best else -math.inf
        if checkpoint.evaluation["return"] > self._best_return:
            source = replace(checkpoint.source, trail=(), env_calls=())
            write_checkpoint(self.best, replace(checkpoint, source=source, callbacks={}))
            self._best_return = checkpoint.evaluation["return"]

    def save(self, checkpoint: Checkpoint, previous: Checkpoint | None) -> None:
        """Write a checkpoint, and delete all others except the `previous` one."""
        write_checkpoint(self._folder / f"step-{checkpoint.env_steps:012d}.pt", checkpoint)
        for step, path in self._by_step().items():
            if step not in (checkpoint.env_steps, previous and previous.env_steps):
                path.unlink()

    def _by_step(self) -> dict[int, Path]:
        return {int(path.stem.removeprefix("step-")): path for path in self._folder.glob(f"step-{'[0-9]' * 12}.pt")}
