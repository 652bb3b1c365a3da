"""The records that pass between collection, the buffer and the learner."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from embodied_sac.spaces import Observation

if TYPE_CHECKING:
    from torch import Tensor


def _unknown() -> np.ndarray:
    return np.array(-1)


@dataclass(frozen=True)
class Trajectory:
    """T steps of N envs: every array is `[T, N, ...]`. Episodes may end inside it, and may run across it.

    `action` is what the env executed, in its own units. `next_observation` is what the step returned, so at the end
    of an episode it is the true final observation. The buffer numbers `episode` and `step` if they are left out.
    `success` is 1, 0, or -1 where the env did not say. `intervened` marks the actions of a person who took over.
    """

    observation: Observation
    action: np.ndarray
    reward: np.ndarray
    next_observation: Observation
    terminated: np.ndarray
    truncated: np.ndarray
    episode: np.ndarray = field(default_factory=_unknown)
    step: np.ndarray = field(default_factory=_unknown)
    policy_version: np.ndarray = field(default_factory=_unknown)
    success: np.ndarray = field(default_factory=_unknown)
    intervened: np.ndarray = field(default_factory=lambda: np.array(False))

    @property
    def done(self) -> np.ndarray:
        return self.terminated | self.truncated

    @property
    def taken(self) -> np.ndarray:
        """A round of whole episodes pads the shorter ones, with a `step` of -1 and no reward."""
        return self.step >= 0

    def rows(self, length: int) -> Trajectory:
        """Cut or padded to that length."""
        if length <= len(self.reward):
            return self.map(lambda column: column[:length])
        padded = self.map(lambda column: np.pad(column, [(0, length - len(column)), *[(0, 0)] * (column.ndim - 1)]))
        padded.step[len(self.reward) :], padded.episode[len(self.reward) :] = -1, self.episode[-1]
        return padded

    def bare(self) -> Trajectory:
        return replace(self, observation={}, next_observation={})

    def map(self, function: Callable[..., Any], *others: Trajectory) -> Trajectory:
        """`function` of each array, and of the same array of each of `others`."""

        def apply(value: Any, *rest: Any) -> Any:
            if isinstance(value, dict):
                return {name: apply(part, *(other[name] for other in rest)) for name, part in value.items()}
            return function(value, *rest)

        return Trajectory(**apply(vars(self), *map(vars, others)))


Digest = Callable[[Trajectory], Any]


class Round(NamedTuple):
    """What a learner gets from collection. Where the workers made `digests`, they kept observations and actions."""

    trajectory: Trajectory
    """For a learner without replay, its observations have their earlier frames."""
    digests: tuple[Any, ...] = ()
    first_env: int = 0
    """Above 0 only under A3C, where a round is that of one worker."""
    was_stored: bool = False
    """By an earlier sitting."""
    is_behind: bool = False
    """The next round is waiting already, and the env does not: this one gets no updates."""


class Batch(NamedTuple):
    """Sampled transitions of k <= n steps each: `reward` is their discounted sum and `discount` is gamma^k.

    `next_observation`, `terminated` and `truncated` are those of the k-th step.
    """

    observation: dict[str, Tensor]
    action: Tensor
    reward: Tensor
    next_observation: dict[str, Tensor]
    terminated: Tensor
    truncated: Tensor
    discount: Tensor
