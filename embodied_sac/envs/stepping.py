"""One env behind a checked interface: what it returns is copied out as named arrays, and is finite."""

import math
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from embodied_sac.errors import RunError
from embodied_sac.spaces import Observation, copy_observation


class Outcome(NamedTuple):
    reward: float
    terminated: bool
    truncated: bool
    success: bool | None


class CheckedEnv:
    """Writes each observation into its own row of `observations`, which all envs of a batch share."""

    def __init__(self, env: gym.Env, name: str, observations: Observation, row: int) -> None:
        self.env, self.name = env, name
        self.steps = 0
        """Taken in this episode."""
        self._observation = {key: part[row, ...] for key, part in observations.items()}
        self._action_dtype = env.action_space.dtype

    def reset(self, seed: int) -> None:
        self.steps = 0
        self._take(self.env.reset(seed=seed)[0], "at its reset")

    def step(self, action: np.ndarray) -> Outcome:
        if not np.isfinite(action).all():
            raise RunError(f"The learner diverged: it chose the action {action}, which was not sent to {self.name}.")
        observation, reward, terminated, truncated, info = self.env.step(action.astype(self._action_dtype))
        self.steps += 1
        when = f"at step {self.steps} of its episode"
        self._take(observation, when)
        reward = float(np.asarray(reward).item())
        if not math.fabs(reward) < 3e38:
            raise RunError(f"{self.name} returned the reward {reward} {when}.")
        success = info.get("is_success", info.get("success"))
        return Outcome(reward, bool(terminated), bool(truncated), None if success is None else bool(success))

    def _take(self, observation: Any, when: str) -> None:
        try:
            copy_observation(observation, self._observation)
        except ValueError as error:
            raise RunError(f"{self.name} returned {error} {when}.") from None
