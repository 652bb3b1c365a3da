"""TorchReacher: any number of two-jointed arms, each of which brings its tip to a target. It is all in torch."""

from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from torch import Tensor

from embodied_sac.system.devices import simulator_device

SECONDS = 0.05
TORQUE = 20.0
DAMPING = 5.0
LINK = 0.5
NEAR = 0.05


class TorchReacher(VectorEnv):
    """An action is the torque at both joints, and the reward is minus the distance from the tip to the target.

    An observation has the cosines and sines of the joints, their speeds, and the target's offset from the tip. No step
    waits for the device.
    """

    def __init__(self, num_envs: int = 1, device: str = "auto", max_episode_steps: int = 100) -> None:
        self.num_envs, self.device, self._limit = num_envs, torch.device(simulator_device(device)), max_episode_steps
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}
        self.single_observation_space = gym.spaces.Box(-np.inf, np.inf, (8,))
        self.single_action_space = gym.spaces.Box(-1, 1, (2,))
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._generator = torch.Generator(self.device if self.device.type == "cuda" else "cpu")

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            self._generator.manual_seed(seed)
        self._steps = 0
        self._angles, self._speeds = self._any_angles(), torch.zeros(self.num_envs, 2, device=self.device)
        self._target = _tip(self._any_angles())
        return self._observation(), {}

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        self._speeds = self._speeds + SECONDS * (TORQUE * actions - DAMPING * self._speeds)
        self._angles, self._steps = self._angles + SECONDS * self._speeds, self._steps + 1
        observation = self._observation()
        distance = observation[:, -2:].norm(dim=1)
        terminated = torch.zeros(self.num_envs, dtype=torch.bool, device=self.device)
        info: dict[str, Any] = {"success": distance < NEAR}
        if self._steps < self._limit:
            return observation, -distance, terminated, terminated, info
        return self.reset()[0], -distance, terminated, ~terminated, {"final_obs": observation, "final_info": info}

    def _any_angles(self) -> Tensor:
        return 2 * torch.pi * torch.rand(self.num_envs, 2, generator=self._generator, device=self.device)

    def _observation(self) -> Tensor:
        return torch.cat([self._angles.cos(), self._angles.sin(), self._speeds, self._target - _tip(self._angles)], 1)


def _tip(angles: Tensor) -> Tensor:
    """Return the tip's position `[N, 2]`. Each joint's angle `[N, 2]` is measured from the link before it."""
    directions = angles.cumsum(1)
    return LINK * torch.stack([directions.cos().sum(1), directions.sin().sum(1)], 1)
