"""What observations and actions look like, with no env in sight."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from embodied_sac.errors import InputError

Observation = dict[str, np.ndarray]


def named_parts(observation: Any, name: str = "") -> dict[str, Any]:
    """The leaves of nested dicts and tuples, by path: `{"arm": {"q": x}}` gives `arm/q`. A bare array is `state`."""
    if not isinstance(observation, Mapping | tuple):
        return {name or "state": observation}
    parts: dict[str, Any] = {}
    for key, value in observation.items() if isinstance(observation, Mapping) else enumerate(observation):
        parts |= named_parts(value, f"{name}/{key}" if name else str(key))
    return parts


def parts_for(observation: Any, names: Collection[str]) -> dict[str, Any]:
    """`named_parts`, except that a tuple of numbers serves where one array is expected."""
    return {"state": observation} if isinstance(observation, tuple) and "state" in names else named_parts(observation)


def copy_observation(observation: Any, destination: Observation) -> None:
    """Raises a ValueError that completes the sentence "it returned ..."."""
    parts = parts_for(observation, destination)
    for name, row in destination.items():
        if name not in parts or np.shape(parts[name]) != row.shape:
            found = {key: list(np.shape(part)) for key, part in parts.items()}
            raise ValueError(f"an observation {found}, without the declared {name!r} of shape {list(row.shape)},")
        row[...] = parts[name]
        if not np.isfinite(row).all():
            index = int(np.flatnonzero(~np.isfinite(row))[0])
            raise ValueError(f"{row.flat[index]} in observation {name!r}, element {index},")


class Part(NamedTuple):
    shape: tuple[int, ...]
    dtype: str

    @classmethod
    def storing(cls, shape: tuple[int, ...], dtype: np.dtype) -> "Part":
        """Bytes stay bytes. Everything else is stored as the networks will see it."""
        return cls(tuple(map(int, shape)), "uint8" if dtype == np.uint8 else "float32")


@dataclass(frozen=True)
class Spaces:
    """The action bounds are flat, and unknown in a buffer that was filled by hand."""

    observation: dict[str, Part]
    action_shape: tuple[int, ...]
    action_low: tuple[float, ...] | None = None
    action_high: tuple[float, ...] | None = None

    @property
    def observation_size(self) -> int:
        return sum(math.prod(part.shape) for part in self.observation.values())

    @property
    def action_size(self) -> int:
        return math.prod(self.action_shape)

    def empty_observation(self, *leading: int) -> Observation:
        return {name: np.zeros((*leading, *part.shape), part.dtype) for name, part in self.observation.items()}

    def require_same(self, other: "Spaces", ours: str, theirs: str) -> None:
        same = (self.observation, self.action_shape) == (other.observation, other.action_shape)
        if self.action_low is not None and other.action_low is not None:
            same &= (self.action_low, self.action_high) == (other.action_low, other.action_high)
        if not same:
            raise InputError(f"The spaces do not match.\n  {ours}: {self}\n  {theirs}: {other}")

    def __str__(self) -> str:
        parts = ", ".join(f"{name} {part.dtype}{list(part.shape)}" for name, part in self.observation.items())
        text = f"observation {parts}; action {list(self.action_shape)}"
        if self.action_low is None or self.action_high is None:
            return text
        bounds = [f"[{low:g}, {high:g}]" for low, high in zip(self.action_low, self.action_high, strict=True)]
        return f"{text} in {bounds[0] if len(set(bounds)) == 1 else ' x '.join(bounds)}"

    def to_plain(self) -> dict[str, Any]:
        return {
            "observation": {name: {"shape": list(p.shape), "dtype": p.dtype} for name, p in self.observation.items()},
            "action_shape": list(self.action_shape),
            "action_low": self.action_low and list(self.action_low),
            "action_high": self.action_high and list(self.action_high),
        }

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any]) -> Self:
        return cls(
            {name: Part(tuple(part["shape"]), part["dtype"]) for name, part in plain["observation"].items()},
            tuple(plain["action_shape"]),
            plain["action_low"] and tuple(plain["action_low"]),
            plain["action_high"] and tuple(plain["action_high"]),
        )
