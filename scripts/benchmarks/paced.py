"""Envs for the placement benchmarks, as in `env.id=benchmarks.paced:Sleepy-v0`."""

import json
import time
from pathlib import Path

import gymnasium as gym
import numpy as np


class Sleepy(gym.Wrapper):
    """Pendulum, with a step that takes a set time. It can note how long each action kept it waiting."""

    def __init__(self, seconds=0.02, waits=None):
        super().__init__(gym.make("Pendulum-v1"))
        self.seconds, self.path, self.waits, self.answered_at = seconds, waits, [], None

    def step(self, action):
        if self.answered_at:
            self.waits.append(time.perf_counter() - self.answered_at)
        time.sleep(self.seconds)
        result = super().step(action)
        self.answered_at = time.perf_counter()
        return result

    def close(self):
        if self.path:
            Path(self.path).write_text(json.dumps(self.waits))


class Supervised(gym.Wrapper):
    """FetchReach, where a scripted controller takes over in the second half of every other episode that has strayed."""

    def __init__(self, helps=True):
        import gymnasium_robotics

        gym.register_envs(gymnasium_robotics)
        super().__init__(gym.make("FetchReach-v4"))
        self.helps = helps

    def reset(self, *, seed=None, options=None):
        self.seen, info = super().reset(seed=seed)
        self.steps, self.is_watched, self.has_taken_over = 0, self.helps and seed % 2 == 0, False
        return self.seen, info

    def step(self, action):
        from demonstrate import action_for, reach

        self.steps += 1
        self.has_taken_over |= self.is_watched and self.steps > 25 and np.linalg.norm(reach(self.seen)) > 0.05
        if self.has_taken_over:
            action = action_for(self.seen)
        self.seen, *result, info = super().step(action)
        return self.seen, *result, info | ({"intervene_action": action} if self.has_taken_over else {})


gym.register("Sleepy-v0", lambda **settings: Sleepy(**settings))
gym.register("Supervised-v0", lambda **settings: Supervised(**settings))
