"""Checking at each step of a goal env that its rewards are what hindsight relabelling assumes."""

from typing import Any

import gymnasium as gym
import numpy as np

from embodied_sac.envs.goals import HINDSIGHT, TOLERANCE, GoalRewards
from embodied_sac.envs.info import by_name, success_in
from embodied_sac.errors import InputError, require
from embodied_sac.spaces import ACHIEVED, DESIRED, as_numpy

ENOUGH_STEPS = 30
ENOUGH_SUCCESSES = 3


class CheckedGoals(gym.Wrapper):
    """This wrapper refuses a goal env whose rewards hindsight relabelling would get wrong.

    A step's *penalty* is its reward minus what `compute_reward` returns for an empty `info`. Relabelling keeps the
    penalty unchanged, which is correct only if the penalty does not depend on the goal, either before or after the
    reward wrappers.
    """

    @classmethod
    def around(cls, env: gym.Env, action_repeat: int) -> gym.Env:
        return cls(env, action_repeat) if env.has_wrapper_attr("compute_reward") else env

    def __init__(self, env: gym.Env, action_repeat: int) -> None:
        super().__init__(env)
        self._rewards, self._action_repeat, self._penalties = GoalRewards(env), action_repeat, Penalties()
        self._goal: np.ndarray | None = None
        self._first_answer: tuple[float, float] | None = None
        step = self._rewards.source.step

        def noted_step(action: Any) -> Any:
            observation, self._reward, *_, self._info = result = step(action)
            has_goals = isinstance(observation, dict) and {ACHIEVED, DESIRED} <= observation.keys()
            self._goals = {name: as_numpy(observation[name]).copy() for name in (ACHIEVED, DESIRED) if has_goals}
            return result

        self._rewards.source.step = noted_step

    def reset(self, **options: Any) -> Any:
        result = self.env.reset(**options)
        self._goal = as_numpy(result[0][DESIRED]).copy()
        return result

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        for name, goal in self._goals.items():
            shown = as_numpy(result[0][name])
            if not (
                np.array_equal(shown, goal) or (shown.shape == goal.shape and np.allclose(shown, goal, **TOLERANCE))
            ):
                raise InputError(
                    f"{HINDSIGHT} passes the stored goals to compute_reward, but a wrapper has changed {name} from "
                    f"{goal} to {shown}. Give that wrapper a compute_reward for its own goals."
                )
        if self._goals:
            earlier_goal, self._goal = self._goal, self._goals[DESIRED]
            # If an env switches goals during a step, it shows the new goal but gives the reward for the earlier one, so
            # such a step cannot be checked.
            if earlier_goal is not None and np.array_equal(earlier_goal, self._goal):
                self._check(self._goals[ACHIEVED], self._goal, float(as_numpy(self._reward).item()))
        return result

    def _check(self, achieved: np.ndarray, desired: np.ndarray, reward: float) -> None:
        rewards = self._rewards
        own, at_goal = (rewards.unwrapped.one(achieved, goal) for goal in (desired, achieved))
        penalty = 0.0 if abs(reward - own) <= 1e-5 * max(1, abs(own)) else reward - own
        if not self._penalties.steps:
            self._require_untouched_goal(achieved)
        is_from_info = bool(penalty) and self._explained_by_info(achieved, desired, reward)
        success = success_in(by_name(self._info))
        self._penalties.add(penalty, own, own >= at_goal if np.isnan(success) else bool(success), is_from_info)
        if penalty and self._action_repeat > 1:
            require(
                abs(penalty) > self._action_repeat * abs(at_goal - own),
                f"{HINDSIGHT} keeps what the env adds to compute_reward, here {penalty:g}. Under env.action_repeat so "
                "small an amount cannot be told from the goal's own reward. Say env.action_repeat=1.",
            )
        if rewards.wrapper_names:
            self._check_wrappers(penalty, own, at_goal)

    def _check_wrappers(self, penalty: float, own: float, at_goal: float) -> None:
        wrapped, names = self._rewards.wrapped, self._rewards.wrapper_names
        asked, answer = self._first_answer = self._first_answer or (own, wrapped(own))
        require(
            wrapped(asked) == answer,
            f"{HINDSIGHT} applies {names} to other goals' rewards, but it gives two answers for one reward. A reward "
            "wrapper must keep no state, and read none.",
        )
        require(
            not penalty or np.isclose(*(wrapped(x + penalty) - wrapped(x) for x in (own, at_goal)), **TOLERANCE),
            f"{HINDSIGHT} keeps what the env adds to compute_reward, here {penalty:g}, but after {names} that amount "
            "depends on the goal. Leave the wrapper out, or limit the amount inside the env.",
        )

    def _explained_by_info(self, achieved: np.ndarray, desired: np.ndarray, reward: float) -> bool:
        try:
            return bool(np.isclose(self._rewards.source.compute_reward(achieved, desired, self._info), reward))
        except Exception:
            return False

    def _require_untouched_goal(self, achieved: np.ndarray) -> None:
        goal = getattr(self.unwrapped, "goal", None)
        self._rewards(achieved[None], achieved[None])
        require(
            getattr(self.unwrapped, "goal", None) is goal,
            f"{HINDSIGHT} calls compute_reward and compute_terminated for other goals, but one of them moves the env's "
            "own goal, as in AntMaze before v4.",
        )


class Penalties:
    """These statistics refuse an env whose penalties depend on its goal, as a success bonus or a scaled reward does."""

    def __init__(self) -> None:
        self.steps, self._successes, self._has_info = 0, 0, False
        self._lowest, self._highest = [np.inf, np.inf], [-np.inf, -np.inf]
        """Each list bounds the penalties seen so far: index 0 away from the goal, and index 1 at the goal."""
        self._products = np.zeros((3, 3))
        """This matrix sums the outer products of (1, the goal's reward, the penalty), which give the correlation."""

    def add(self, penalty: float, goal_reward: float, is_reached: bool, is_from_info: bool) -> None:
        self.steps, self._successes, self._has_info = (
            self.steps + 1,
            self._successes + is_reached,
            self._has_info or is_from_info,
        )
        lowest, highest, side = self._lowest, self._highest, int(is_reached)
        lowest[side], highest[side] = min(lowest[side], penalty), max(highest[side], penalty)
        self._products += np.outer(row := (1, goal_reward, penalty), row)
        if min(lowest) == max(highest) == 0 or self.steps - self._successes < ENOUGH_STEPS:
            return
        advice = "Move all that depends on the goal into compute_reward, or say algorithm.hindsight.ratio=0."
        if self._successes >= ENOUGH_SUCCESSES and max(lowest) > min(highest) + 1e-4:
            raise InputError(
                f"{HINDSIGHT} keeps what the env adds to compute_reward, but that depends on the goal: it is "
                f"{lowest[1]:g} to {highest[1]:g} at the goal, and {lowest[0]:g} to {highest[0]:g} elsewhere. {advice}"
            )
        # Until the goal is reached, a scaled sparse reward looks like a constant penalty.
        is_constant = not (self._successes or self._has_info) and highest[0] - lowest[0] < 1e-4
        require(
            not (is_constant or self._follows_goal_reward()),
            f"{HINDSIGHT} needs rewards that come from compute_reward, but it gives {goal_reward:g} where a step gave "
            f"{goal_reward + penalty:g}, and the other steps differ in the same way. {advice}",
        )

    def _follows_goal_reward(self) -> bool:
        means = self._products[0, 1:] / self.steps
        (first, both), (_, second) = self._products[1:, 1:] / self.steps - np.outer(means, means)
        # Rewards and penalties may be correlated by chance over one stretch of an episode, or over very few successes.
        is_varied = self._successes >= ENOUGH_SUCCESSES or not self._successes
        return bool(is_varied and min(first, second) > 1e-12 and both**2 > 0.9999 * first * second)
