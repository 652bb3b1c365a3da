"""Computing the reward that a goal env would have given a step under another goal."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import SyncVectorEnv, VectorEnv, VectorWrapper

from embodied_sac.envs.layers import class_name, package, wrappers
from embodied_sac.envs.reward_flow import passes_reward_on
from embodied_sac.errors import InputError, in_a_line, require
from embodied_sac.spaces import as_numpy
from embodied_sac.system.imports import instructions

HINDSIGHT = "algorithm.hindsight.ratio"
EMPTY_INFO = (
    f"{HINDSIGHT} needs compute_reward(achieved_goal, desired_goal, info) to work with an empty info, and likewise "
    "compute_terminated if there is one"
)
TOLERANCE: dict[str, Any] = {"rtol": 1e-4, "atol": 1e-5}
ROWS_COMPARED_FIRST = 4000


class GoalRewards:
    """This class computes the part of an env's reward that depends on the goal.

    It calls `compute_reward`, and then applies each `RewardWrapper` outside the layer that defines `compute_reward`.
    Any other wrapper outside that layer must leave rewards unchanged, or the env is refused.
    """

    def __init__(self, env: gym.Env) -> None:
        chain: list[Any] = [*wrappers(env), env.unwrapped]
        depth = next(depth for depth, layer in enumerate(chain) if _defines(layer, "compute_reward"))
        self.source = chain[depth]
        self.outside = [layer for layer in reversed(chain[:depth]) if package(layer) != "embodied_sac"]
        self._reward_wrappers = [layer for layer in self.outside if type(layer).step is gym.RewardWrapper.step]
        self.unwrapped = RowByRow(lambda *goals: self.source.compute_reward(*goals, {}))
        self._wrapped = RowByRow(self.wrapped)
        terminating = next((layer for layer in chain if _defines(layer, "compute_terminated")), None)
        # Fetch's compute_terminated always returns False, and calling it for each row would take a tenth of the run's
        # time.
        terminating = None if terminating and _only_returns_false(terminating.compute_terminated) else terminating
        self._terminated = RowByRow(lambda *goals: terminating.compute_terminated(*goals, {})) if terminating else None
        for layer in self.outside:
            require(
                layer in self._reward_wrappers or _leaves_rewards_alone(type(layer)),
                f"{HINDSIGHT} must work out rewards for other goals, and cannot follow what {class_name(layer)}.step "
                "does with the reward. Make that wrapper a gymnasium.RewardWrapper, or give it a compute_reward that "
                "includes its change, or have it return the inner step's reward as it is.",
            )

    def __call__(self, achieved: np.ndarray, desired: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the reward and the termination `[n]` for each pair of goals `[n, ...]`."""
        try:
            reward = self.unwrapped(achieved, desired)
            terminated = self._terminated(achieved, desired) > 0 if self._terminated else np.zeros(len(reward), bool)
        except Exception as error:
            raise InputError(f"{EMPTY_INFO}: {in_a_line(error)}") from error
        if not self._reward_wrappers:
            return reward, terminated
        distinct, places = np.unique(reward, return_inverse=True)
        try:
            return self._wrapped(distinct)[places], terminated
        except Exception as error:
            raise InputError(
                f"{HINDSIGHT} applies {self.wrapper_names} to other goals' rewards, and that failed: "
                f"{in_a_line(error)}. A reward wrapper must keep no state, and read none."
            ) from error

    def wrapped(self, reward: Any) -> Any:
        for wrapper in self._reward_wrappers:
            reward = wrapper.reward(reward)
        return reward

    @property
    def wrapper_names(self) -> str:
        return " and ".join(map(class_name, self._reward_wrappers))


class BatchGoalRewards:
    """This class computes a batched simulator's rewards for other goals, with its own methods or its first env's."""

    @staticmethod
    def can_judge(env: VectorEnv) -> bool:
        """A vector wrapper may change rewards in ways that cannot be followed, so the batch must have none."""
        if isinstance(env, SyncVectorEnv):
            return env.envs[0].has_wrapper_attr("compute_reward")
        return not isinstance(env, VectorWrapper) and hasattr(env, "compute_reward")

    def __init__(self, env: Any, as_given: Callable[[np.ndarray], Any]) -> None:
        self._env, self._as_given = env, as_given
        self._of_first_env = GoalRewards(env.envs[0]) if isinstance(env, SyncVectorEnv) else None

    def __call__(self, achieved: np.ndarray, desired: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self._of_first_env:
            return self._of_first_env(achieved, desired)

        def answer(method: Callable[..., Any]) -> np.ndarray:
            goals = (self._as_given(goal.copy()) for goal in (achieved, desired))
            return np.broadcast_to(as_numpy(method(*goals, {})).astype(float).squeeze(), len(achieved))

        try:
            terminated = answer(getattr(self._env, "compute_terminated", lambda *_: False)) > 0
            return answer(self._env.compute_reward), terminated
        except Exception as error:
            raise InputError(f"{EMPTY_INFO}, for any number of goals at once: {in_a_line(error)}") from error


class RowByRow:
    """This class applies a function to each row of its arguments, in one batched call where that is safe.

    Batched results are compared with row-by-row results: all of the first `ROWS_COMPARED_FIRST` rows, and then a few
    rows of each call. After any disagreement, the function is always called row by row.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self._takes_batches, self._compared = function, True, 0

    def __call__(self, *columns: np.ndarray) -> np.ndarray:
        size, batched = len(columns[0]), None
        if self._takes_batches:
            with suppress(Exception):
                batched = np.asarray(self._function(*(column.copy() for column in columns)), float).reshape(size)
        if batched is not None:
            count = size if self._compared < ROWS_COMPARED_FIRST else min(size, 4)
            rows = np.linspace(0, size - 1, count).astype(int)
            try:
                self._takes_batches = np.allclose(self._each(columns, rows), batched[rows], **TOLERANCE)
            except Exception:
                # The function takes only batches.
                return batched
            self._compared += count * (size > 1)
            if self._takes_batches:
                return batched
        return self._each(columns, np.arange(size))

    def one(self, *row: np.ndarray) -> float:
        try:
            return float(np.ravel(self._function(*row))[0])
        except Exception:
            return float(self(*(value[None] for value in row))[0])

    def _each(self, columns: tuple[np.ndarray, ...], rows: np.ndarray) -> np.ndarray:
        results = list(map(self._function, *(column[rows] for column in columns)))
        return np.array(results, float).reshape(len(rows))


def _only_returns_false(function: Any) -> bool:
    code = getattr(function, "__code__", None)
    steps = [(step.opname, step.argval) for step in instructions(code)] if code else []
    return steps[1:] in ([("LOAD_CONST", False), ("RETURN_VALUE", None)], [("RETURN_CONST", False)])


def _defines(layer: Any, name: str) -> bool:
    """Tell whether `layer` itself defines `name`, ignoring what its `__getattr__` forwards from an inner layer."""
    return inspect.getattr_static(layer, name, None) is not None


def _leaves_rewards_alone(kind: type) -> bool:
    steps = [vars(base)["step"] for base in kind.__mro__ if "step" in vars(base) and base is not gym.Env]
    return all(step is gym.wrappers.PassiveEnvChecker.step or passes_reward_on(step) for step in steps)
