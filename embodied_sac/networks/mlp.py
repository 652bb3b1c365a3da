"""A multilayer perceptron, or an ensemble of them computed as one, as a pure function of its weights."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

Tensors = dict[str, Tensor]

RENORM_MOMENTUM = 0.01
RENORM_MAX_SCALE = 3.0
RENORM_MAX_SHIFT = 5.0
RENORM_EPSILON = 1e-3


@dataclass(frozen=True)
class MLP:
    """A hidden layer is linear, dropout, layer norm, activation, batch renorm; batch renorm also takes the input.

    Weights and outputs have a leading dimension of `members`. Only products between hidden layers use `hidden_dtype`.
    """

    inputs: int
    hidden: tuple[int, ...]
    outputs: int
    activation: str
    members: int = 1
    norm: Literal["layer", "batch"] | None = None
    renorm_warmup: int = 0
    dropout: float = 0.0
    hidden_dtype: torch.dtype = torch.float32
    last_bound: float | None = None
    """The last layer is drawn within this, if not like the others."""

    def initial(self, rng: np.random.Generator) -> tuple[Tensors, Tensors]:
        """Weights, and the running moments of batch renormalisation, which are empty without it."""
        weights = {}
        for layer, (fan_in, fan_out) in enumerate(pairwise((self.inputs, *self.hidden, self.outputs))):
            bound = (layer == len(self.hidden) and self.last_bound) or 1 / math.sqrt(fan_in)
            for name, rows in (("weight", fan_in), ("bias", 1)):
                values = rng.uniform(-bound, bound, (self.members, rows, fan_out))
                weights[f"{name}{layer}"] = torch.tensor(values, dtype=torch.float32)
        for place, width in self._normalised_widths().items():
            weights[f"gain{place}"] = torch.ones(self.members, 1, width)
            weights[f"shift{place}"] = torch.zeros(self.members, 1, width)
        if self.norm != "batch":
            return weights, {}
        statistics = {"batches": torch.tensor(0)}
        for place, width in self._normalised_widths().items():
            statistics[f"mean{place}"] = torch.zeros(self.members, 1, width)
            statistics[f"var{place}"] = torch.ones(self.members, 1, width)
        return weights, statistics

    def draw_dropout(self, rng: np.random.Generator, updates: int, rows: int, members: int) -> list[Tensor]:
        """For each hidden layer, which units to drop: `[updates, members, rows, width]`."""
        shapes = [(updates, members, rows, width) for width in self.hidden] if self.dropout else []
        return [torch.from_numpy(_rare_events(rng, self.dropout, shape)) for shape in shapes]

    def __call__(self, weights: Tensors, statistics: Tensors, x: Tensor, dropped: list[Tensor] | None = None) -> Tensor:
        """`[B, inputs]`, or a batch for each member, to `[members, B, outputs]`, by the running moments."""
        return self._forward(weights, statistics, x, dropped, None)

    def training(
        self, weights: Tensors, statistics: Tensors, x: Tensor, dropped: list[Tensor] | None = None
    ) -> tuple[Tensor, Tensors]:
        """The same, normalised by this batch's moments. Also returns the running moments after it."""
        updated = {"batches": statistics["batches"] + 1} if statistics else {}
        return self._forward(weights, statistics, x, dropped, updated), updated

    def _forward(
        self, weights: Tensors, statistics: Tensors, x: Tensor, dropped: list[Tensor] | None, updated: Tensors | None
    ) -> Tensor:
        def scaled(x: Tensor, place: int) -> Tensor:
            return x * weights[f"gain{place}"] + weights[f"shift{place}"]

        def renormalised(x: Tensor, place: int) -> Tensor:
            return scaled(self._renormalise(x, statistics, place, updated), place) if self.norm == "batch" else x

        x = renormalised(x if x.ndim == 3 else x[None], 0)
        for layer in range(len(self.hidden)):
            dtype = self.hidden_dtype if layer else torch.float32
            x = _product(x.to(dtype), weights[f"weight{layer}"].to(dtype)) + weights[f"bias{layer}"]
            if dropped:
                x = x.masked_fill(dropped[layer], 0.0) / (1 - self.dropout)
            if self.norm == "layer":
                x = scaled(F.layer_norm(x, x.shape[-1:]), layer + 1)
            x = renormalised(getattr(F, self.activation)(x), layer + 1)
        return _product(x, weights[f"weight{len(self.hidden)}"]) + weights[f"bias{len(self.hidden)}"]

    def _renormalise(self, x: Tensor, statistics: Tensors, place: int, updated: Tensors | None) -> Tensor:
        """Batch renormalisation (Ioffe 2017), which is plain batch normalisation during the warm-up."""
        running_mean, running_var = statistics[f"mean{place}"], statistics[f"var{place}"]
        running_std = (running_var + RENORM_EPSILON).sqrt()
        if updated is None:
            return (x - running_mean) * running_std.reciprocal()
        mean = x.mean(1, keepdim=True)
        var = (x - mean).square().mean(1, keepdim=True)
        inverse_std = (var + RENORM_EPSILON).rsqrt()
        with torch.no_grad():
            warm = statistics["batches"] >= self.renorm_warmup
            r = torch.where(warm, (inverse_std * running_std).reciprocal(), 1.0)
            d = torch.where(warm, (mean - running_mean) / running_std, 0.0)
            r, d = r.clamp(1 / RENORM_MAX_SCALE, RENORM_MAX_SCALE), d.clamp(-RENORM_MAX_SHIFT, RENORM_MAX_SHIFT)
            updated[f"mean{place}"] = running_mean.lerp(mean, RENORM_MOMENTUM)
            updated[f"var{place}"] = running_var.lerp(var, RENORM_MOMENTUM)
        return (x - mean) * (inverse_std * r) + d

    def _normalised_widths(self) -> dict[int, int]:
        widths = dict(enumerate((self.inputs, *self.hidden)))
        return {place: width for place, width in widths.items() if self.norm == "batch" or (self.norm and place)}


def _product(x: Tensor, weight: Tensor) -> Tensor:
    """`[E or 1, B, I] @ [E, I, O]`."""
    if weight.shape[-1] == 1:
        # A sum fuses with the layer before it, which a matrix product cannot.
        return (x * weight.mT).sum(-1, keepdim=True)
    return torch.bmm(x.expand(len(weight), -1, -1), weight)


def _rare_events(rng: np.random.Generator, probability: float, shape: tuple[int, ...]) -> np.ndarray:
    """Independent Bernoulli draws, at a cost that goes with the number of hits: a cell is hit if a Poisson process
    of the right rate puts a point in it."""
    events = np.zeros(math.prod(shape), bool)
    events[rng.integers(len(events), size=rng.poisson(-math.log1p(-probability) * len(events)))] = True
    return events.reshape(shape)
