"""One env behind a checked interface: what it returns is copied out as named arrays, and is finite."""

import reprlib
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from embodied_sac.errors import RunError
from embodied_sac.spaces import Observation, copy_observation

RESET = ("observation", "info")
STEP = ("observation", "reward", "terminated", "truncated", "info")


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
        observation, _ = self._unpacked(self.env.reset(seed=seed), RESET)
        self._take(observation, "at its reset")

    def step(self, action: np.ndarray) -> Outcome:
        if not np.isfinite(action).all():
            raise RunError(f"The learner diverged: it chose the action {action}, which was not sent to {self.name}.")
        result = self.env.step(action.astype(self._action_dtype))
        observation, reward, terminated, truncated, info = self._unpacked(result, STEP)
        self.steps += 1
        when = f"at step {self.steps} of its episode"
        self._take(observation, when)
        success = info.get("is_success", info.get("success")) if info else None
        is_unknown = success is None or (isinstance(success, float | np.floating) and np.isnan(success))
        return Outcome(
            self._number(reward, "the reward", when),
            bool(self._number(terminated, "terminated as", when)),
            bool(self._number(truncated, "truncated as", when)),
            None if is_unknown else bool(self._number(success, "the success", when)),
        )

    def _unpacked(self, result: Any, names: tuple[str, ...]) -> Any:
        if isinstance(result, tuple | list) and len(result) == len(names) and isinstance(result[-1], Mapping | None):
            return result
        raise RunError(f"{self.name} returned {reprlib.repr(result)}, where Gymnasium has ({', '.join(names)}).")

    def _number(self, value: Any, field: str, when: str) -> float:
        with suppress(TypeError, ValueError):
            if abs(number := float(np.asarray(value).item())) < 3e38:
                return number
        raise RunError(f"{self.name} returned {field} {value} {when}, and one finite number is needed.")

    def _take(self, observation: Any, when: str) -> None:
        try:
            copy_observation(observation, self._observation)
        except ValueError as error:
            raise RunError(f"{self.name} returned {error} {when}.") from None
