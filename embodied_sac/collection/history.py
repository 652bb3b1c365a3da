"""Frame stacking while acting."""

from typing import Any

from embodied_sac.spaces import Observation, Spaces


class History:
    """Each env's latest observations, oldest first. Before an episode has that many, its first is repeated."""

    def __init__(self, spaces: Spaces, envs: int, frames: int) -> None:
        self._frames, self._stacks = frames, spaces.stacked(frames).empty_observation(envs)

    def begin(self, which: Any, observation: Observation) -> None:
        """`observation` has a row for every env, of which the rows `which` count."""
        for name, stack in self._stacks.items():
            stack[which] = observation[name][which, None] if self._frames > 1 else observation[name][which]

    def push(self, which: Any, observation: Observation) -> None:
        if self._frames == 1:
            return self.begin(which, observation)
        for name, stack in self._stacks.items():
            stack[which, :-1] = stack[which, 1:]
            stack[which, -1] = observation[name][which]

    def rows(self, which: Any) -> Observation:
        return {name: stack[which] for name, stack in self._stacks.items()}
