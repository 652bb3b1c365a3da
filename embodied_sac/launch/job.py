"""Starting or resuming one run."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra._internal.callbacks import Callbacks
from hydra.core.utils import JobStatus, run_job
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig

from embodied_sac.config import variables
from embodied_sac.config.schema import Config
from embodied_sac.errors import RunError, require
from embodied_sac.launch.composition import Composer, output_dir, resolve, with_overrides
from embodied_sac.runs.folder import CHANGEABLE, RunFolder, differences, is_learning_rate
from embodied_sac.runs.trust import read_trusted
from embodied_sac.system.display import Display
from embodied_sac.system.fingerprints import fingerprint
from embodied_sac.system.signals import StopRequests
from embodied_sac.training.callback import Callback

Summary = dict[str, Any]


@dataclass(frozen=True)
class JobSlot:
    """A job's place in a sweep."""

    label: str = ""
    parallel_jobs: int = 1
    stop_file: Path | None = None


@dataclass(frozen=True)
class FromPython:
    """What only the Python API can give. `callbacks` is None if the user has not said which they want."""

    make_env: Callable[..., Any] | None = None
    callbacks: Sequence[Callback] | None = None


ALONE, NOTHING = JobSlot(), FromPython()


def train(composer: Composer, overrides: Sequence[str], given: FromPython = NOTHING) -> tuple[Path, Summary]:
    """Train one run as a Hydra job, so that the callbacks and settings under `hydra` apply."""
    composed = composer.compose([*overrides, "env.id=null"] if given.make_env else overrides)
    composer.require_dir_used()
    require(
        composed.hydra.mode != RunMode.MULTIRUN, "hydra.mode is MULTIRUN: start a sweep with `embodied-sac train -m`."
    )
    path = composed.hydra.run.dir = output_dir(composed, "hydra.run.dir")
    composed.hydra.mode = RunMode.RUN
    config = resolve(composed, path)
    folder = RunFolder(path)
    if not folder.has_run():
        folder.require_free()
    created = [parent for parent in (folder.path, *folder.path.parents) if not parent.exists()]

    def task(_: DictConfig) -> Summary:
        return start(config, given, with_preset(overrides, composed.hydra), ALONE)

    callbacks = Callbacks(composed)
    callbacks.on_run_start(config=composed, config_name=composed.hydra.job.config_name)
    try:
        context = HydraContext(composer.loader, callbacks)
        result = run_job(task, composed, "hydra.run.dir", None, context, configure_logging=False)
    finally:
        # Hydra makes the folder first, and a refused run should leave none.
        with suppress(OSError):
            for parent in created:
                parent.rmdir()
    callbacks.on_run_end(config=composed, config_name=composed.hydra.job.config_name, job_return=result)
    if result.status is JobStatus.FAILED:
        raise result._return_value
    return folder.path, result.return_value


def with_preset(overrides: Sequence[str], hydra: Any) -> list[str]:
    """Return the overrides for the run's record, which name the algorithm's preset even if a file chose it."""
    is_named = any(line.startswith("algorithm=") for line in overrides)
    return [*[f"algorithm={hydra.runtime.choices.get('algorithm')}"] * (not is_named), *overrides]


def start(config: Config, given: FromPython, overrides: list[str], slot: JobSlot) -> Summary:
    """Begin the run, or go on with it if its folder holds the same one."""
    folder, make_env = RunFolder(config.run_dir), given.make_env
    env_fingerprint = fingerprint(make_env) if make_env else None
    if folder.has_run():
        stored, record = folder.read()
        changed = differences(stored, config)
        lines = [f"  {key} is {old!r} there and {new!r} here" for key, (old, new) in changed.items()]
        if record.make_env not in (None, env_fingerprint):
            lines.append("  make_env is another function there, or its code or its values have changed")
        if record.variables != variables.signature_of(config.env) and folder.status() == "finished":
            lines.append(f"  {', '.join(variables.values_of(config.env))} had another value there")
        resume = f"embodied_sac.resume({str(folder.path)!r}, make_env=...)" if make_env else folder.resume_command
        advice = f"Name another run_dir, or go on with that run: {resume} [runner.total_steps=N]"
        require(not lines, "\n".join([f"{folder.path} holds a run with a different config:", *lines, advice]))
        _require_callbacks(folder, given)
    return _run(config, given, env_fingerprint, overrides, slot)


def resume(
    folder: RunFolder,
    changes: Sequence[str],
    given: FromPython,
    trust: bool,
    slot: JobSlot = ALONE,
) -> Summary:
    config, make_env = changed(read_trusted(folder, "train", trust), changes), given.make_env
    require(
        config.env.id or make_env,
        f"{folder.path} was trained with make_env: call embodied_sac.resume(dir, make_env=...) from Python.",
    )
    _require_callbacks(folder, given)
    return _run(config, given, fingerprint(make_env) if make_env else None, [], slot)


def _require_callbacks(folder: RunFolder, given: FromPython) -> None:
    """A run must not lose its curriculum because the user forgot to give it again."""
    names = folder.read()[1].python_callbacks
    require(
        given.callbacks is not None or not names,
        f"{folder.path} was trained with callbacks from Python ({', '.join(names)}). Give them again, with "
        "embodied_sac.resume(dir, callbacks=[...]), or give callbacks=[] to go on without them.",
    )


def changed(stored: Config, changes: Sequence[str]) -> Config:
    config = with_overrides(stored, changes)
    refused = [key for key in differences(stored, config) if not (key in CHANGEABLE or is_learning_rate(key))]
    require(
        not refused and config.run_dir == stored.run_dir,
        f"A resume cannot change {', '.join(refused) or 'run_dir'}. It can change the learning rates, and "
        f"{', '.join(CHANGEABLE)}. For other settings, start a new run with algorithm.replay_buffer.load_path and "
        "runner.init_from.",
    )
    return config


def _run(
    config: Config,
    given: FromPython,
    env_fingerprint: str | None,
    overrides: list[str],
    slot: JobSlot,
) -> Summary:
    began = time.monotonic()
    with StopRequests(slot.stop_file) as stop:
        # Importing torch takes seconds, and an exception in the middle of it can abort the process.
        with stop.deferred():
            from embodied_sac.training.request import RunRequest
            from embodied_sac.training.session import run_session
        stop.check()
        display = Display(slot.label, bar=slot.parallel_jobs == 1)
        try:
            make_env, callbacks, jobs = given.make_env, given.callbacks or (), slot.parallel_jobs
            is_from_python = given is not NOTHING
            return run_session(
                RunRequest(
                    config, make_env, env_fingerprint, callbacks, is_from_python, overrides, jobs, display, stop, began
                )
            )
        except SystemExit as error:
            raise RunError(f"The env, an agent or a callback called sys.exit({error.code!r}).") from error
        except Exception as error:
            error.args = tuple(variables.concealed(arg, config.env) if type(arg) is str else arg for arg in error.args)
            raise
