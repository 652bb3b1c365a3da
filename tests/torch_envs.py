"""Batched simulators in torch, with known answers."""

import gymnasium as gym
import numpy as np
import torch
from gymnasium.vector import AutoresetMode


class Counters(gym.vector.VectorEnv):
    """Env n counts to 3 + n % 3, and even envs terminate there. Like a real simulator, it reuses its tensors."""

    def __init__(self, num_envs=3, device="cpu", flaw=None):
        self.num_envs, self.device, self.flaw, self.steps = num_envs, device, flaw, 0
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}
        self.single_observation_space = gym.spaces.Box(0, 9, (1,))
        self.single_action_space = gym.spaces.Box(-2, 2, (1,))
        numbers = torch.arange(num_envs, device=device)
        self.lengths, self.is_even = 3 + numbers % 3, numbers % 2 == 0
        self.count, self.reward = (torch.zeros(num_envs, device=device) for _ in range(2))

    def reset(self, *, seed=None, options=None):
        return self.count.zero_()[:, None], {}

    def step(self, actions):
        self.steps += 1
        self.reward.copy_(actions.mul_(10)[:, 0])
        ended = self.count.add_(1) == self.lengths
        final = self.count[:, None] if self.flaw == "overwritten" else self.count[:, None].clone()
        info = {"success": ended & self.is_even, "count": self.count.clone()}
        self.count.mul_(~ended)
        if self.steps == 20 and self.flaw in ("reward", "count"):
            getattr(self, self.flaw)[2] = np.nan
        if self.flaw == "listed":
            final = [row if has_ended else None for row, has_ended in zip(final, ended, strict=True)]
        finals = {} if self.flaw == "no finals" else {"final_obs": final, "final_info": info}
        if self.flaw == "no final_info":
            del finals["final_info"]
        else:
            info = {"success": torch.zeros_like(ended), "count": self.count}
        return self.count[:, None], self.reward, ended & self.is_even, ended & ~self.is_even, info | finals


class Goals(gym.vector.VectorEnv):
    """An action is the position reached, and is rewarded if it is near the goal. An episode has four steps."""

    def __init__(self, num_envs=4, bonus=0.0):
        self.num_envs, self.bonus, self.metadata = num_envs, bonus, {"autoreset_mode": AutoresetMode.SAME_STEP}
        self.single_action_space = box = gym.spaces.Box(-1, 1, (1,))
        self.single_observation_space = gym.spaces.Dict(achieved_goal=box, desired_goal=box)

    def compute_reward(self, achieved, desired, info):
        return -((achieved - desired).abs().sum(1) > 0.1).float()

    def reset(self, *, seed=None, options=None):
        self.steps, self.goal = 0, 2 * torch.rand(self.num_envs, 1) - 1
        return {"achieved_goal": 0 * self.goal, "desired_goal": self.goal}, {}

    def step(self, actions):
        self.steps += 1
        observation, reward = (
            {"achieved_goal": actions, "desired_goal": self.goal},
            self.compute_reward(actions, self.goal, {}),
        )
        never, ended = torch.zeros(self.num_envs, dtype=torch.bool), torch.full((self.num_envs,), self.steps == 4)
        first = self.reset()[0] if self.steps == 4 else observation
        return first, reward + self.bonus, never, ended, {"final_obs": observation}
