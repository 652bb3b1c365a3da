"""Running statistics that free the learner from the scale and offset of observations and rewards.

Each is a dict of float64 tensors that is replaced, never changed. There is no absolute epsilon: it would be a scale.
"""

import numpy as np
import torch
from torch import Tensor

from embodied_sac.networks.mlp import Tensors
from embodied_sac.trajectory import Trajectory

RETURN_LIMIT = 5.0


def no_moments(*shape: int) -> Tensors:
    zeros = torch.zeros(shape, dtype=torch.float64)
    return {"count": torch.tensor(0), "mean": zeros, "var": zeros}


def moments_of(samples: Tensor) -> Tensors:
    """Of `[n, ...]`."""
    var, mean = torch.var_mean(samples.double(), 0, correction=0)
    return {"count": torch.tensor(len(samples)), "mean": mean, "var": var}


def merged(old: Tensors, new: Tensors) -> Tensors:
    """The moments of both sets of samples together (Chan et al. 1979)."""
    count = old["count"] + new["count"]
    share, shift = new["count"] / count.double(), new["mean"] - old["mean"]
    return {
        "count": count,
        "mean": old["mean"] + share * shift,
        "var": (1 - share) * old["var"] + share * new["var"] + share * (1 - share) * shift.square(),
    }


def standardisation(moments: Tensors) -> Tensors:
    """A mean and a std to apply. A feature that has not varied beyond float32's rounding is left at zero."""
    std = moments["var"].sqrt()
    return {"mean": moments["mean"].float(), "std": std.where(std > 1e-7 * moments["mean"].abs(), torch.inf).float()}


def standardised(values: Tensor, samples: Tensor) -> Tensor:
    """By the moments of `samples` `[n]`. Zero, if those are all alike."""
    scaling = standardisation(moments_of(samples))
    return (values - scaling["mean"]) / scaling["std"]


def no_rewards() -> dict[str, Tensors]:
    tracker = {"running": torch.zeros(0).double(), "largest": torch.tensor(0.0).double(), "ends": torch.tensor(False)}
    return {"rewards": no_moments(), "returns": no_moments(), "tracker": tracker}


def with_rewards(
    seen: dict[str, Tensors], trajectory: Trajectory, gamma: float, ends: bool, first_env: int = 0
) -> dict[str, Tensors]:
    """Follow each env's discounted sum of centred rewards. `ends`: whether a termination here cuts a value short."""
    tracker, taken = seen["tracker"] | {"ends": seen["tracker"]["ends"] | ends}, trajectory.taken
    rewards = merged(seen["rewards"], moments_of(torch.from_numpy(trajectory.reward[taken])))
    centred = trajectory.reward - _offset(rewards, tracker)
    stop = first_env + centred.shape[1]
    running, returns = np.zeros(max(stop, len(tracker["running"]))), np.empty_like(centred)
    running[: len(tracker["running"])] = tracker["running"].numpy()
    for t, reward in enumerate(centred):
        running[first_env:stop] = returns[t] = reward + gamma * running[first_env:stop] * (trajectory.step[t] > 0)
    largest = tracker["largest"].clamp(min=np.abs(returns[taken]).max())
    return {
        "rewards": rewards,
        "returns": merged(seen["returns"], moments_of(torch.from_numpy(returns[taken]))),
        "tracker": tracker | {"running": torch.from_numpy(running), "largest": largest},
    }


def with_room_for(seen: dict[str, Tensors], rewards: np.ndarray) -> dict[str, Tensors]:
    """Widen the scale, if need be, for rewards that will be learned from though they have not been collected."""
    tracker = seen["tracker"]
    largest = tracker["largest"].clamp(min=np.abs(rewards - _offset(seen["rewards"], tracker)).max())
    return seen | {"tracker": tracker | {"largest": largest}}


def normalised_reward(seen: dict[str, Tensors], reward: Tensor, discount: Tensor | float, gamma: float) -> Tensor:
    """For a discounted sum of k rewards, where `discount` is gamma^k."""
    if gamma < 1:
        reward = reward - _offset(seen["rewards"], seen["tracker"]) * (1 - discount) / (1 - gamma)
    return reward / _scale(seen)


def raw_value(seen: dict[str, Tensors], value: float, gamma: float) -> float:
    """A discounted sum of normalised rewards, back in the env's units."""
    return value * _scale(seen) + (_offset(seen["rewards"], seen["tracker"]) / (1 - gamma) if gamma < 1 else 0.0)


def _scale(seen: dict[str, Tensors]) -> float:
    return max(float(seen["returns"]["var"].sqrt()), float(seen["tracker"]["largest"]) / RETURN_LIMIT) or 1.0


def _offset(rewards: Tensors, tracker: Tensors) -> float:
    """Where episodes can terminate, a constant reward is the price of time and part of the task, so it stays."""
    return 0.0 if tracker["ends"] else float(rewards["mean"])
