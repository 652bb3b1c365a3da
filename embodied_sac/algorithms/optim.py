"""Gradient descent as pure functions: differentiate, clip, take an Adam step."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from embodied_sac.config.algorithms import OptimConfig
from embodied_sac.networks.mlp import Tensors

BETA2 = 0.999
EPSILON = 1e-8

Loss = Callable[[Tensors], tuple[Tensor, Any]]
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


def learning_rates(progress: float, **configs: OptimConfig) -> dict[str, float]:
    return {f"{name}_lr": learning_rate(config, progress) for name, config in configs.items()}


def settings(config: OptimConfig, progress: float) -> Tensor:
    """A tensor, so that other values need no other compiled graph."""
    return torch.tensor([learning_rate(config, progress), config.beta1, config.clip_grad or math.inf])


def differentiate(loss_of: Loss, weights: Tensors) -> tuple[Tensors, Tensor, Any]:
    """The gradients, the loss, and what `loss_of` returned beside it. Nothing else that it reads gets a gradient."""
    weights = {name: weight.detach().requires_grad_() for name, weight in weights.items()}
    with torch.enable_grad():
        loss, extra = loss_of(weights)
    gradients = torch.autograd.grad(loss, list(weights.values()), materialize_grads=True)
    return dict(zip(weights, gradients, strict=True)), loss.detach(), extra


def adam_step(trained: Trained, gradients: Tensors, settings: Tensor) -> tuple[Trained, Tensor]:
    """The result, and the gradient's norm before clipping."""
    lr, beta1, max_norm = settings
    norm = torch.stack([gradients[name].square().sum() for name in trained["weights"]]).sum().sqrt()
    shrink = (max_norm / (norm + 1e-6)).clamp(max=1.0)
    mean_bias = beta1 * trained["mean_bias"] + (1 - beta1)
    square_bias = BETA2 * trained["square_bias"] + (1 - BETA2)
    # Stacked so that compiled code works them out once, and not for each weight.
    shrink, step_size, unbias = torch.stack([shrink, lr / mean_bias, square_bias.rsqrt()])

    result: Trained = {"weights": {}, "mean": {}, "square": {}, "mean_bias": mean_bias, "square_bias": square_bias}
    for name, weight in trained["weights"].items():
        gradient = gradients[name] * shrink
        mean = result["mean"][name] = beta1 * trained["mean"][name] + (1 - beta1) * gradient
        square = result["square"][name] = BETA2 * trained["square"][name] + (1 - BETA2) * gradient.square()
        result["weights"][name] = weight - step_size * mean / (square.sqrt() * unbias + EPSILON)
    return result, norm


def descend(loss_of: Loss, trained: Trained, settings: Tensor) -> tuple[Trained, Tensor, Tensor, Any]:
    """Both in turn: the result, the loss, the gradient's norm, and what came beside the loss."""
    gradients, loss, extra = differentiate(loss_of, trained["weights"])
    result, norm = adam_step(trained, gradients, settings)
    return result, loss, norm, extra
