"""Gradient descent as pure functions: differentiate, clip, take an Adam step, and move a target network."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from embodied_sac.agents.state import State
from embodied_sac.config.agent import OptimConfig
from embodied_sac.errors import require
from embodied_sac.networks.weights import FIXED, Tensors, trainable

BETA2 = 0.999
EPSILON = 1e-8
MODULE_ADVICE = "Call an nn.Module as torch.func.functional_call(module, weights, x), and not as module(x)."

Loss = Callable[[Tensors], tuple[Tensor, Any]]
"""Maps weights to a loss, and to anything else that the caller wants back."""


class Trained(State):
    """Weights with the state of their Adam optimiser."""

    weights: Tensors
    mean: Tensors
    square: Tensors
    mean_bias: Tensor
    """This and `square_bias` equal 1 - beta^t, which compiled code would otherwise work out for each weight."""
    square_bias: Tensor

    @classmethod
    def of(cls, weights: Tensors) -> "Trained":
        """Give the weights a new optimiser."""
        for name, weight in trainable(weights).items():
            require(
                weight.is_floating_point(), f"{name} holds no floats, so it cannot be trained. Name it {name}{FIXED}."
            )
        zeros = {name: torch.zeros_like(weight) for name, weight in trainable(weights).items()}
        return cls(weights, zeros, dict(zeros), torch.tensor(0.0), torch.tensor(0.0))


class Descent(NamedTuple):
    trained: Trained
    loss: Tensor
    grad_norm: Tensor
    """The norm of the gradient before it was clipped."""
    extra: Any
    """What the loss function returned beside the loss."""


def learning_rate(config: OptimConfig, progress: float) -> float:
    """Return the rate at `progress`, which goes from 0 to 1 over the run."""
    if config.lr_scheduler.endswith("constant"):
        return config.lr
    left = 1 - progress if config.lr_scheduler == "linear" else (1 + math.cos(math.pi * progress)) / 2
    return config.lr * (config.final_lr_share + (1 - config.final_lr_share) * left)


def settings(config: OptimConfig, progress: float) -> Tensor:
    """Pack an optimiser's settings into a tensor, so that other values need no other compiled graph."""
    return torch.tensor(
        [learning_rate(config, progress), config.beta1, config.clip_grad or math.inf, config.weight_decay]
    )


def differentiate(loss_of: Loss, weights: Tensors) -> tuple[Tensors, Tensor, Any]:
    """Return the gradients, the loss, and what `loss_of` returned beside it. Only `weights` get gradients."""
    leaves = {name: weight.detach().requires_grad_() for name, weight in trainable(weights).items()}
    with torch.enable_grad():
        loss, extra = loss_of(weights | leaves)
    found = torch.autograd.grad(loss, list(leaves.values()), allow_unused=True) if loss.requires_grad else ()
    require(
        any(gradient is not None for gradient in found),
        f"A loss depends on none of the weights that it should train. Compute it from its `weights`. {MODULE_ADVICE}",
    )
    gradients = {
        name: torch.zeros_like(leaf) if gradient is None else gradient
        for (name, leaf), gradient in zip(leaves.items(), found, strict=True)
    }
    return gradients, loss.detach(), extra


def adam_step(trained: Trained, gradients: Tensors, settings: Tensor) -> tuple[Trained, Tensor]:
    """Clip the gradients and take one step, with decoupled weight decay. Also return their norm before clipping."""
    lr, beta1, max_norm, weight_decay = settings
    # Summing each row first makes the result the same on any number of threads.
    norm = torch.stack([gradients[name].square().sum(-1).sum() for name in trained.mean]).sum().sqrt()
    shrink = (max_norm / (norm + 1e-6)).clamp(max=1.0)
    mean_bias = beta1 * trained.mean_bias + (1 - beta1)
    square_bias = BETA2 * trained.square_bias + (1 - BETA2)
    # These are stacked so that compiled code works them out once, and not for each weight.
    shrink, step_size, unbias, kept = torch.stack([shrink, lr / mean_bias, square_bias.rsqrt(), 1 - lr * weight_decay])

    weights, mean, square = dict(trained.weights), {}, {}
    for name in trained.mean:
        gradient = gradients[name] * shrink
        mean[name] = beta1 * trained.mean[name] + (1 - beta1) * gradient
        square[name] = BETA2 * trained.square[name] + (1 - BETA2) * gradient.square()
        weights[name] = kept * weights[name] - step_size * mean[name] / (square[name].sqrt() * unbias + EPSILON)
    return Trained(weights, mean, square, mean_bias, square_bias), norm


def descend(loss_of: Loss, trained: Trained, settings: Tensor) -> Descent:
    """Take one Adam step down `loss_of(weights)`."""
    require(isinstance(settings, Tensor), "descend takes step.settings[KEY], where KEY names an OptimConfig.")
    gradients, loss, extra = differentiate(loss_of, trained.weights)
    result, norm = adam_step(trained, gradients, settings)
    return Descent(result, loss, norm, extra)


def polyak(targets: Tensors, online: Tensors, tau: Tensor | float) -> Tensors:
    """Move each target weight a share `tau` of the way to the online weight of the same name."""
    moved = {name: target + tau * (online[name] - target) for name, target in trainable(targets).items()}
    return targets | moved
