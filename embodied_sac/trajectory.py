"""The records that pass between collection, the buffer and the learner."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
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

    def map(self, function: Callable[..., Any], *others: Trajectory) -> Trajectory:
        """`function` of each array, and of the same array of each of `others`."""

        def apply(value: Any, *rest: Any) -> Any:
            if isinstance(value, dict):
                return {name: apply(part, *(other[name] for other in rest)) for name, part in value.items()}
            return function(value, *rest)

        return Trajectory(**apply(vars(self), *map(vars, others)))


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
