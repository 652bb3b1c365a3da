"""A vector env whose envs are divided among subprocesses, which step in parallel."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np

from embodied_sac.envs.calls import EnvCall
from embodied_sac.envs.spec import EnvSpec
from embodied_sac.envs.vector_env import StepResult, VectorEnv
from embodied_sac.errors import require
from embodied_sac.spaces import Observation
from embodied_sac.system.processes import Call, Child
from embodied_sac.trajectory import joined_info


class SubprocessVectorEnv(VectorEnv):
    def __init__(self, open_share: Callable[[Sequence[str]], VectorEnv], names: Sequence[str], processes: int) -> None:
        shares = np.array_split(np.arange(len(names)), processes)
        self._firsts = [int(share[0]) for share in shares]
        self._owner = np.repeat(np.arange(processes), [len(share) for share in shares])
        with ExitStack() as stack:

            def start(number: int) -> Child:
                own = [names[n] for n in shares[number].tolist()]
                child = Child(f"env process {number}", lambda: _ProcessEnvs(open_share(own)))
                stack.callback(child.close)
                return child

            # The first process starts alone, so that an env that may be a real robot is refused before a second
            # instance is opened.
            first = start(0)
            first.started()
            self._children = [first, *map(start, range(1, processes))]
            for child in self._children[1:]:
                child.started()
            super().__init__(replace(first.submit(Call("spec"))(), processes=processes), names)
            self.resources.push(stack.pop_all())

    def compute_reward(self, achieved: np.ndarray, desired: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._children[0].submit(Call("compute_reward", achieved, desired))()

    def call(self, call: EnvCall) -> None:
        for reply in [child.submit(Call("call", call)) for child in self._children]:
            reply()

    def check_call(self, call: EnvCall) -> str | None:
        return self._children[0].submit(Call("check_call", call))()

    def close(self) -> None:
        for child in self._children:
            child.hang_up()
        super().close()

    def _reset(self, seeds: Mapping[int, int]) -> list[int]:
        self._ask("reset", np.array(list(seeds.values())), np.array(list(seeds)))
        return list(seeds)

    def _step(self, actions: np.ndarray, which: np.ndarray) -> StepResult:
        *columns, infos = zip(*(results := self._ask("step", actions, which)), strict=True)
        info = joined_info(infos, [result.reward.shape for result in results])
        return StepResult._make([*map(np.concatenate, columns), info])

    def _ask(self, method: str, values: np.ndarray, which: np.ndarray) -> list[Any]:
        """Call `method` in each process that owns one of the envs `which`, and store the observations that come back.

        `which` must be ascending, so that the answers are in the same order as `which`.
        """
        asked = {int(owner): self._owner[which] == owner for owner in np.unique(self._owner[which])}
        replies = [
            self._children[owner].submit(Call(method, values[rows], which[rows] - self._firsts[owner]))
            for owner, rows in asked.items()
        ]
        answers = []
        for reply, rows in zip(replies, asked.values(), strict=True):
            observation, answer = reply()
            for name, part in observation.items():
                self.observation[name][which[rows]] = part
            answers.append(answer)
        return answers


class _ProcessEnvs:
    """This object serves the envs of one subprocess. `reset` and `step` also return the envs' new observations."""

    def __init__(self, vector_env: VectorEnv) -> None:
        require(not vector_env.spec.batched, "env.processes does not apply to a batched simulator.")
        self._vector_env, self.compute_reward, self.close = vector_env, vector_env.compute_reward, vector_env.close
        self.call, self.check_call = vector_env.call, vector_env.check_call

    def spec(self) -> EnvSpec:
        return self._vector_env.spec

    def reset(self, seeds: np.ndarray, which: np.ndarray) -> tuple[Observation, None]:
        self._vector_env.reset(dict(zip(which.tolist(), seeds.tolist(), strict=True)))
        return self._vector_env.rows(which), None

    def step(self, actions: np.ndarray, which: np.ndarray) -> tuple[Observation, StepResult]:
        outcome = self._vector_env.step(actions, which)
        return self._vector_env.rows(which), outcome
