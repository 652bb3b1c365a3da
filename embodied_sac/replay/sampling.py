"""From the numbers of steps to a batch of n-step transitions, with stacked frames and hindsight goals."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from embodied_sac.devices import moved
from embodied_sac.replay.layout import opaque
from embodied_sac.replay.mirror import Mirror
from embodied_sac.replay.table import Table
from embodied_sac.trajectory import Batch

ACHIEVED, DESIRED = "achieved_goal", "desired_goal"


@dataclass(frozen=True)
class Hindsight:
    """Hindsight Experience Replay (Andrychowicz et al. 2017): a share `ratio` of the transitions take as their goal
    what their episode achieved at that step or a later one. `judge(achieved, desired)` gives rewards and terminations.
    """

    ratio: float
    judge: Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class Sampler:
    """Reads no step outside `rows`. An episode's next step lies `envs` rows later, in its trajectory or the next."""

    steps: Table
    observations: Table
    mirror: Mirror | None
    rows: range

    def transitions(
        self,
        numbers: np.ndarray,
        n_step: int,
        gamma: float,
        frames: int,
        hindsight: Hindsight | None,
        rng: np.random.Generator,
    ) -> Batch:
        """Follow each step for up to `n_step` steps, or to the end of its episode."""
        first = self.steps.gather(numbers)
        if hindsight and (chosen := rng.random(numbers.shape) < hindsight.ratio).any():
            goals = self._future_goals(numbers[chosen], rng)
        else:
            hindsight = None

        def judged(rows: np.ndarray) -> np.ndarray:
            if hindsight:
                rows[chosen] = self._under_goals(rows[chosen], goals, hindsight)
            return rows

        last, last_numbers = judged(first), numbers
        reward, discount = first["reward"], np.full(numbers.shape, gamma, np.float32)
        for _ in range(n_step - 1):
            following = last_numbers + last["envs"]
            candidate = judged(self.steps.gather(np.minimum(following, self.rows.stop - 1)))
            goes_on = (following < self.rows.stop) & (candidate["observation"] == last["next_observation"])
            goes_on &= ~last["terminated"]
            reward = np.where(goes_on, reward + discount * candidate["reward"], reward)
            discount = np.where(goes_on, discount * gamma, discount)
            last_numbers = np.where(goes_on, following, last_numbers)
            last = np.where(goes_on, opaque(candidate), opaque(last)).view(last.dtype)

        wanted = np.array((first["observation"], last["next_observation"]))
        if frames > 1:
            before = self._earlier(numbers, frames - 1, own=False), self._earlier(last_numbers, frames - 1, own=True)
            wanted = np.concatenate([before, wanted[..., None]], -1)
        parts = (self.mirror or self.observations).fields(wanted)
        if hindsight:
            stored = parts[DESIRED]
            spread = (slice(None), None) if frames > 1 else slice(None)
            index: list[Any] = [moved(torch.from_numpy(axis), stored.device) for axis in np.nonzero(chosen)]
            stored[(slice(None), *index)] = moved(torch.from_numpy(goals[spread]), stored.device)
        return Batch(
            observation={name: part[0] for name, part in parts.items()},
            action=torch.from_numpy(first["action"].copy()),
            reward=torch.from_numpy(reward.astype(np.float32)),
            next_observation={name: part[1] for name, part in parts.items()},
            terminated=torch.from_numpy(last["terminated"].copy()),
            truncated=torch.from_numpy(last["truncated"].copy()),
            discount=torch.from_numpy(discount),
        )

    def episodes_from(self, numbers: np.ndarray) -> list[range]:
        """The rows of each episode whose first stored step is among `numbers`."""
        rows = self.steps.gather(numbers)
        previous = numbers - rows["envs"]
        before = self.steps.gather(np.maximum(previous, self.rows.start))
        begins = (previous < self.rows.start) | ~_is_ahead(rows, before, 1)
        firsts, strides = numbers[begins].tolist(), rows["envs"][begins].tolist()
        lengths = (self._steps_left(numbers[begins]) + 1).tolist() if firsts else []
        return [
            range(first, first + n * stride, stride) for first, n, stride in zip(firsts, lengths, strides, strict=True)
        ]

    def _steps_left(self, numbers: np.ndarray) -> np.ndarray:
        """How many steps follow each one in its episode, by doubling a guess and then halving the step."""
        start = self.steps.gather(numbers)
        stride = start["envs"].astype(np.int64)

        def reaches(ahead: np.ndarray | int) -> np.ndarray:
            there = numbers + ahead * stride
            rows = self.steps.gather(np.minimum(there, self.rows.stop - 1))
            return (there < self.rows.stop) & _is_ahead(rows, start, ahead)

        jump, left = 1, np.zeros(numbers.shape, np.int64)
        while reaches(jump).any():
            jump *= 2
        while jump := jump // 2:
            left += jump * reaches(left + jump)
        return left

    def _future_goals(self, numbers: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        future = numbers + self.steps.gather(numbers)["envs"] * rng.integers(self._steps_left(numbers) + 1)
        return self.observations.gather(self.steps.gather(future)["next_observation"], ACHIEVED)

    def _under_goals(self, rows: np.ndarray, goals: np.ndarray, hindsight: Hindsight) -> np.ndarray:
        """A termination that the original goal does not explain, such as a fall, stands under any goal."""
        achieved = self.observations.gather(rows["next_observation"], ACHIEVED)
        rows["reward"], terminated = hindsight.judge(achieved, goals)
        if (ended := rows["terminated"].copy()).any():
            desired = self.observations.gather(rows["next_observation"][ended], DESIRED)
            terminated[ended] |= ~hindsight.judge(achieved[ended], desired)[1]
        rows["truncated"] |= ended & ~terminated
        rows["terminated"] = terminated
        return rows

    def _earlier(self, numbers: np.ndarray, count: int, own: bool) -> np.ndarray:
        """The rows `[..., count]` of the observations before each step's, oldest first, and up to its `own` if asked.
        An episode's first observation stands in for those before it."""
        rows = self.steps.gather(numbers)
        found = [rows["observation"]] * own
        while len(found) < count:
            previous = np.maximum(numbers - rows["envs"], self.rows.start)
            numbers = np.where(
                self.steps.gather(previous)["next_observation"] == rows["observation"], previous, numbers
            )
            rows = self.steps.gather(numbers)
            found.append(rows["observation"])
        return np.stack(found[::-1], -1)


def _is_ahead(rows: np.ndarray, of: np.ndarray, steps: np.ndarray | int) -> np.ndarray:
    return (rows["episode"] == of["episode"]) & (rows["step"] == of["step"] + steps) & (rows["envs"] == of["envs"])
