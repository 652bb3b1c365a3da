"""Following episodes across trajectories."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from embodied_sac.trajectory import Trajectory


class Ended(NamedTuple):
    offset: int
    """How many of the trajectory's transitions had been taken."""
    total_reward: float
    length: int
    success: int
    """At its last step: 1, 0, or -1 if the env did not say."""


@dataclass(frozen=True)
class Episodes:
    """Each env's latest episode: its number, the trajectory in which it began, and its reward so far."""

    number: list[int]
    began_in: list[int]
    reward: list[float]

    @classmethod
    def none_yet(cls, envs: int) -> Self:
        return cls([-1] * envs, [0] * envs, [0.0] * envs)

    def after(self, trajectory: Trajectory, trajectory_number: int) -> tuple["Episodes", list[Ended]]:
        starts, done = trajectory.step == 0, trajectory.done
        totals, running = np.empty_like(trajectory.reward), np.array(self.reward)
        for t, reward in enumerate(trajectory.reward):
            running = totals[t] = running * ~starts[t] + reward
        ended = [
            Ended(
                (t + 1) * len(running),
                float(totals[t, n]),
                int(trajectory.step[t, n]) + 1,
                int(trajectory.success[t, n]),
            )
            for t, n in np.argwhere(done).tolist()
        ]
        began_in = np.where(starts.any(0), trajectory_number, self.began_in)
        return Episodes(trajectory.episode[-1].tolist(), began_in.tolist(), running.tolist()), ended
