"""Following episodes across trajectories."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
from torch.utils._pytree import tree_map

from embodied_sac.trajectory import Trajectory


class EndedEpisode(NamedTuple):
    offset: int
    """The number of the trajectory's transitions that had been taken when the episode ended."""
    env: int
    total_reward: float
    length: int
    success: int
    """This is 1 or 0 as at the last step, or -1 if the env did not say."""
    interventions: int
    info: dict[str, float]
    """The mean of each key of `env.log_info`, over the steps that gave it."""


@dataclass(frozen=True)
class EpisodeTracker:
    """Each env's latest episode: its number, the trajectory in which it began, and its totals so far."""

    number: np.ndarray
    began_in: np.ndarray
    reward: np.ndarray
    interventions: np.ndarray
    previous_began_in: np.ndarray
    """The trajectory in which the episode before it began, or -1."""
    info: dict[str, np.ndarray] = field(default_factory=dict)
    """For each logged key, every env's sum, and then every env's count."""

    @classmethod
    def none_yet(cls, envs: int, first_episode: int = 0) -> Self:
        numbers, never = np.arange(first_episode - envs, first_episode), np.full(envs, -1)
        return cls(numbers, never, np.zeros(envs), np.zeros(envs, int), never)

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> Self:
        columns = {name: np.array(values) for name, values in plain.items() if name != "info"}
        return cls(**columns, info={key: np.array(values) for key, values in plain.get("info", {}).items()})

    def to_plain(self) -> dict[str, Any]:
        return tree_map(np.ndarray.tolist, vars(self))

    def after(
        self, trajectory: Trajectory, number: int, first_env: int = 0
    ) -> tuple["EpisodeTracker", list[EndedEpisode]]:
        """Count in the trajectory with that number, whose columns are the envs from `first_env` on."""
        starts, envs = trajectory.step == 0, slice(first_env, first_env + trajectory.step.shape[1])
        keys, unseen = sorted({*self.info, *trajectory.info}), np.zeros((2, len(self.number)))
        columns = [trajectory.reward, trajectory.intervened]
        for key in keys:
            values = trajectory.info.get(key, np.full(starts.shape, np.nan))
            columns += [np.nan_to_num(values), ~np.isnan(values) & trajectory.taken]
        sums = np.vstack([self.reward, self.interventions, *(self.info.get(key, unseen) for key in keys)])
        totals = np.stack(columns, 1)
        for t, own in enumerate(totals):
            sums[:, envs] = totals[t] = sums[:, envs] * ~starts[t] + own

        ended, offsets = [], trajectory.taken.sum(1).cumsum().tolist()
        for t, n in np.argwhere(trajectory.done).tolist():
            reward, interventions, *logged = totals[t, :, n].tolist()
            means = {
                key: total / count for key, total, count in zip(keys, logged[::2], logged[1::2], strict=True) if count
            }
            length, success = int(trajectory.step[t, n]) + 1, int(trajectory.success[t, n])
            ended.append(EndedEpisode(offsets[t], first_env + n, reward, length, success, int(interventions), means))

        def spliced(old: np.ndarray, new: np.ndarray) -> np.ndarray:
            return np.concatenate([old[: envs.start], new, old[envs.stop :]])

        began = np.array([self.previous_began_in[envs], self.began_in[envs], *np.full((2, starts.shape[1]), number)])
        begun, each = starts.sum(0).clip(max=2), np.arange(starts.shape[1])
        return EpisodeTracker(
            number=spliced(self.number, trajectory.episode[-1]),
            began_in=spliced(self.began_in, began[begun + 1, each]),
            reward=sums[0],
            interventions=sums[1].astype(int),
            previous_began_in=spliced(self.previous_began_in, began[begun, each]),
            info=dict(zip(keys, sums[2:].reshape(-1, *unseen.shape), strict=True)),
        ), ended
