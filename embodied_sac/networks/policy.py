"""The squashed Gaussian, and the maps between an env's units and the networks'."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from embodied_sac.networks.mlp import MLP, Tensors
from embodied_sac.spaces import Observation, Spaces

LOG_STD_RANGE = (-20.0, 2.0)
FEATURE_LIMIT = 10.0


def gaussian(output: Tensor) -> tuple[Tensor, Tensor]:
    """The actor's output `[1, B, 2A]` as a mean and a log standard deviation, each `[B, A]`."""
    mean, log_std = output.squeeze(0).chunk(2, dim=-1)
    return mean, log_std.clamp(*LOG_STD_RANGE)


def squashed_sample(mean: Tensor, log_std: Tensor, noise: Tensor) -> Tensor:
    return torch.tanh(mean + log_std.exp() * noise)


def squashed_log_prob(mean: Tensor, log_std: Tensor, noise: Tensor) -> Tensor:
    """Log-density `[B]` of `squashed_sample`, in the `[-1, 1]` space."""
    u = mean + log_std.exp() * noise
    log_gaussian = -0.5 * noise.square() - log_std - 0.5 * math.log(2 * math.pi)
    # log(1 - tanh(u)^2), in a form that stays finite where tanh saturates.
    log_slope = 2 * (math.log(2) - u - F.softplus(-2 * u))
    return (log_gaussian - log_slope).sum(-1)


def features(observation: Mapping[str, Tensor], spaces: Spaces, scaling: Tensors) -> Tensor:
    """Named parts `[..., *shape]` as one vector `[..., D]`, standardised if `scaling` has a mean and a std."""
    parts = []
    for name, part in spaces.observation.items():
        value = observation[name]
        value = value.reshape(*value.shape[: value.ndim - len(part.shape)], -1)
        parts.append(value / 255 if part.dtype == "uint8" else value)
    x = torch.cat(parts, -1) if len(parts) > 1 else parts[0]
    return ((x - scaling["mean"]) / scaling["std"]).clamp(-FEATURE_LIMIT, FEATURE_LIMIT) if scaling else x


class ActionBounds:
    """Between `[..., A]` in `[-1, 1]` and `[..., *shape]` in the env's units."""

    def __init__(self, spaces: Spaces) -> None:
        self._shape = spaces.action_shape
        self._low, self._high = np.array(spaces.action_low, np.float32), np.array(spaces.action_high, np.float32)
        self._centre, self._radius = self._high / 2 + self._low / 2, self._high / 2 - self._low / 2

    def to_env(self, action: np.ndarray) -> np.ndarray:
        # Rounding could otherwise step past a bound.
        action = np.minimum(np.maximum(self._centre + self._radius * action, self._low), self._high)
        return action.reshape(*action.shape[:-1], *self._shape)

    def from_env(self, action: Tensor) -> Tensor:
        action = action.reshape(*action.shape[: action.ndim - len(self._shape)], -1)
        return (action - torch.from_numpy(self._centre)) / torch.from_numpy(np.where(self._radius, self._radius, 1))


@dataclass(frozen=True)
class Actor:
    """The policy at one moment, on the CPU and in fp32: observations `[N, ...]` in, actions in the env's units out."""

    network: MLP
    weights: Tensors
    statistics: Tensors
    scaling: Tensors
    spaces: Spaces
    bounds: ActionBounds

    @classmethod
    def of(cls, network: MLP, weights: Tensors, statistics: Tensors, scaling: Tensors, spaces: Spaces) -> "Actor":
        weights, statistics = ({name: value.cpu() for name, value in part.items()} for part in (weights, statistics))
        network = replace(network, hidden_dtype=torch.float32)
        return cls(network, weights, statistics, scaling, spaces, ActionBounds(spaces))

    def __call__(self, observation: Observation, rng: np.random.Generator | None = None) -> np.ndarray:
        """Deterministic, unless given a generator to explore with."""
        with torch.inference_mode():
            x = features(
                {name: torch.from_numpy(part) for name, part in observation.items()}, self.spaces, self.scaling
            )
            mean, log_std = gaussian(self.network(self.weights, self.statistics, x))
            if rng is None:
                action = mean.tanh()
            else:
                action = squashed_sample(mean, log_std, torch.from_numpy(rng.standard_normal(mean.shape, np.float32)))
        return self.bounds.to_env(action.numpy())
