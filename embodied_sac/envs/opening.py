"""From the config to a fleet: in this process, in subprocesses, or batched by its simulator."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium as gym
from gymnasium.vector import VectorEnv

from embodied_sac.config.schema import EnvConfig
from embodied_sac.envs.batched import BatchedFleet, make_batched
from embodied_sac.envs.describing import describe
from embodied_sac.envs.fleet import Fleet, LocalFleet
from embodied_sac.envs.making import MakeEnv, arguments, dressed, maker, with_wrappers
from embodied_sac.envs.pixels import choose_gl
from embodied_sac.envs.subprocesses import SubprocessFleet
from embodied_sac.errors import require


class Opener:
    def __init__(self, config: EnvConfig, make_env: MakeEnv | None) -> None:
        require(not (make_env and config.batched), "make_env can return a vector env as it is: leave env.batched null.")
        if config.pixels:
            choose_gl()
        self._config, self._make = config, None if config.batched else maker(config, make_env)
        self._opened: list[Any] = []

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_opened": []}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if self._config.pixels:
            choose_gl()

    def fleet(self, size: int, seed: int, evaluation: bool = False, first: int = 0) -> Fleet:
        """`seed` is for simulators that are seeded as they are made. A vector env from `make_env` has its own size."""
        config, kind = self._config, "evaluation env" if evaluation else "env"
        names = [f"{kind} {n} ({config.id or 'make_env'})" for n in range(first, first + size)]
        if config.batched:
            with arguments(config, evaluation) as kwargs:
                env = make_batched(config, size, seed, kwargs)
            return self._batched(env, evaluation, size)
        if config.processes:
            remote = Opener(replace(config, processes=0), self._make)
            return SubprocessFleet(partial(remote._local, evaluation), names, min(size, config.processes))
        return self._local(evaluation, names)

    def _local(self, evaluation: bool, names: Sequence[str]) -> Fleet:
        if isinstance(first := self._made(evaluation), VectorEnv):
            return self._batched(first, evaluation, len(names))
        with ExitStack() as stack:
            envs = [stack.enter_context(dressed(first, self._config))]
            facts = describe(self._config, envs[0])
            envs += [stack.enter_context(dressed(self._made(evaluation), self._config)) for _ in names[1:]]
            stack.pop_all()
        return LocalFleet(facts, names, envs)

    def _made(self, evaluation: bool) -> Any:
        assert self._make is not None
        with arguments(self._config, evaluation) as kwargs:
            env = self._make(**kwargs)
        require(
            isinstance(env, gym.Env | VectorEnv),
            f"make_env must return a gymnasium.Env or a vector env, not {type(env).__name__}.",
        )
        require(
            all(env.unwrapped is not other for other in self._opened),
            "make_env returned the same env twice. For a simulator, each call must make a new one.",
        )
        self._opened.append(env.unwrapped)
        return env

    def _batched(self, env: VectorEnv, evaluation: bool, size: int) -> Fleet:
        config, kind = self._config, "evaluation env" if evaluation else "env"
        try:
            require(
                evaluation or env.num_envs == size,
                f"make_env returned a batch of {env.num_envs} envs: say "
                f"env.num_envs={env.num_envs * config.num_envs // size}.",
            )
            names = [f"{kind} {n} ({config.id or 'make_env'})" for n in range(env.num_envs)]
            return BatchedFleet(config, names, with_wrappers(env, config, VectorEnv))
        except BaseException:
            env.close()
            raise
