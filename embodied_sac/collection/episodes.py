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
    interventions: int


@dataclass(frozen=True)
class Episodes:
    """Each env's latest episode: its number, the trajectory in which it began, and its totals so far."""

    number: list[int]
    began_in: list[int]
    reward: list[float]
    interventions: list[int]
    previous_began_in: list[int]
    """The trajectory in which the episode before it began, or -1."""

    @classmethod
    def none_yet(cls, envs: int, first_episode: int = 0) -> Self:
        numbers = list(range(first_episode - envs, first_episode))
        return cls(numbers, [-1] * envs, [0.0] * envs, [0] * envs, [-1] * envs)

    def after(self, trajectory: Trajectory, number: int, first_env: int = 0) -> tuple["Episodes", list[Ended]]:
        """The trajectory has that number, and may be of only some envs."""
        starts, envs = trajectory.step == 0, slice(first_env, first_env + trajectory.step.shape[1])
        totals = np.stack([trajectory.reward, trajectory.intervened], 1)
        running = np.array([self.reward[envs], self.interventions[envs]])
        for row, own in enumerate(totals):
            running = totals[row] = running * ~starts[row] + own
        offsets, (t, n) = trajectory.taken.sum(1).cumsum(), np.nonzero(trajectory.done)
        columns = (
            offsets[t],
            totals[t, 0, n],
            trajectory.step[t, n] + 1,
            trajectory.success[t, n],
            totals[t, 1, n].astype(int),
        )
        ended = list(map(Ended, *(column.tolist() for column in columns)))

        began = np.array([self.previous_began_in[envs], self.began_in[envs], *np.full((2, starts.shape[1]), number)])
        begun, each = starts.sum(0).clip(max=2), np.arange(starts.shape[1])
        latest = trajectory.episode[-1], began[begun + 1, each], running[0], running[1].astype(int), began[begun, each]
        fields = zip(vars(self).values(), latest, strict=True)
        return Episodes(*([*old[: envs.start], *new.tolist(), *old[envs.stop :]] for old, new in fields)), ended
