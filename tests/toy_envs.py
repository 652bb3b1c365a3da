"""Envs whose right answers are known. Importing this module registers them, as in `env.id=toy_envs:Counter-v0`."""

import os
import time
from contextlib import suppress
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Text, Tuple


class Counter(gym.Env):
    """The observation is the number of steps taken, in one array that is rewritten. The reward is 1."""

    def __init__(self, length=3, terminates=False, low=(-1.0,), high=(1.0,)):
        self.observation_space = Box(-np.inf, np.inf, (1,))
        self.action_space = Box(np.float32(low), np.float32(high))
        self.length, self.terminates = length, terminates
        self.count = np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count[:] = 0
        return self.count, {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.count += 1
        ends = bool(self.count[0] == self.length)
        return self.count, 1.0, ends and self.terminates, ends and not self.terminates, {}


class Still(Counter):
    """Always looks the same."""

    def step(self, action):
        return np.zeros(1, np.float32), *super().step(action)[1:]


class Aim(gym.Env):
    """Shows a point, and pays for an action near it."""

    action_space = Box(-1.0, 1.0, (1,))

    def __init__(self, scale=1.0, offset=0.0, length=7):
        self.observation_space = Box(-np.inf, np.inf, (1,), np.float64)
        self.scale, self.offset, self.length = scale, offset, length

    def look(self):
        self.point = self.np_random.uniform(-0.8, 0.8, 1)
        return self.point * self.scale + self.offset

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.look(), {}

    def step(self, action):
        self.steps += 1
        miss = abs(float(action[0] - self.point[0]))
        return (
            self.look(),
            self.offset - self.scale * miss,
            False,
            self.steps == self.length,
            {"is_success": miss < 0.2},
        )


class Nested(Aim):
    def __init__(self):
        super().__init__()
        self.observation_space = Dict(goal=Box(-1, 1, ()), arm=Tuple([Box(-1, 1, (2, 2)), Box(0, 255, (1,), np.uint8)]))

    def look(self):
        return {"goal": super().look()[0], "arm": (np.eye(2), np.array([7], np.uint8))}


class Faulty(Aim):
    """Goes wrong at its `at`-th step."""

    def __init__(self, fault=None, at=45):
        super().__init__()
        self.fault, self.left = fault, at

    def step(self, action):
        observation, reward, *rest = super().step(action)
        self.left -= 1
        fault = self.fault if self.left == 0 else None
        if fault == "raise":
            raise ConnectionError("the arm is unplugged")
        if fault == "crash":
            os._exit(9)
        if fault == "interrupt":
            raise KeyboardInterrupt
        rewards = {"reward": np.inf, "huge": 1e37}
        return observation * (np.nan if fault == "observation" else 1), rewards.get(fault, reward), *rest


class Robot(Aim):
    """Slow, and writes everything that is asked of it to a file."""

    def __init__(self, log, seconds=0.0):
        super().__init__()
        self.log, self.seconds = Path(log), seconds
        self.log.with_name(f"{os.getpid()}.pid").touch()
        self.note("open")

    def note(self, event):
        with self.log.open("a") as file:
            print(event, file=file)

    def step(self, action):
        time.sleep(self.seconds)
        self.note("step")
        return super().step(action)

    def close(self):
        self.note("close")


class Unseeded(Aim):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=None)


class EpisodeBonus(gym.Wrapper):
    """Keeps state across episodes that shows only from the fifth on."""

    episodes = 0

    def reset(self, **kwargs):
        self.episodes += 1
        return super().reset(**kwargs)

    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward + (self.episodes >= 5), *rest


class Goal(gym.Env):
    """A point on a line, paid only near its goal. It sees both, and a mode that means nothing."""

    action_space = Box(-1.0, 1.0, (1,))

    def __init__(self, length=9, episodic=False):
        line = Box(-np.inf, np.inf, (1,))
        self.observation_space = Dict(achieved_goal=line, desired_goal=line, mode=Discrete(3, start=1))
        self.length, self.episodic = length, episodic

    def look(self):
        return {"achieved_goal": self.place.copy(), "desired_goal": self.goal, "mode": 1 + self.steps % 3}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, (self.place, self.goal) = 0, self.np_random.uniform(-1, 1, (2, 1)).astype(np.float32)
        return self.look(), {}

    def step(self, action):
        self.steps += 1
        self.place += 0.3 * action
        goals = (self.place, self.goal, {})
        reward = self.compute_reward(*goals)
        return self.look(), reward, self.compute_terminated(*goals), self.steps == self.length, {"success": reward == 0}

    def compute_reward(self, achieved, desired, info):
        return -1.0 * (np.abs(achieved - desired)[..., 0] > 0.05)

    def compute_terminated(self, achieved, desired, info):
        return self.episodic and bool(np.linalg.norm(achieved - desired) <= 0.05)


class Lamp(Aim):
    """Shows the point only as the brightness of one camera. The other camera, and the rest, tell nothing."""

    def __init__(self, length=7):
        super().__init__(length=length)
        self.observation_space = Dict(
            cameras=Dict(front=Box(0, 255, (16, 16, 3), np.uint8), depth=Box(0, 9, (1, 16, 20))),
            gears=MultiDiscrete([2, 3]),
            task=Text(5),
        )

    def look(self):
        front = np.full((16, 16, 3), 128 + 150 * super().look()[0], np.uint8)
        return {"cameras": {"front": front, "depth": np.ones((1, 16, 20))}, "gears": np.array([1, 2]), "task": "aim"}


class Secret(Aim):
    """Shows the point blurred in `state`, exactly in `privileged_state`, and as the brightness of `camera`."""

    action_space = Box(-np.inf, np.inf, (1,))

    def __init__(self):
        super().__init__()
        self.observation_space = Dict(
            camera=Box(0, 255, (16, 16, 3), np.uint8), privileged_state=Box(-1, 1, (2,)), state=Box(-2, 2, (1,))
        )

    def look(self):
        point = super().look()
        return {
            "camera": np.full((16, 16, 3), 128 + 150 * point[0], np.uint8),
            "privileged_state": np.float32([point[0], self.steps / self.length]),
            "state": np.float32(point + self.np_random.uniform(-0.05, 0.05)),
        }


class Camera(Aim):
    """Sees 786 kB at each step."""

    def __init__(self):
        super().__init__()
        self.observation_space = Box(0, 255, (512, 512, 3), np.uint8)

    def look(self):
        return np.full((512, 512, 3), 128 + 150 * super().look()[0], np.uint8)


class Assisted(Aim):
    """In every other episode a person takes over from the third step on, and aims well."""

    def __init__(self, takeover=None):
        super().__init__()
        self.takeover = takeover

    def reset(self, *, seed=None, options=None):
        self.is_helped = seed % 2 == 0
        return super().reset(seed=seed)

    def step(self, action):
        if not (self.is_helped and self.steps >= 2):
            return super().step(action)
        action = np.float32(self.point)
        *result, info = super().step(action)
        return *result, info | {"intervene_action": action if self.takeover is None else self.takeover}


class Drifting(Aim):
    """Pays more with each episode that it has begun."""

    def reset(self, *, seed=None, options=None):
        self.offset += 1
        return super().reset(seed=seed)


class Stuck(Robot):
    """Its second reset waits for a person who never comes, and it fails to park."""

    def reset(self, *, seed=None, options=None):
        if hasattr(self, "steps"):
            self.note("waiting")
            time.sleep(600)
        return super().reset(seed=seed)

    def close(self):
        super().close()
        raise ConnectionError("the brake is off")


class Doors(Aim):
    """Pays for the door, of three numbered from 4, that its observation points at."""

    action_space = Discrete(3, start=4)

    def step(self, action):
        assert self.action_space.contains(action)
        return super().step([0.55 * (action - 5)])


class Mortal(Aim):
    """Takes its process down at the `at`-th step, the first time that any instance gets there."""

    def __init__(self, mark, at=40):
        super().__init__()
        self.mark, self.left = Path(mark), at

    def step(self, action):
        self.left -= 1
        if not self.left:
            with suppress(FileExistsError):
                self.mark.touch(exist_ok=False)
                os._exit(9)
        return super().step(action)


for env in (Aim, Counter, Goal, Still, Stuck, *Aim.__subclasses__()):
    gym.register(f"{env.__name__}-v0", env)
