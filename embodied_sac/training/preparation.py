"""Opening and checking all that a run needs, and then making the first writes to its folder."""

import secrets
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from typing import Any

import torch

from embodied_sac.agents.learner import Learner
from embodied_sac.agents.train_state import TrainState
from embodied_sac.collection.easing import EaseIn, ease_in_for
from embodied_sac.config import variables
from embodied_sac.errors import require
from embodied_sac.networks.execution import Backend, hardware
from embodied_sac.randomness import Stream, reset_seed
from embodied_sac.replay.sampling import Hindsight
from embodied_sac.runs.folder import Record
from embodied_sac.sources import budget
from embodied_sac.sources.blank_batches import blank_batches
from embodied_sac.sources.hindsight import hindsight_for
from embodied_sac.sources.stored_data import DataToLoad, StoredData
from embodied_sac.spaces import Spaces
from embodied_sac.system import files, machine
from embodied_sac.system.devices import repeatable_arithmetic
from embodied_sac.training import exactness, warm_start
from embodied_sac.training.backend import choose_backend, learners_cores
from embodied_sac.training.callback_state import TrackedCallback
from embodied_sac.training.callbacks import make_callbacks
from embodied_sac.training.checkpoints import Checkpoints
from embodied_sac.training.env_setup import OpenEnvs, open_envs
from embodied_sac.training.loggers import Logger, logger_for, require_logger
from embodied_sac.training.record_keeper import RecordKeeper
from embodied_sac.training.reopening import Past
from embodied_sac.training.request import RunRequest


@dataclass(frozen=True)
class Parts:
    envs: OpenEnvs
    learner: Learner
    why_compiled: str
    callbacks: list[TrackedCallback]
    hindsight: Hindsight | None
    ease_in: EaseIn | None
    to_load: DataToLoad | None
    first_weights: TrainState | None


@dataclass(frozen=True)
class OpenRun:
    """A run whose folder this process has begun to write."""

    keeper: RecordKeeper
    data: StoredData
    logger: Logger | None


def checked_parts(request: RunRequest, past: Past, resources: ExitStack) -> Parts:
    """Refuse all that can be refused. Nothing is written."""
    config = request.config
    require_logger(config)
    callbacks = make_callbacks(config, request.callbacks)
    # A simulator that is seeded only as it is made must not play its first episodes again after a resume.
    seed = reset_seed(config.seed, Stream.EPISODE, past.trajectories, past.env_steps, 0)
    # A user's program may have patched a simulator in ways that a subprocess would not repeat.
    cores = 1 if request.is_from_python else learners_cores(config, request.parallel_jobs)
    envs = open_envs(config, request.make_env, seed, cores, request.stop, resources, request.display.say)
    spec, spaces = envs.pool.spec, envs.pool.spec.spaces
    hindsight, ease_in = hindsight_for(config, spec, envs.compute_reward), ease_in_for(config, spec, past.env_steps)
    budget.require_room(config, spaces)
    budget.require_disk(config, spaces, past.own_trajectories)
    backend, why = choose_backend(config, Backend(**past.record.chosen) if past.record else None, request.parallel_jobs)
    resources.callback(torch.set_num_threads, torch.get_num_threads())
    torch.set_num_threads(backend.threads)
    resources.enter_context(repeatable_arithmetic())
    learner = Learner(config, spaces, backend)
    if past.record:
        spaces.require_same(Spaces.from_plain(past.record.spaces), "the env", "the stored run")
    else:
        learner.agent.encoder.refuse_flattened_images()
    to_load, weights = (
        (None, None) if past.data else (DataToLoad.find(config, spaces), warm_start.find_weights(learner))
    )
    if config.has_own_code:
        learner.check(blank_batches)
    return Parts(envs, learner, why, callbacks, hindsight, ease_in, to_load, weights)


def begin(request: RunRequest, past: Past, parts: Parts, checkpoints: Checkpoints, resources: ExitStack) -> OpenRun:
    """Create the run's folder, or note in it what has changed."""
    config, folder, spec, backend = request.config, request.folder, parts.envs.pool.spec, parts.learner.backend
    circumstances: dict[str, Any] = {
        "versions": machine.package_versions(),
        "hardware": hardware(backend.device),
        "chosen": asdict(backend),
        "simulator": spec.simulator,
        "code": (past.record.code if past.record else {}) | exactness.code_digests(config),
        "variables": variables.signature_of(config.env),
        "python_callbacks": [type(callback).__name__ for callback in request.callbacks],
    }
    if not (record := past.record):
        folder.require_free()
        resources.enter_context(files.lock(folder.path))
        require(not folder.has_run(), f"{folder.path} is in use: another process has just started a run there.")
        record = Record(
            run_id=secrets.token_hex(8),
            overrides=request.overrides,
            git_commit=machine.git_commit(),
            env_class=spec.env_class,
            spaces=spec.spaces.to_plain(),
            horizons=[[0, config.runner.total_steps]],
            make_env=request.env_fingerprint,
            **circumstances,
        )
    has_history = bool(past.saved or past.own_trajectories > 0)
    keeper = RecordKeeper(config, folder, record, request.display, request.env_fingerprint, has_history)
    folder.summary.unlink(missing_ok=True)
    checkpoints.set_aside_those_ahead()
    keeper.note(past.changes, **circumstances)
    if not (data := past.data):
        assert parts.to_load is not None
        parts.to_load.copy_into(folder)
        warm_start.store_weights(folder, parts.first_weights)
        data = StoredData(config, folder, record)
        data.open_demos()
        data.note_loaded()
        keeper.write()
    return OpenRun(keeper, data, logger_for(config, record, past.env_steps, request.display.say))
