"""A fleet whose envs are shared out among processes, which step at the same time."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from embodied_sac.envs.describing import Facts
from embodied_sac.envs.fleet import Fleet, Outcome
from embodied_sac.errors import require
from embodied_sac.processes import Child
from embodied_sac.spaces import Observation


class SubprocessFleet(Fleet):
    def __init__(self, open_share: Callable[[Sequence[str]], Fleet], names: Sequence[str], processes: int) -> None:
        shares = np.array_split(np.arange(len(names)), processes)
        self._firsts = [int(share[0]) for share in shares]
        self._owner = np.repeat(np.arange(processes), [len(share) for share in shares])
        with ExitStack() as stack:

            def start(number: int) -> Child:
                own = [names[n] for n in shares[number]]
                child = Child(f"env process {number}", lambda: _Share(open_share(own)))
                stack.callback(child.close)
                return child

            # The first goes alone: if the env may be a real robot, it refuses before a second is opened.
            first = start(0)
            first.result()
            self._children = [first, *map(start, range(1, processes))]
            for child in self._children[1:]:
                child.result()
            super().__init__(first.call("facts"), names)
            self.resources.push(stack.pop_all())

    def judge_goals(self, achieved: np.ndarray, desired: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._children[0].call("judge_goals", achieved, desired)

    def close(self) -> None:
        for child in self._children:
            child.hang_up()
        super().close()

    def _reset(self, seeds: Mapping[int, int]) -> list[int]:
        self._ask("reset", np.array(list(seeds.values())), np.array(list(seeds)))
        return list(seeds)

    def _step(self, actions: np.ndarray, which: np.ndarray) -> Outcome:
        return Outcome(*map(np.concatenate, zip(*self._ask("step", actions, which), strict=True)))

    def _ask(self, method: str, values: np.ndarray, which: np.ndarray) -> list[Any]:
        """`which` is ascending, so the answers are in its order."""
        asked = {int(owner): self._owner[which] == owner for owner in np.unique(self._owner[which])}
        for owner, rows in asked.items():
            self._children[owner].submit(method, values[rows], which[rows] - self._firsts[owner])
        answers = []
        for owner, rows in asked.items():
            observation, answer = self._children[owner].result()
            for name, part in observation.items():
                self.observation[name][which[rows]] = part
            answers.append(answer)
        return answers


class _Share:
    """One process's envs. Each answer brings their observations along."""

    def __init__(self, fleet: Fleet) -> None:
        require(not fleet.facts.batched, "env.processes does not apply to a batched simulator.")
        self._fleet, self.judge_goals, self.close = fleet, fleet.judge_goals, fleet.close

    def facts(self) -> Facts:
        return self._fleet.facts

    def reset(self, seeds: np.ndarray, which: np.ndarray) -> tuple[Observation, None]:
        self._fleet.reset(dict(zip(which.tolist(), seeds.tolist(), strict=True)))
        return self._fleet.rows(which), None

    def step(self, actions: np.ndarray, which: np.ndarray) -> tuple[Observation, Outcome]:
        outcome = self._fleet.step(actions, which)
        return self._fleet.rows(which), outcome
