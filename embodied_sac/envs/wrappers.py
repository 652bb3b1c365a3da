"""The wrappers behind `env.ignore_terminations` and `env.action_repeat`."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym

from embodied_sac.envs.fleet import TAKEOVER


class IgnoreTerminations(gym.Wrapper):
    """An episode goes on to its time limit."""

    def step(self, action: Any) -> Any:
        observation, reward, _, truncated, info = self.env.step(action)
        return observation, reward, False, truncated, info


class ActionRepeat(gym.Wrapper):
    """Holds an action for several steps, or to the episode's end, and sums their rewards. Of a person's
    actions in them, the last one counts."""

    def __init__(self, env: gym.Env, times: int) -> None:
        super().__init__(env)
        self._times = times
        self.should_stop: Callable[[], bool] = bool

    def step(self, action: Any) -> Any:
        total: Any = 0.0
        takeover = {}
        for _ in range(self._times):
            observation, reward, terminated, truncated, info = self.env.step(action)
            total += reward
            if info and info.get(TAKEOVER) is not None:
                takeover = {TAKEOVER: info[TAKEOVER]}
            if terminated or truncated or self.should_stop():
                break
        return observation, total, terminated, truncated, {**(info or {}), **takeover}
