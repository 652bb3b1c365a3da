"""Asking a goal env what a step would have been worth under another goal."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import gymnasium as gym
import numpy as np

from embodied_sac.envs.layers import class_name, package, wrappers
from embodied_sac.envs.reward_flow import passes_reward_on
from embodied_sac.errors import InputError, in_a_line, require
from embodied_sac.spaces import ACHIEVED, DESIRED, as_numpy

HINDSIGHT = "algorithm.hindsight.ratio"
TOLERANCE: dict[str, Any] = {"rtol": 1e-4, "atol": 1e-5}


class GoalRewards:
    """The goal's part of an env's reward: `compute_reward`, followed by each `RewardWrapper` outside of the layer that
    defines it. Any other wrapper there must leave rewards alone, or the env is refused."""

    def __init__(self, env: gym.Env) -> None:
        chain: list[Any] = [*wrappers(env), env.unwrapped]
        depth = next(depth for depth, layer in enumerate(chain) if hasattr(layer, "compute_reward"))
        self.source = chain[depth]
        self.outside = [layer for layer in reversed(chain[:depth]) if package(layer) != "embodied_sac"]
        self._reward_wrappers = [layer for layer in self.outside if type(layer).step is gym.RewardWrapper.step]
        self._compute_terminated = next(
            (layer.compute_terminated for layer in chain if hasattr(layer, "compute_terminated")), None
        )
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
            terminated = np.zeros(len(reward), bool)
            if compute_terminated := self._compute_terminated:
                terminated = _for_each(lambda *goals: compute_terminated(*goals, {}), achieved, desired) > 0
        except Exception as error:
            raise InputError(
                f"{HINDSIGHT} needs compute_reward(achieved_goal, desired_goal, info) to work with an empty info, and "
                f"likewise compute_terminated if there is one: {in_a_line(error)}"
            ) from error
        if not self._reward_wrappers:
            return reward, terminated
        distinct, places = np.unique(reward, return_inverse=True)
        wrapped = _for_each(self.wrapped, distinct)
        require(
            np.allclose(self.wrapped(distinct[0]), wrapped[0], rtol=1e-9, atol=0),
            f"{HINDSIGHT} applies {self.wrapper_names} to other goals' rewards, but it gives two answers for one "
            "reward. A reward wrapper must keep no state.",
        )
        return wrapped[places], terminated

    def unwrapped(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        return _for_each(lambda *goals: self.source.compute_reward(*goals, {}), achieved, desired)

    def wrapped(self, reward: Any) -> Any:
        for wrapper in self._reward_wrappers:
            reward = wrapper.reward(reward)
        return reward

    @property
    def wrapper_names(self) -> str:
        return " and ".join(map(class_name, self._reward_wrappers))


class CheckedGoals(gym.Wrapper):
    """Checks at each step what relabelling assumes of the wrappers outside of `compute_reward`: they pass the goals on
    unchanged, and a penalty costs the same whether or not the goal has been reached."""

    @classmethod
    def around(cls, env: gym.Env) -> gym.Env:
        if not env.has_wrapper_attr("compute_reward"):
            return env
        rewards = GoalRewards(env)
        may_change_goals = any(
            package(layer) != "gymnasium" or isinstance(layer, gym.ObservationWrapper) for layer in rewards.outside
        )
        return cls(env, rewards) if rewards.wrapper_names or may_change_goals else env

    def __init__(self, env: gym.Env, rewards: GoalRewards) -> None:
        super().__init__(env)
        self._rewards, step = rewards, rewards.source.step

        def noted_step(action: Any) -> Any:
            observation, self._reward, *_ = result = step(action)
            has_goals = isinstance(observation, dict) and {ACHIEVED, DESIRED} <= observation.keys()
            self._goals = {name: as_numpy(observation[name]).copy() for name in (ACHIEVED, DESIRED) if has_goals}
            return result

        rewards.source.step = noted_step

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        for name, goal in self._goals.items():
            shown = as_numpy(result[0][name])
            require(
                shown.shape == goal.shape and np.allclose(shown, goal, **TOLERANCE),
                f"{HINDSIGHT} passes the stored goals to compute_reward, but a wrapper has changed {name} from {goal} "
                f"to {shown}. Give that wrapper a compute_reward for its own goals.",
            )
        if self._goals and self._rewards.wrapper_names:
            self._require_constant_penalty(*self._goals.values())
        return result

    def _require_constant_penalty(self, achieved: np.ndarray, desired: np.ndarray) -> None:
        def goal_reward(goal: np.ndarray) -> float:
            return float(self._rewards.unwrapped(achieved[None], goal[None])[0])

        missed = goal_reward(desired)
        if penalty := float(as_numpy(self._reward).item()) - missed:
            wrapped = self._rewards.wrapped
            costs = [wrapped(reward + penalty) - wrapped(reward) for reward in (missed, goal_reward(achieved))]
            require(
                np.isclose(*costs, **TOLERANCE),
                f"{HINDSIGHT} keeps what the env adds to compute_reward, here {penalty:g}, but after "
                f"{self._rewards.wrapper_names} that amount depends on the goal. Leave the wrapper out, or limit the "
                "amount inside the env.",
            )


def _leaves_rewards_alone(kind: type) -> bool:
    steps = [vars(base)["step"] for base in kind.__mro__ if "step" in vars(base) and base is not gym.Env]
    return all(step is gym.wrappers.PassiveEnvChecker.step or passes_reward_on(step) for step in steps)


def _for_each(function: Callable[..., Any], *columns: np.ndarray) -> np.ndarray:
    """Apply `function` to each row. It gets all rows in one call if it gives the same answers that way."""

    def one_by_one(rows: Any) -> np.ndarray:
        return np.array([function(*(column[row] for column in columns)) for row in rows], float).reshape(len(rows))

    size, batched = len(columns[0]), None
    with suppress(Exception):
        batched = np.asarray(function(*(column.copy() for column in columns)), float).reshape(size)
    if batched is not None:
        # A sparse reward tells most where the goals are nearest, and where they are farthest apart.
        distance = np.abs(columns[0] - columns[-1]).reshape(size, -1).sum(1)
        compared = np.unique([0, size // 2, size - 1, distance.argmin(), distance.argmax()])
        try:
            if np.allclose(one_by_one(compared), batched[compared], **TOLERANCE):
                return batched
        except Exception:
            # The function takes only batches.
            return batched
    return one_by_one(range(size))
