"""Building a batch of n-step transitions from row numbers, with stacked frames and hindsight goals."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from embodied_sac.replay.device_cache import DeviceCache
from embodied_sac.replay.layout import opaque
from embodied_sac.replay.table import Table
from embodied_sac.spaces import ACHIEVED, DESIRED
from embodied_sac.system.devices import moved
from embodied_sac.trajectory import Batch


@dataclass(frozen=True)
class Hindsight:
    """These settings control Hindsight Experience Replay (Andrychowicz et al. 2017).

    A fraction `ratio` of the transitions are relabelled: their goal becomes a goal that their episode achieved at the
    same step or a later one.

    `judge(achieved, desired)` is the env's `compute_reward`. It returns the reward and the termination of one env step,
    and a transition spans `action_repeat` env steps. With `keeps_penalties`, relabelling keeps the part of a stored
    reward that `compute_reward` does not explain.
    """

    ratio: float
    judge: Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
    keeps_penalties: bool = False
    action_repeat: int = 1


@dataclass(frozen=True)
class Sampler:
    """A sampler reads transitions and episodes from the tables, and never reads a step outside `rows`.

    An episode's next step lies `envs` rows later, in the same trajectory or in the next one.
    """

    steps: Table
    observations: Table
    device_cache: DeviceCache | None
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
        """Return the transitions that start at the rows `numbers`.

        Each transition spans `n_step` steps, or fewer if its episode ends first.
        """
        first = self.steps.gather(numbers)
        if hindsight and (chosen := rng.random(numbers.shape) < hindsight.ratio).any():
            goals = self._future_goals(numbers[chosen], rng)
        else:
            hindsight = None

        def relabelled(rows: np.ndarray) -> np.ndarray:
            if hindsight:
                rows[chosen] = self._relabel(rows[chosen], goals, hindsight)
            return rows

        last, last_numbers = relabelled(first), numbers
        reward, discount = first["reward"], np.full(numbers.shape, gamma, np.float32)
        for _ in range(n_step - 1):
            following = last_numbers + last["envs"]
            candidate = relabelled(self.steps.gather(np.minimum(following, self.rows.stop - 1)))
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
        parts = (self.device_cache or self.observations).fields(wanted)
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
        """Return the row numbers of each episode whose first stored step is among `numbers`."""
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
        """Count the steps that follow each step of `numbers` in its episode, by exponential search."""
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

    def _relabel(self, rows: np.ndarray, goals: np.ndarray, hindsight: Hindsight) -> np.ndarray:
        """Rewrite the rewards and the end flags of `rows` for the new `goals`.

        A termination or a penalty that the original goal does not explain, such as that of a fall, is kept under any
        goal.
        """
        achieved, desired = (self.observations.gather(rows["next_observation"], name) for name in (ACHIEVED, DESIRED))
        reward, terminated = hindsight.judge(achieved, goals)
        original_reward, original_terminated = hindsight.judge(achieved, desired)
        penalty = self._penalties(rows, original_reward, reward, hindsight) if hindsight.keeps_penalties else 0
        ended = rows["terminated"].copy()
        rows["reward"] = hindsight.action_repeat * reward + penalty
        rows["terminated"] = terminated | (ended & ~original_terminated)
        rows["truncated"] |= ended & ~rows["terminated"]
        return rows

    def _penalties(
        self, rows: np.ndarray, last: np.ndarray, relabelled: np.ndarray, hindsight: Hindsight
    ) -> np.ndarray:
        """Return how far each stored reward lies outside the range of rewards that its original goal explains.

        `last` is the original goal's reward at the end of the transition.
        """
        achieved, desired = (self.observations.gather(rows["next_observation"], name) for name in (ACHIEVED, DESIRED))
        explained, repeat, slack = [hindsight.action_repeat * last], hindsight.action_repeat, 1e-6
        earlier_goal = self.observations.gather(rows["observation"], DESIRED)
        if not np.array_equal(earlier_goal, desired):
            # If an env switches goals during a step, it shows the new goal but gives the reward for the earlier one.
            explained.append(repeat * hindsight.judge(achieved, earlier_goal)[0])
        if repeat > 1:
            # The env steps inside a transition are not stored, so their rewards can only be bounded. A dense reward
            # lies near the rewards at the transition's two ends, and a sparse reward has either of its two values. An
            # episode's last transition may have only one env step.
            first = hindsight.judge(self.observations.gather(rows["observation"], ACHIEVED), earlier_goal)[0]
            values = np.unique([first, last, relabelled])
            explained += [last + (repeat - 1) * inner for inner in (values if len(values) <= 2 else [first])]
            slack += 0 if len(values) <= 2 else (repeat - 1) * np.abs(last - first).max()
            explained.append(np.where(rows["terminated"] | rows["truncated"], last, repeat * last))
        nearest = rows["reward"].clip(np.min(explained, 0), np.max(explained, 0))
        # The comparison needs a tolerance because stored goals are rounded to float32.
        return np.where(np.isclose(rows["reward"], nearest, rtol=1e-5, atol=slack), 0, rows["reward"] - nearest)

    def _earlier(self, numbers: np.ndarray, count: int, own: bool) -> np.ndarray:
        """Return the row numbers `[..., count]` of the observations that lead up to each step, oldest first.

        With `own`, the rows end with the step's own observation, and otherwise with the observation before it. An
        episode's first observation is repeated where the episode has too few.
        """
        rows = self.steps.gather(numbers)
        found = [rows["observation"]] * own
        while len(found) < count:
            previous = numbers - rows["envs"]
            previous = np.maximum(previous, self.rows.start)
            leads_here = self.steps.gather(previous)["next_observation"] == rows["observation"]
            numbers = np.where(leads_here, previous, numbers)
            rows = self.steps.gather(numbers)
            found.append(rows["observation"])
        return np.stack(found[::-1], -1)


def _is_ahead(rows: np.ndarray, of: np.ndarray, steps: np.ndarray | int) -> np.ndarray:
    return (rows["episode"] == of["episode"]) & (rows["step"] == of["step"] + steps) & (rows["envs"] == of["envs"])
