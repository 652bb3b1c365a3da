"""Gradient descent as pure functions: differentiate, clip, take an Adam step."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from embodied_sac.config.schema import OptimConfig
from embodied_sac.networks.mlp import Tensors

BETA2 = 0.999
EPSILON = 1e-8

Trained = dict[str, Any]
"""`weights`, with Adam's moving averages: the gradients' `mean` and `square`, and the same two averages of the
constant 1, `mean_bias` and `square_bias`. Those equal 1 - beta^t, which compiled code would work out per weight."""


def trainable(weights: Tensors) -> Trained:
    def zeros() -> Tensors:
        return {name: torch.zeros_like(weight) for name, weight in weights.items()}

    zero = torch.tensor(0.0)
    return {"weights": weights, "mean": zeros(), "square": zeros(), "mean_bias": zero, "square_bias": zero}


def learning_rate(config: OptimConfig, progress: float) -> float:
    """At `progress` through the run, from 0 to 1."""
    if config.lr_scheduler.endswith("cosine"):
        return config.lr * (1 + math.cos(math.pi * progress)) / 2
    return config.lr


def settings(config: OptimConfig, progress: float) -> Tensor:
    """A tensor, so that other values need no other compiled graph."""
    return torch.tensor([learning_rate(config, progress), config.beta1, config.clip_grad or math.inf])


def descend(
    loss_of: Callable[[Tensors], tuple[Tensor, Any]], trained: Trained, settings: Tensor
) -> tuple[Trained, Tensor, Tensor, Any]:
    """One step down `loss_of(weights)`. Returns the result, the loss, the gradient's norm before clipping, and
    whatever `loss_of` returned beside the loss. Nothing else that `loss_of` reads gets a gradient."""
    lr, beta1, max_norm = settings
    weights = {name: weight.detach().requires_grad_() for name, weight in trained["weights"].items()}
    with torch.enable_grad():
        loss, extra = loss_of(weights)
    gradients = torch.autograd.grad(loss, list(weights.values()), materialize_grads=True)

    norm = torch.stack([gradient.square().sum() for gradient in gradients]).sum().sqrt()
    shrink = (max_norm / (norm + 1e-6)).clamp(max=1.0)
    mean_bias = beta1 * trained["mean_bias"] + (1 - beta1)
    square_bias = BETA2 * trained["square_bias"] + (1 - BETA2)
    # Stacked so that compiled code works them out once, and not for each weight.
    shrink, step_size, unbias = torch.stack([shrink, lr / mean_bias, square_bias.rsqrt()])

    result: Trained = {"weights": {}, "mean": {}, "square": {}, "mean_bias": mean_bias, "square_bias": square_bias}
    for (name, weight), gradient in zip(trained["weights"].items(), gradients, strict=True):
        gradient = gradient * shrink
        mean = result["mean"][name] = beta1 * trained["mean"][name] + (1 - beta1) * gradient
        square = result["square"][name] = BETA2 * trained["square"][name] + (1 - BETA2) * gradient.square()
        result["weights"][name] = weight - step_size * mean / (square.sqrt() * unbias + EPSILON)
    return result, loss.detach(), norm, extra
