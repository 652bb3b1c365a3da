"""The state of a run between two rounds, and the files that hold it."""

import io
import pickle
import zipfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from embodied_sac.algorithms.learner import State
from embodied_sac.collection.episodes import Episodes
from embodied_sac.devices import to_device
from embodied_sac.errors import InputError, require_format
from embodied_sac.files import write_atomically
from embodied_sac.trajectory import Trajectory

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Checkpoint:
    learner: State
    episodes: Episodes
    trajectories: int
    """The number of the next trajectory."""
    env_steps: int = 0
    lagging: tuple[dict[str, Any], ...] = ()
    """The actor's `tensors` and the `updates` from before the latest rounds, if collection lags."""
    trail: tuple[Trajectory, ...] = ()
    """Without a buffer: the rounds since the oldest open episode began. Only the last has its observations."""
    was_assisted: bool = False
    recent_returns: list[float] = field(default_factory=list)
    evaluation: dict[str, float] = field(default_factory=dict)
    evaluated_at: int | None = None
    best_return: float | None = None
    metrics_bytes: int = 0
    wall_seconds: float = 0.0
    eval_seconds: float = 0.0
    learning_seconds: float = 0.0
    learning_steps: int = 0
    collecting_seconds: float = 0.0


class DamagedCheckpoint(InputError):
    pass


def write_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    plain = vars(checkpoint) | {"episodes": vars(checkpoint.episodes), "format_version": FORMAT_VERSION}
    plain["trail"] = [vars(trajectory.map(torch.from_numpy)) for trajectory in checkpoint.trail]
    memory = io.BytesIO()
    torch.save(to_device(plain, "cpu"), memory)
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
    require_format(version, FORMAT_VERSION, path)
    trail = tuple(Trajectory(**columns).map(torch.Tensor.numpy) for columns in plain["trail"])
    return Checkpoint(**plain | {"episodes": Episodes(**plain["episodes"]), "trail": trail})


class Checkpoints:
    """The latest two, and the one with the best evaluation."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.best = folder / "best.pt"

    def newest_sound(self, warn: Callable[[str], None]) -> Checkpoint | None:
        for _, path in sorted(self._by_step().items(), reverse=True):
            try:
                return read_checkpoint(path)
            except DamagedCheckpoint as error:
                warn(f"{error} Falling back to what came before it.")
        return None

    def save(self, checkpoint: Checkpoint, previous: Checkpoint | None) -> None:
        """Afterwards only these two are left."""
        write_checkpoint(self._folder / f"step-{checkpoint.env_steps:012d}.pt", checkpoint)
        for step, path in self._by_step().items():
            if step not in (checkpoint.env_steps, previous and previous.env_steps):
                path.unlink()

    def _by_step(self) -> dict[int, Path]:
        return {int(path.stem.removeprefix("step-")): path for path in self._folder.glob(f"step-{'[0-9]' * 12}.pt")}
