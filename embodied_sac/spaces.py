"""Describing observation and action spaces without depending on an env."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from embodied_sac.errors import InputError, require, suggest

Observation = dict[str, np.ndarray]

ACHIEVED, DESIRED = "achieved_goal", "desired_goal"
SMALLEST_IMAGE = 16


def as_numpy(values: Any) -> np.ndarray:
    """Convert `values` to an array, even if they are a tensor that requires a gradient or that is on a GPU."""
    if not hasattr(values, "detach"):
        return np.asarray(values)
    return (values.float() if str(values.dtype) == "torch.bfloat16" else values).detach().cpu().numpy()


def named_parts(observation: Any, name: str = "") -> dict[str, Any]:
    """Flatten nested dicts and tuples into a dict whose keys are the paths of the leaves.

    For example, `{"arm": {"q": x}}` gives the key `arm/q`. A bare array is named `state`.
    """
    if type(observation) is np.ndarray or not isinstance(observation, Mapping | tuple):
        return {name or "state": observation}
    parts: dict[str, Any] = {}
    for key, value in observation.items() if isinstance(observation, Mapping) else enumerate(observation):
        parts |= named_parts(value, f"{name}/{key}" if name else str(key))
    return parts


def parts_for(observation: Any, names: Collection[str]) -> dict[str, Any]:
    """Flatten an observation like `named_parts`, but treat a tuple as one array if `names` includes `state`."""
    return {"state": observation} if isinstance(observation, tuple) and "state" in names else named_parts(observation)


def is_privileged(part: str) -> bool:
    """Tell whether a part has a name that simulators give to what they know and a robot would not."""
    return not {"critic", "privileged_state"}.isdisjoint(part.split("/"))


def parts_under(keys: Collection[str], names: Collection[str], setting: str) -> list[str]:
    """Return the `names` that are one of the `keys` or are nested in one. `setting` is the config key that has them."""
    inside = {key: [name for name in names if f"{name}/".startswith(f"{key}/")] for key in keys}
    for key, found in inside.items():
        require(found, f"{setting} has {key}, and the env has no such part. {suggest(key, names)}")
    return [name for name in names if any(name in found for found in inside.values())]


def copy_observation(observation: Any, destination: Observation) -> None:
    """Copy the parts of an env's observation into the arrays of `destination`.

    If a part does not fit, raise a ValueError whose message completes the sentence "The env returned ...".
    """
    parts = parts_for(observation, destination)
    for name, row in destination.items():
        if name not in parts or (part := as_numpy(parts[name])).shape != row.shape:
            found = {key: list(np.shape(part)) for key, part in parts.items()}
            raise ValueError(f"an observation {found}, without the declared {name!r} of shape {list(row.shape)},")
        if row.dtype == np.uint8 and part.dtype.kind == "f":
            raise ValueError(f"{part.dtype} in observation {name!r}, which is declared as uint8,")
        row[...] = part


class Part(NamedTuple):
    shape: tuple[int, ...]
    dtype: str
    choices: tuple[tuple[int, int], ...] = ()
    """A discrete part has one pair for each element: the element's lowest value, and its number of values."""

    @classmethod
    def storing(cls, shape: tuple[int, ...], dtype: np.dtype) -> "Part":
        """Return the part that stores such an array: uint8 stays uint8, and all else becomes the networks' float32."""
        return cls(tuple(map(int, shape)), "uint8" if dtype == np.uint8 else "float32")

    @property
    def channels_first(self) -> bool:
        return len(self.shape) == 3 and self.shape[0] < min(self.shape[1:])

    @property
    def is_image(self) -> bool:
        """Tell whether the part is an image.

        An image is colour or depth with its channels first or last, or grey uint8 with no channel axis.
        """
        is_large = sum(side >= SMALLEST_IMAGE for side in self.shape) >= 2
        if self.dtype == "uint8":
            return len(self.shape) == 3 or (len(self.shape) == 2 and is_large)
        return len(self.shape) == 3 and is_large and not self.choices

    def picture(self, image: np.ndarray) -> np.ndarray:
        """Convert an image to `uint8[H, W, 3]` for display. With fewer than three channels, the first is shown grey."""
        image = np.atleast_3d(np.moveaxis(image, 0, -1) if self.channels_first else image)
        image = image[..., :3] if image.shape[-1] >= 3 else image[..., [0, 0, 0]]
        return image if self.dtype == "uint8" else (255 * (image - image.min()) / (np.ptp(image) or 1)).astype(np.uint8)

    def misfits(self, values: np.ndarray) -> np.ndarray:
        """Return a mask of the elements of `values`, `[..., *shape]`, that are not finite or not among the choices."""
        if not self.choices:
            return ~np.isfinite(values)
        lowest, count = np.array(self.choices).T.reshape(2, *self.shape)
        return ~((lowest <= values) & (values < lowest + count) & (values == np.floor(values)))


@dataclass(frozen=True)
class Spaces:
    """This class describes the parts of an env's observation, and the shape and bounds of its action.

    The action bounds are flattened, and they are None in a buffer that was filled by hand. A discrete action is a whole
    number between the bounds.
    """

    observation: dict[str, Part]
    action_shape: tuple[int, ...]
    action_low: tuple[float, ...] | None = None
    action_high: tuple[float, ...] | None = None
    discrete: bool = False

    @property
    def action_size(self) -> int:
        return math.prod(self.action_shape)

    def empty_observation(self, *leading: int) -> Observation:
        return {name: np.zeros((*leading, *part.shape), part.dtype) for name, part in self.observation.items()}

    def only(self, names: Collection[str]) -> "Spaces":
        """Return the spaces with just these parts of the observation."""
        return replace(self, observation={name: part for name, part in self.observation.items() if name in names})

    def stacked(self, frames: int) -> "Spaces":
        """Return the spaces with a leading axis of `frames` on each observation part, or unchanged for one frame."""
        parts = {name: Part((frames, *part.shape), part.dtype) for name, part in self.observation.items()}
        return replace(self, observation=parts) if frames > 1 else self

    def flaw(self, observation: Observation) -> tuple[int, str] | None:
        """Find the first invalid value in a batch of observations `[N, ...]`, or return None.

        The result is the value's row, and a description that completes the sentence "The env returned ...".
        """
        for name, part in self.observation.items():
            if part.dtype != "uint8" and (wrong := part.misfits(observation[name])).any():
                row, element = map(int, np.argwhere(wrong.reshape(len(wrong), -1))[0])
                return row, f"{observation[name][row].flat[element]} in observation {name!r}, element {element},"
        return None

    def outside_bounds(self, actions: np.ndarray) -> np.ndarray:
        """Return a mask of the rows of `actions`, `[N, ...]`, that are out of bounds by more than a rounding error."""
        low, high, flat = np.array(self.action_low), np.array(self.action_high), actions.reshape(len(actions), -1)
        slack = 1e-5 * np.maximum(np.abs(low), np.abs(high))
        return ((flat < low - slack) | (flat > high + slack)).any(1)

    def require_same(self, other: "Spaces", ours: str, theirs: str) -> None:
        """Raise an InputError if the two spaces differ. `ours` and `theirs` label them in the message.

        Action bounds and discrete choices are compared only if both spaces record them.
        """
        same = self.action_shape == other.action_shape and self.observation.keys() == other.observation.keys()
        for name, part in self.observation.items() if same else ():
            another = other.observation[name]
            same &= part == another if part.choices and another.choices else part[:2] == another[:2]
        if same and self.action_low is not None and other.action_low is not None:
            one, two = (np.array([spaces.action_low, spaces.action_high]) for spaces in (self, other))
            same = np.allclose(one, two, rtol=1e-6, atol=0)
        if not same:
            raise InputError(f"The spaces do not match.\n  {ours}: {self}\n  {theirs}: {other}")

    def __str__(self) -> str:
        parts = ", ".join(f"{name} {part.dtype}{list(part.shape)}" for name, part in self.observation.items())
        text = f"observation {parts}; action {list(self.action_shape)}"
        if self.action_low is None or self.action_high is None:
            return text
        bounds = [f"[{low:g}, {high:g}]" for low, high in zip(self.action_low, self.action_high, strict=True)]
        return f"{text}{', discrete,' * self.discrete} in {bounds[0] if len(set(bounds)) == 1 else ' x '.join(bounds)}"

    def to_plain(self) -> dict[str, Any]:
        parts = {
            name: {"shape": list(part.shape), "dtype": part.dtype, "choices": list(map(list, part.choices))}
            for name, part in self.observation.items()
        }
        return {
            "observation": parts,
            "action_shape": list(self.action_shape),
            "action_low": self.action_low and list(self.action_low),
            "action_high": self.action_high and list(self.action_high),
            "discrete": self.discrete,
        }

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any]) -> Self:
        return cls(
            {
                name: Part(tuple(part["shape"]), part["dtype"], tuple(map(tuple, part["choices"])))
                for name, part in plain["observation"].items()
            },
            tuple(plain["action_shape"]),
            plain["action_low"] and tuple(plain["action_low"]),
            plain["action_high"] and tuple(plain["action_high"]),
            plain["discrete"],
        )
