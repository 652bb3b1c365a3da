"""From an observation's named parts to the one feature vector that the actor and the critics read."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from embodied_sac.config.schema import ModelConfig
from embodied_sac.errors import require, suggest
from embodied_sac.networks.conv import ConvEncoder, shifted
from embodied_sac.networks.modules import ModuleNetwork
from embodied_sac.networks.weights import Tensors, prefixed, under
from embodied_sac.spaces import SMALLEST_IMAGE, Part, Spaces
from embodied_sac.system.devices import moved

FEATURE_LIMIT = 10.0
ENCODER = "encoder/"


@dataclass(frozen=True)
class ObservationEncoder:
    """Each encoded part has an encoder of its own, whose weights are named `encoder/PART:...`. The other parts are
    flattened, with discrete ones one-hot. Observations have an axis of `frames` before each part's, if that is over 1.
    """

    plain: dict[str, Part]
    encoded: dict[str, Part]
    encoders: dict[str, ModuleNetwork]
    encoder_features: int
    frames: int
    random_shift: int

    @classmethod
    def of(cls, model: ModelConfig, spaces: Spaces, frames: int) -> Self:
        """`spaces` has only the parts that some network reads."""
        parts, key = spaces.observation, "model.encoder"
        names = model.encoder_keys or [name for name, part in parts.items() if part.is_image]
        require(
            names or not model.encoder, f"{key} has no image to encode. Name its parts in {key}_keys: {list(parts)}"
        )
        for name in names:
            require(name in parts, f"{key}_keys has {name}, which no network reads. {suggest(name, parts)}")
            require(model.encoder or parts[name].is_image, f"{key}_keys has {name}, not an image: it needs a {key}.")
        built_in = {"_target_": f"{ConvEncoder.__module__}.ConvEncoder", "channels": list(model.conv_channels)}
        encoders = {
            name: ModuleNetwork(
                model.encoder or built_in, key, _input_shape(parts[name], frames), model.encoder_features
            )
            for name in names
        }
        plain = {name: part for name, part in parts.items() if name not in names}
        encoded = {name: parts[name] for name in names}
        return cls(plain, encoded, encoders, model.encoder_features, frames, model.random_shift)

    def refuse_flattened_images(self) -> None:
        """A stack of colour images has too many axes to count as an image, and would reach the networks flat."""
        for name, part in self.plain.items():
            require(
                len(part.shape) < 4
                or not Part(part.shape[-3:], part.dtype).is_image
                or max(part.shape) < SMALLEST_IMAGE,
                f"Observation {name!r} has the shape {list(part.shape)}, which is several images. To stack frames, use "
                "env.frame_stack in place of FrameStackObservation. Give several cameras a part each, or name this "
                "part in model.encoder_keys, with a model.encoder.",
            )

    @property
    def vector_size(self) -> int:
        return sum(map(_width, self.plain.values()))

    @property
    def plain_size(self) -> int:
        """The features begin with this many numbers of the plain parts."""
        return self.frames * self.vector_size

    @property
    def size(self) -> int:
        return self.plain_size + self.encoder_features * len(self.encoders)

    def init(self, rng: np.random.Generator) -> Tensors:
        """Draw the first weights of the encoders. There are none unless a part is encoded."""
        weights: Tensors = {}
        for part, encoder in self.encoders.items():
            weights |= prefixed(f"{ENCODER}{part}:", encoder.init(rng))
        return weights

    def columns(self, name: str) -> slice:
        """Return where a plain part lies in one frame of the `vector`."""
        start = sum(map(_width, list(self.plain.values())[: list(self.plain).index(name)]))
        return slice(start, start + _width(self.plain[name]))

    def feature_columns(self, names: Collection[str]) -> list[int]:
        """Return the places of these parts' numbers among the features."""
        owners = [name for name, part in self.plain.items() for _ in range(_width(part))] * self.frames
        owners += [name for name in self.encoded for _ in range(self.encoder_features)]
        return [column for column, name in enumerate(owners) if name in names]

    def vector(self, observation: Mapping[str, Tensor]) -> Tensor:
        """Join the plain parts `[..., *shape]` into `[..., vector_size]`."""
        columns = []
        for name, part in self.plain.items():
            value = observation[name]
            value = value.reshape(*value.shape[: value.ndim - len(part.shape)], math.prod(part.shape))
            if part.choices:
                for element, (lowest, count) in enumerate(part.choices):
                    choices = torch.arange(lowest, lowest + count, device=value.device)
                    columns.append((value[..., element, None] == choices).float())
            else:
                columns.append(value / 255 if part.dtype == "uint8" else value)
        return torch.cat(columns, -1) if len(columns) > 1 else columns[0]

    def prepared(
        self, observation: Mapping[str, Tensor], scaling: Tensors, rng: np.random.Generator | None = None
    ) -> Tensors:
        """Do all the work that needs no weights, for any leading dimensions. With `rng`, also draw each image's shift.

        The result holds the normalised plain parts as `vector`, and each encoded part, unchanged, as `part/NAME`.
        """
        ready = {f"part/{name}": observation[name] for name in self.encoded if name in observation}
        for name, part in self.encoded.items():
            if rng and self.random_shift and part.is_image:
                leading = observation[name].shape[: -len(part.shape) - (self.frames > 1)]
                shifts = rng.integers(-self.random_shift, self.random_shift, (*leading, 2), endpoint=True)
                ready[f"shift/{name}"] = torch.from_numpy(shifts)
        if self.plain:
            x = self.vector(observation)
            if scaling:
                mean, std = (moved(scaling[name], x.device) for name in ("mean", "std"))
                x = ((x - mean) / std).clamp(-FEATURE_LIMIT, FEATURE_LIMIT)
            ready["vector"] = x.flatten(-2) if self.frames > 1 else x
        return ready

    def with_blanks(self, observation: Mapping[str, Tensor]) -> Tensors:
        """Put zeros in the place of each plain part that a batch of observations lacks."""
        like, frames = next(iter(observation.values())), (self.frames,) * (self.frames > 1)
        return dict(observation) | {
            name: like.new_zeros((like.shape[0], *frames, *part.shape), dtype=torch.float32)
            for name, part in self.plain.items()
            if name not in observation
        }

    def __call__(self, weights: Tensors, prepared: Tensors) -> Tensor:
        """Return the features `[B, size]` of a prepared observation. `weights` may also hold other networks'.

        An encoded part that is left out of `prepared` costs nothing, and its features are zero.
        """
        features = [prepared["vector"]] if self.plain else []
        features += [self._encoded(weights, prepared, name) for name in self.encoded]
        return torch.cat(features, -1) if len(features) > 1 else features[0]

    def _encoded(self, weights: Tensors, prepared: Tensors, name: str) -> Tensor:
        part, x = self.encoded[name], prepared.get(f"part/{name}")
        if x is None:
            like = next(iter(prepared.values()))
            return like.new_zeros((like.shape[0], self.encoder_features), dtype=torch.float32)
        if part.is_image:
            x = _as_channels(x if self.frames > 1 else x[:, None], part, prepared.get(f"shift/{name}"))
        x = x.float().div_(255) if part.dtype == "uint8" else x
        x = self.encoders[name](under(f"{ENCODER}{name}:", weights), x)[0]
        return F.layer_norm(x, x.shape[-1:]).tanh()


def encoder_weights(weights: Tensors, parts: Collection[str]) -> Tensors:
    """Pick out the weights of these parts' encoders."""
    prefixes = tuple(f"{ENCODER}{part}:" for part in parts)
    return {name: weight for name, weight in weights.items() if name.startswith(prefixes)}


def without_parts(prepared: Tensors, parts: Collection[str]) -> Tensors:
    """Leave some encoded parts out of a prepared observation."""
    return {name: value for name, value in prepared.items() if name not in [f"part/{part}" for part in parts]}


def _width(part: Part) -> int:
    return sum(count for _, count in part.choices) or math.prod(part.shape)


def _as_channels(frames: Tensor, part: Part, shifts: Tensor | None) -> Tensor:
    """Turn `[B, frames, *shape]` into `[B, frames * C, H, W]`, with the channels last in memory, as a CPU likes."""
    if len(part.shape) == 2:
        frames = frames[..., None]
    x = frames.permute(0, 3, 4, 1, 2) if part.channels_first else frames.permute(0, 2, 3, 1, 4)
    return (x.flatten(3) if shifts is None else shifted(x.flatten(3), shifts)).permute(0, 3, 1, 2)


def _input_shape(part: Part, frames: int) -> tuple[int, ...]:
    if part.is_image:
        return tuple(_as_channels(torch.empty(1, frames, *part.shape, device="meta"), part, None).shape[1:])
    return (frames, *part.shape) if frames > 1 else part.shape
