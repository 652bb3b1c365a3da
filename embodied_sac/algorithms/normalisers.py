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


def with_samples(moments: Tensors, samples: Tensor) -> Tensors:
    """The moments of what was seen before and of `samples` `[n, ...]` together (Chan et al. 1979)."""
    var, mean = torch.var_mean(samples.double(), 0, correction=0)
    count = moments["count"] + len(samples)
    share, shift = len(samples) / count.double(), mean - moments["mean"]
    return {
        "count": count,
        "mean": moments["mean"] + share * shift,
        "var": (1 - share) * moments["var"] + share * var + share * (1 - share) * shift.square(),
    }


def standardisation(moments: Tensors) -> Tensors:
    """A mean and a std to apply. A feature that has not varied beyond float32's rounding is left at zero."""
    std = moments["var"].sqrt()
    return {"mean": moments["mean"].float(), "std": std.where(std > 1e-7 * moments["mean"].abs(), torch.inf).float()}


def no_rewards() -> dict[str, Tensors]:
    tracker = {"running": torch.zeros(0).double(), "largest": torch.tensor(0.0).double(), "ends": torch.tensor(False)}
    return {"rewards": no_moments(), "returns": no_moments(), "tracker": tracker}


def with_rewards(seen: dict[str, Tensors], trajectory: Trajectory, gamma: float, ends: bool) -> dict[str, Tensors]:
    """Follow each env's discounted sum of centred rewards. `ends`: whether a termination here cuts a value short."""
    tracker = seen["tracker"] | {"ends": seen["tracker"]["ends"] | ends}
    rewards = with_samples(seen["rewards"], torch.from_numpy(trajectory.reward).flatten())
    centred = trajectory.reward - _offset(rewards, tracker)
    running = tracker["running"].numpy() if len(tracker["running"]) == centred.shape[1] else 0.0
    returns = np.empty_like(centred)
    for t, reward in enumerate(centred):
        running = returns[t] = reward + gamma * running * (trajectory.step[t] > 0)
    largest = tracker["largest"].clamp(min=np.abs(returns).max())
    return {
        "rewards": rewards,
        "returns": with_samples(seen["returns"], torch.from_numpy(returns).flatten()),
        "tracker": tracker | {"running": torch.tensor(running), "largest": largest},
    }


def normalised_reward(seen: dict[str, Tensors], reward: Tensor, discount: Tensor, gamma: float) -> Tensor:
    """For a discounted sum of k rewards, where `discount` is gamma^k."""
    scale = max(float(seen["returns"]["var"].sqrt()), float(seen["tracker"]["largest"]) / RETURN_LIMIT) or 1.0
    if gamma < 1:
        reward = reward - _offset(seen["rewards"], seen["tracker"]) * (1 - discount) / (1 - gamma)
    return reward / scale


def _offset(rewards: Tensors, tracker: Tensors) -> float:
    """Where episodes can terminate, a constant reward is the price of time and part of the task, so it stays."""
    return 0.0 if tracker["ends"] else float(rewards["mean"])
