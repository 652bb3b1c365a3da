"""A multilayer perceptron, or an ensemble of them computed as one, as a pure function of its weights."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from embodied_sac.networks import batch_norm
from embodied_sac.networks.weights import Tensors

RMS_EPSILON = 1e-6


@dataclass(frozen=True)
class MLP:
    """A hidden layer is linear, dropout, layer or batch norm, activation, and batch renormalisation.

    Batch norm and renormalisation also take the input. Weights and outputs have a leading dimension of `members`. Only
    products between hidden layers use `hidden_dtype`.
    """

    inputs: int
    hidden: tuple[int, ...]
    outputs: int
    activation: str
    members: int = 1
    norm: Literal["layer", "batch", "renorm"] | None = None
    renorm_warmup: int = 0
    dropout: float = 0.0
    expansion: int | None = None
    """If set, the first hidden layer is only linear. Each later one is a residual block of two layers, of which the
    first is this many times as wide."""
    rms_norm: bool = False
    """Whether the last layer's input is divided by its root mean square."""
    hidden_dtype: torch.dtype = torch.float32
    last_bound: float | None = None
    """The last layer's first weights are uniform within this bound, instead of being drawn like the others."""
    orthogonal_gain: float | None = None
    """If set, the first weights are orthogonal and the biases are zero. This is the gain of the last layer."""
    columns: tuple[slice, ...] = ()
    """If set, the network is given a wider input, and these are the `inputs` columns of it that it reads."""

    @cached_property
    def widths(self) -> tuple[int, ...]:
        """The outputs of each linear layer except the last."""
        if not self.expansion:
            return self.hidden
        return (self.hidden[0], *(size for width in self.hidden[1:] for size in (self.expansion * width, width)))

    def reading(self, columns: list[int]) -> "MLP":
        """Return a network that takes the same input as this one, and reads only these columns of it."""
        if len(columns) == self.inputs:
            return self
        runs = np.split(columns, np.flatnonzero(np.diff(columns) > 1) + 1)
        return replace(self, inputs=len(columns), columns=tuple(slice(int(run[0]), int(run[-1]) + 1) for run in runs))

    def init(self, rng: np.random.Generator) -> Tensors:
        """Draw the first weights. With batch norm or renormalisation, they include its running moments."""
        weights = {}
        for layer, (fan_in, fan_out) in enumerate(pairwise((self.inputs, *self.widths, self.outputs))):
            for name, values in zip(("weight", "bias"), self._draw_layer(rng, layer, fan_in, fan_out), strict=True):
                # Batch norm would take a bias away again.
                if name == "weight" or self.norm != "batch" or layer == len(self.widths):
                    weights[f"{name}{layer}"] = torch.tensor(values, dtype=torch.float32).contiguous()
        for place, width in self._normalised_widths().items():
            weights[f"gain{place}"] = torch.ones(self.members, 1, width)
            # The next batch norm would take the input's shift away, and Adam would then follow rounding errors.
            if place or self.norm != "batch" or self.expansion:
                weights[f"shift{place}"] = torch.zeros(self.members, 1, width)
            if self.norm != "layer":
                weights |= batch_norm.first_moments(place, self.members, width)
        if self.rms_norm:
            weights["rms_gain"] = torch.ones(self.members, 1, self.widths[-1])
        return weights

    def projected(self, weights: Tensors, with_gains: bool) -> Tensors:
        """Scale each unit's incoming weights to the norm 1. `weights` may also hold other networks'.

        `with_gains` also scales each normalisation's gain and shift together, to the norm that they began with.
        """
        names = [f"weight{layer}" for layer in range(len(self.widths) + 1)]
        scaled = {name: weights[name] * (weights[name].square().sum(1, keepdim=True) + 1e-16).rsqrt() for name in names}
        groups = [(f"gain{place}", f"shift{place}") for place in self._normalised_widths()]
        for group in [*groups, *[("rms_gain",)] * self.rms_norm] if with_gains else ():
            own = {name: weights[name] for name in group if name in weights}
            mean_square = torch.stack([values.square().mean(-1, keepdim=True) for values in own.values()]).sum(0)
            scaled |= {name: values * mean_square.rsqrt() for name, values in own.items()}
        return weights | scaled

    def draw_dropout(self, rng: np.random.Generator, updates: int, rows: int, members: int) -> list[Tensor]:
        """Draw the units to drop in each hidden layer, as masks `[updates, members, rows, width]`."""
        shapes = [(updates, members, rows, width) for width in self.widths] if self.dropout else []
        return [torch.from_numpy(_rare_events(rng, self.dropout, shape)) for shape in shapes]

    def __call__(self, weights: Tensors, x: Tensor, dropped: list[Tensor] | None = None) -> Tensor:
        """Map `[B, inputs]`, or one such batch for each member, to `[members, B, outputs]`."""
        return self._forward(weights, x, dropped, None)

    def training(self, weights: Tensors, x: Tensor, dropped: list[Tensor] | None = None) -> tuple[Tensor, Tensors]:
        """Normalise by this batch's moments instead of the running ones, and also return the new running moments."""
        updated: Tensors = {}
        return self._forward(weights, x, dropped, updated), updated

    def _draw_layer(self, rng: np.random.Generator, layer: int, fan_in: int, fan_out: int) -> list[np.ndarray]:
        is_last, shapes = layer == len(self.widths), [(self.members, rows, fan_out) for rows in (fan_in, 1)]
        if self.orthogonal_gain is None:
            bound = (is_last and self.last_bound) or 1 / math.sqrt(fan_in)
            return [rng.uniform(-bound, bound, shape) for shape in shapes]
        left, _, right = np.linalg.svd(rng.standard_normal(shapes[0]), full_matrices=False)
        return [(self.orthogonal_gain if is_last else math.sqrt(2)) * left @ right, np.zeros(shapes[1])]

    def _forward(self, weights: Tensors, x: Tensor, dropped: list[Tensor] | None, updated: Tensors | None) -> Tensor:
        def normalised(x: Tensor, place: int) -> Tensor:
            if self.norm == "layer":
                x = F.layer_norm(x, x.shape[-1:])
            elif self.norm == "batch":
                x = batch_norm.normalized(x, weights, place, updated)
            else:
                x = batch_norm.renormalized(x, weights, place, updated, self.renorm_warmup)
            x, shift = x * weights[f"gain{place}"], weights.get(f"shift{place}")
            return x if shift is None else x + shift

        def linear(x: Tensor, layer: int) -> Tensor:
            weight, bias = weights[f"weight{layer}"], weights.get(f"bias{layer}")
            if self.hidden_dtype != torch.float32 and 0 < layer < len(self.widths):
                x, weight = x.to(self.hidden_dtype), weight.to(self.hidden_dtype)
            return _product(x, weight).float() if bias is None else _product(x, weight) + bias

        x = selected(x if x.ndim == 3 else x[None], self.columns)
        x = residual = normalised(x, 0) if self.norm in ("batch", "renorm") else x
        for layer in range(len(self.widths)):
            x = linear(x, layer)
            if self.expansion and layer == 0:
                residual = x
                continue
            if dropped:
                x = x.masked_fill(dropped[layer], 0.0) / (1 - self.dropout)
            x = getattr(F, self.activation)(normalised(x, layer + 1) if self.norm in ("layer", "batch") else x)
            x = normalised(x, layer + 1) if self.norm == "renorm" else x
            if self.expansion and layer % 2 == 0:
                x = residual = residual + x
        if self.rms_norm:
            x = x * (x.square().mean(-1, keepdim=True) + RMS_EPSILON).rsqrt() * weights["rms_gain"]
        return linear(x, len(self.widths))

    def _normalised_widths(self) -> dict[int, int]:
        """Place 0 is the input, and place n follows the n-th linear layer."""
        skipped = {0 if self.norm == "layer" else None, 1 if self.expansion else None}
        widths = enumerate((self.inputs, *self.widths) if self.norm else ())
        return {place: width for place, width in widths if place not in skipped}


def selected(x: Tensor, columns: tuple[slice, ...]) -> Tensor:
    """Join some runs of columns. Without any, all columns are kept."""
    return torch.cat([x[..., run] for run in columns], -1) if columns else x


def _product(x: Tensor, weight: Tensor) -> Tensor:
    """Multiply `[E or 1, B, I]` by `[E, I, O]`."""
    if weight.shape[-1] == 1:
        # A sum fuses with the layer before it, which a matrix product cannot.
        return (x * weight.mT).sum(-1, keepdim=True)
    return torch.bmm(x.expand(len(weight), -1, -1), weight)


def _rare_events(rng: np.random.Generator, probability: float, shape: tuple[int, ...]) -> np.ndarray:
    """Make independent Bernoulli draws, at a cost that grows with the number of hits alone.

    A cell is hit if a Poisson process of the right rate puts a point in it.
    """
    events = np.zeros(math.prod(shape), bool)
    events[rng.integers(len(events), size=rng.poisson(-math.log1p(-probability) * len(events)))] = True
    return events.reshape(shape)
