"""Robots that write down what they are sent, in the file `log` of the working folder."""

import os
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict

import toy_envs


def note(event):
    with Path("log").open("a") as file:
        print(event, file=file)


def events():
    return Path("log").read_text().split() if Path("log").exists() else []


class Hardware(gym.Wrapper):
    """Drives a real pendulum, and uses Gymnasium's as its model."""

    def __init__(self, env=None):
        super().__init__(env or gym.make("Pendulum-v1"))
        note("open")

    def step(self, action):
        note("step")
        return super().step(action)

    def close(self):
        note("close")


class SlowToPark(toy_envs.Aim):
    """Its `close` goes on for as long as the file `parking` exists."""

    def __init__(self):
        super().__init__()
        note(f"open:{os.getpid()}")

    def step(self, action):
        time.sleep(0.002)
        note("step")
        return super().step(action)

    def close(self):
        note("parking")
        while Path("parking").exists():
            time.sleep(0.01)
        note("close")


class Arm(gym.Env):
    """Two joints that go where they are told. The reward is highest at the upper bounds."""

    def __init__(self, low=-1.0, high=1.0, length=50, home=0.0):
        self.action_space = Box(low, high, (2,))
        self.observation_space = Dict(pose=Box(-9, 9, (2,)), noise=Box(-9, 9, (3,)))
        self.length, self.home, self.commands = length, home, []

    def look(self):
        return {"pose": self.pose, "noise": self.np_random.normal(size=3)}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.pose, self.steps = np.full(2, self.home), 0
        return self.look(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.commands.append(action.copy())
        self.pose, self.steps = action.copy(), self.steps + 1
        return self.look(), float(action.sum()), False, self.steps == self.length, {}


gym.register("Hardware-v0", lambda: Hardware())
gym.register("SlowToPark-v0", SlowToPark)
