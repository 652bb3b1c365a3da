"""The Python entry points."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from embodied_sac.errors import require
from embodied_sac.launch import job
from embodied_sac.launch.arguments import parse_train_arguments
from embodied_sac.launch.composition import Composer
from embodied_sac.training.folder import RunFolder
from embodied_sac.training.plan import is_sweep

if TYPE_CHECKING:
    import gymnasium as gym

    from embodied_sac.reporting.scoring import Evaluation
    from embodied_sac.training.policy import Policy


@dataclass(frozen=True)
class Run:
    dir: Path
    summary: dict[str, Any]


def train(overrides: Sequence[str] = (), make_env: Callable[..., gym.Env] | None = None) -> Run:
    """One run of `embodied-sac train`, from the same arguments. `make_env(**env.kwargs)` stands in for `env.id`.

    Raises InputError for a mistake in the config, RunError for a NaN or a full disk, and KeyboardInterrupt after a
    clean stop on a signal.
    """
    arguments = parse_train_arguments(_listed(overrides))
    require(not (arguments.multirun or arguments.cfg), "train() makes one run: -m and --cfg are for the command line.")
    return Run(*job.train(Composer(arguments.config_dir, arguments.config_name), arguments.overrides, make_env))


def resume(
    dir: str | os.PathLike[str],
    make_env: Callable[..., gym.Env] | None = None,
    overrides: Sequence[str] = (),
    trust: bool = False,
) -> Run:
    """Go on with the run in `dir`, as `embodied-sac resume` does. `["runner.total_steps=N"]` extends it.

    `trust` allows a run that somebody else made to call whatever its config names.
    """
    folder = RunFolder(dir)
    require(not is_sweep(folder.path), f"{folder.path} is a sweep. Give one job's folder, or: {folder.resume_command}")
    return Run(folder.path, job.resume(folder, _listed(overrides), make_env, trust))


def load_policy(dir: str | os.PathLike[str], which: Literal["final", "best"] = "final", trust: bool = False) -> Policy:
    """Load the policy of the run's newest checkpoint, or the one that had the best evaluation.

    `trust` allows a run that somebody else made to call whatever its config names.
    """
    from embodied_sac.training import policy

    return policy.load_policy(RunFolder(dir), which, trust)


def evaluate(
    dir: str | os.PathLike[str],
    episodes: int | None = None,
    which: Literal["final", "best"] = "final",
    video: str | os.PathLike[str] | None = None,
    seed: int | None = None,
    make_env: Callable[..., gym.Env] | None = None,
    trust: bool = False,
) -> Evaluation:
    """Play the run's policy, as `embodied-sac eval` does: by default in the episodes of the run's own evaluations."""
    from embodied_sac.reporting import scoring

    return scoring.evaluate(RunFolder(dir), episodes, which, Path(video) if video else None, seed, make_env, trust)


def record(
    dir: str | os.PathLike[str],
    destination: str | os.PathLike[str],
    episodes: int = 20,
    which: Literal["final", "best"] = "final",
    successful: bool = False,
    make_env: Callable[..., gym.Env] | None = None,
    trust: bool = False,
) -> str:
    """Store episodes of the run's policy as a new buffer, as `embodied-sac buffer record` does. Returns a summary."""
    from embodied_sac.training import recording

    return recording.record(RunFolder(dir), Path(destination), episodes, which, successful, make_env, trust)


def _listed(overrides: Sequence[str]) -> list[str]:
    require(not isinstance(overrides, str), f"overrides must be a list, such as [{overrides!r}].")
    return list(overrides)
