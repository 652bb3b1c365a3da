"""Reading success and human takeovers from a step's `info`, under the keys that common env suites use."""

import warnings
from collections.abc import Mapping
from contextlib import suppress
from enum import Enum
from typing import Any

import numpy as np

from embodied_sac.spaces import as_numpy

SUCCESS_KEYS = ("is_success", "success", "succeed")
FINAL_KEYS = ("final_obs", "final_observation")
TAKEOVER = "intervene_action"
"""HIL-SERL and RLinf give this key only at steps where a person acted, unless they also give a flag."""
FLAG_KEYS = ("is_intervention", "intervene_flag")
FLAGGED_ACTION_KEYS = (TAKEOVER, "teleop_action", "action_intervention")
"""gym-hil and LeRobot report an action at every step, and only the flag says whether a person chose it."""


def by_name(info: Any) -> Any:
    """Return `info` with each enum key, such as LeRobot's `TeleopEvents.IS_INTERVENTION`, replaced by its value."""
    for key in info or ():
        if type(key) is not str:
            return {key.value if isinstance(key, Enum) else key: value for key, value in info.items()}
    return info or {}


def final_observations(info: Mapping[str, Any]) -> Any:
    """Return what a batch that resets in the same step had observed before its resets, or None."""
    return next((info[key] for key in FINAL_KEYS if key in info), None)


def is_one_for_each_env(finals: Any) -> bool:
    """Tell whether final observations come as a sequence with an item for each env, instead of as one batch."""
    return isinstance(finals, list) or (isinstance(finals, np.ndarray) and finals.dtype == object)


def success_key(info: Mapping[str, Any]) -> str | None:
    return next((key for key in SUCCESS_KEYS if key in info), None)


def success_in(info: Mapping[str, Any], envs: int = 1) -> Any:
    """Return the success of each env as a number, which is NaN where the env does not report success."""
    if (key := success_key(info)) is None or (value := info[key]) is None:
        return np.nan
    if type(value) in (bool, np.bool_, float):
        return value
    # robosuite and robomimic report the success of each stage, and that of the whole task under "task".
    value = value.get("task", value) if isinstance(value, Mapping) else value
    with suppress(TypeError, ValueError, RuntimeError):
        values = as_numpy(value).astype(float).reshape(envs)
        return values if envs > 1 else values[0]
    warnings.warn(f"info[{key!r}] is not one number for each env, so no success is logged.", stacklevel=1)
    return np.nan


def is_taken_over(info: Mapping[str, Any]) -> bool:
    """Tell whether a person acted at this step, in a single env or in any env of a batch."""
    for key in FLAG_KEYS:
        if info.get(key) is not None:
            return bool(as_numpy(info[key]).any())
    action = info.get(TAKEOVER)
    if isinstance(action, np.ndarray) and action.dtype == object:
        return any(one is not None for one in action)
    return action is not None


def persons_action(info: Mapping[str, Any]) -> Any:
    """Return the person's action at a takeover step, or None if the env has not reported it."""
    return next((info[key] for key in FLAGGED_ACTION_KEYS if info.get(key) is not None), None)
