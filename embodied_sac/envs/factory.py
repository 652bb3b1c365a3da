"""Building a vector env from the config: in this process, in subprocesses, or batched by its simulator.

The modules for batches are imported only where they are used, so that an env's subprocess need not load torch.
"""

import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium as gym
from gymnasium.vector import SyncVectorEnv

from embodied_sac.config.schema import EnvConfig
from embodied_sac.envs.goal_checks import CheckedGoals
from embodied_sac.envs.layers import (
    has_only_known_code,
    is_known_class,
    is_known_id,
    layers,
    refuse_running_statistics,
    unknown_layer,
)
from embodied_sac.envs.logged_info import InfoReader
from embodied_sac.envs.making import EnvMaker, MakeEnv, dressed, require_seeded_reset, with_wrappers
from embodied_sac.envs.robot_lock import RobotLock
from embodied_sac.envs.spec import describe, require_one_instance
from embodied_sac.envs.subprocesses import SubprocessVectorEnv
from embodied_sac.envs.vector_env import LocalVectorEnv, VectorEnv
from embodied_sac.errors import require
from embodied_sac.system.fingerprints import fingerprint

ENVS_PER_PROCESS = 8
"""With fewer envs than this, a subprocess spends too much of each step on its messages."""


class VectorEnvFactory:
    """This factory opens vector envs, in this process or in any process that it is sent to.

    An env that may be a real robot is locked before it is made, and only one instance of it is ever opened. With
    `relabels`, each goal env is wrapped in checks of what hindsight relabelling assumes.
    """

    def __init__(self, config: EnvConfig, make_env: MakeEnv | None, relabels: bool = False) -> None:
        require(
            not (make_env and config.batched),
            "env.batched does not apply to make_env, which can return a vector env itself. Leave env.batched null.",
        )
        if config.simulator is False:
            require_one_instance(config, None)
        self._config, self._maker, self._relabels = config, EnvMaker(config, make_env), relabels
        self._owner = os.getpid()
        self._robots = [name] if (name := robot_name(config)) else _names_of_factory(make_env)

    def with_processes(self, processes: int) -> "VectorEnvFactory":
        changed = copy(self)
        changed._config = replace(self._config, processes=processes)
        return changed

    def sharing_out_among(self, cores: int) -> "VectorEnvFactory":
        """Decide `env.processes=auto`, which otherwise means none. A user's own code is not moved unasked."""
        config, spec = self._config, self._maker.spec
        is_movable = spec and has_only_known_code(spec) and not (config.wrappers or config.batched)
        processes = min(cores, config.num_envs // ENVS_PER_PROCESS)
        return self.with_processes(processes) if config.processes == "auto" and is_movable and processes > 1 else self

    def open(self, size: int, seed: int, evaluation: bool = False, first: int = 0) -> VectorEnv:
        """Open a vector env of `size` envs, whose names are numbered from `first`.

        `seed` is used only by simulators that are seeded when they are made. A vector env that `make_env` returns keeps
        its own size, and a robot's vector env has one env.
        """
        names = self._names(evaluation, range(first, first + size))
        if (processes := self._config.processes) not in ("auto", 0):
            require(not self._config.batched, "env.processes does not apply to a batched simulator.")
            return SubprocessVectorEnv(partial(self._local, seed, evaluation), names, min(size, int(processes)))
        return self._local(seed, evaluation, names)

    def _local(self, seed: int, evaluation: bool, names: Sequence[str]) -> VectorEnv:
        config = self._config
        self._maker.prepare_process()
        with ExitStack() as stack:
            if config.batched:
                env, simulator = self._make_batch(stack, seed, evaluation, len(names))
            else:
                env, simulator = self._make_first_env(stack, partial(self._maker.make, evaluation))
            if isinstance(env, gym.vector.VectorEnv):
                vector_env = self._batched(stack, env, simulator, evaluation, len(names))
            else:
                envs = [self._wrapped(stack, env)]
                spec = describe(config, envs[0], simulator)
                names = names if simulator else names[:1]
                envs += [self._wrapped(stack, self._maker.make(evaluation)) for _ in names[1:]]
                vector_env = LocalVectorEnv(spec, names, envs)
            if config.log_info and not evaluation:
                vector_env.info_reader = InfoReader(config.log_info)
            vector_env.resources.push(stack.pop_all())
        return vector_env

    def _is_surely_simulator(self) -> bool:
        config, spec = self._config, self._maker.spec
        if config.simulator != "auto":
            return config.simulator
        return config.batched not in (None, "gymnasium") or bool(spec and is_known_id(spec))

    def _make_first_env(self, stack: ExitStack, make: Callable[[], Any]) -> tuple[Any, bool]:
        """Make the first env, and return it with whether it is a simulator. A robot's locks are put on `stack`."""
        config = self._config
        if self._is_surely_simulator():
            return make(), True
        locks: dict[str, RobotLock] = {}

        def claim(names: list[str], drives: bool) -> None:
            for name in names:
                if name not in locks:
                    locks[name] = stack.enter_context(closing(RobotLock(name, self._owner)))
                    locks[name].acquire()
                if drives:
                    locks[name].drive()

        claim(self._robots, drives=config.simulator is False)
        env = make()
        try:
            if not (unknown := unknown_layer(env)) and config.simulator == "auto":
                for lock in locks.values():
                    lock.close()
                return env, True
            require_one_instance(config, unknown)
            claim(self._robots if robot_name(config) else [*self._robots, *_names_of_env(env)], drives=True)
        except BaseException:
            env.close()
            raise
        return env, False

    def _make_batch(self, stack: ExitStack, seed: int, evaluation: bool, size: int) -> tuple[Any, bool]:
        """Make a batch of `size` envs, and return it with whether it is a simulator.

        A batch opens all of its envs at once, so an id that may be a robot is first inspected in a batch of one.
        """

        from embodied_sac.envs.suites import make_batched

        def make(size: int) -> gym.vector.VectorEnv:
            with self._maker.arguments(evaluation) as kwargs:
                return make_batched(self._config, self._maker.spec, size, seed, evaluation, kwargs)

        if self._is_surely_simulator():
            return make(size), True
        env, simulator = self._make_first_env(stack, partial(make, 1))
        if simulator and size > 1:
            env.close()
            env = make(size)
        return env, simulator

    def _wrapped(self, stack: ExitStack, env: gym.Env) -> gym.Env:
        check = partial(CheckedGoals.around, action_repeat=self._config.action_repeat) if self._relabels else None
        env = stack.enter_context(dressed(env, self._config, check))
        refuse_running_statistics(env)
        return env

    def _batched(
        self, stack: ExitStack, env: gym.vector.VectorEnv, simulator: bool, evaluation: bool, size: int
    ) -> VectorEnv:
        from embodied_sac.envs.batched import BatchedVectorEnv

        config = self._config
        stack.callback(lambda: env.close())
        require(
            evaluation or env.num_envs == size,
            f"make_env returned a batch of {env.num_envs} envs: say "
            f"env.num_envs={env.num_envs * config.num_envs // size}.",
        )
        if not simulator:
            require_one_instance(replace(config, num_envs=env.num_envs), unknown_layer(env))
        if isinstance(env.unwrapped, SyncVectorEnv):
            require_seeded_reset(env.unwrapped.envs[0], ["seed", "options"])
        env = with_wrappers(env, config, gym.vector.VectorEnv)
        refuse_running_statistics(env)
        return BatchedVectorEnv(config, self._names(evaluation, range(env.num_envs)), env, simulator)

    def _names(self, evaluation: bool, numbers: range) -> list[str]:
        return [f"{'evaluation env' if evaluation else 'env'} {n} ({self._config.id or 'make_env'})" for n in numbers]


def robot_name(config: EnvConfig) -> str | None:
    """Return the name under which the env is locked. An id names the same robot with or without its module prefix."""
    return config.robot_name or (config.id and config.id.rpartition(":")[2])


def _names_of_factory(make_env: Any) -> list[str]:
    """Return the names to lock before `make_env` is called.

    Only a class reveals which robot it will make, so any other callable is locked under its fingerprint.
    """
    while isinstance(make_env, partial):
        make_env = make_env.func
    if isinstance(make_env, type):
        return _names_of_class(make_env)
    return [f"from make_env {fingerprint(getattr(make_env, '__code__', make_env))}"]


def _names_of_env(env: Any) -> list[str]:
    """Return the lock names that another function or an id would use for the robot that `make_env` has made."""
    unknown = [layer for layer in layers(env) if not is_known_class(type(layer))]
    ids = [spec.id] if (spec := env.unwrapped.spec) and not is_known_id(spec) else []
    return ids or (_names_of_class(type(unknown[-1])) if unknown else [])


def _names_of_class(kind: type) -> list[str]:
    entry_points = (kind, f"{kind.__module__}:{kind.__qualname__}")
    ids = [spec.id for spec in gym.registry.values() if spec.entry_point in entry_points]
    return [f"{kind.__module__}.{kind.__qualname__}", *sorted(ids)]
