"""Asking a goal env what a step would have been worth under another goal."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import gymnasium as gym
import numpy as np

from embodied_sac.errors import InputError, in_a_line


def judge_goals(env: gym.Env, achieved: np.ndarray, desired: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The reward and the termination `[n]` for each pair of goals `[n, ...]`."""
    try:
        reward = _for_each(env.get_wrapper_attr("compute_reward"), achieved, desired)
        if not env.has_wrapper_attr("compute_terminated"):
            return reward, np.zeros(len(reward), bool)
        return reward, _for_each(env.get_wrapper_attr("compute_terminated"), achieved, desired) > 0
    except Exception as error:
        raise InputError(
            "algorithm.hindsight.ratio needs compute_reward(achieved_goal, desired_goal, info) to work with an empty "
            f"info, and likewise compute_terminated if there is one: {in_a_line(error)}"
        ) from error


def _for_each(function: Callable[..., Any], achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
    """In one call if `function` takes a batch."""
    # With as many rows as a goal has elements, an answer about the wrong axis would have the right shape.
    if len(achieved) not in achieved.shape[1:]:
        with suppress(ValueError, TypeError):
            if (result := np.asarray(function(achieved, desired, {}), float)).shape == (len(achieved),):
                return result
    return np.array([function(one, other, {}) for one, other in zip(achieved, desired, strict=True)], float).ravel()
