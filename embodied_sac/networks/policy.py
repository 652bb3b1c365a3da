"""The squashed Gaussian, and the maps between an env's units and the networks'."""

import math
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from embodied_sac.devices import to_device
from embodied_sac.networks.mlp import MLP, Tensors
from embodied_sac.networks.modules import Network
from embodied_sac.networks.perception import Perception
from embodied_sac.spaces import Observation, Spaces

LOG_STD_RANGE = (-20.0, 2.0)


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


class Actor:
    """The policy at one moment, on the CPU and in fp32: observations `[N, ...]` in, actions in the env's units out.

    `tensors` has the network's `weights` and `statistics`, the `encoders` and what is `fixed` in them, and the
    observations' `scaling`.
    """

    def __init__(self, perception: Perception, network: Network, tensors: dict[str, Tensors], spaces: Spaces) -> None:
        self.perception, self.spaces, self.bounds = perception, spaces, ActionBounds(spaces)
        self.network = replace(network, hidden_dtype=torch.float32) if isinstance(network, MLP) else network
        self.tensors = to_device(tensors, "cpu")

    def __call__(self, observation: Observation, rng: np.random.Generator | None = None) -> np.ndarray:
        """Deterministic, unless given a generator to explore with."""
        tensors, parts = self.tensors, {name: torch.from_numpy(part) for name, part in observation.items()}
        with torch.inference_mode():
            x = self.perception(
                tensors["encoders"], tensors["fixed"], self.perception.prepared(parts, tensors["scaling"])
            )
            mean, log_std = gaussian(self.network(tensors["weights"], tensors["statistics"], x))
            if rng is None:
                action = mean.tanh()
            else:
                action = squashed_sample(mean, log_std, torch.from_numpy(rng.standard_normal(mean.shape, np.float32)))
        return self.bounds.to_env(action.numpy())
