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

    @classmethod
    def none_yet(cls, envs: int, first_episode: int = 0) -> Self:
        return cls(list(range(first_episode - envs, first_episode)), [0] * envs, [0.0] * envs, [0] * envs)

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

        began_in = np.where(starts.any(0), number, self.began_in[envs])
        latest = trajectory.episode[-1], began_in, running[0], running[1].astype(int)
        fields = zip(vars(self).values(), latest, strict=True)
        return Episodes(*([*old[: envs.start], *new.tolist(), *old[envs.stop :]] for old, new in fields)), ended
