"""The data that an agent gets: normalised, and with actions in `[-1, 1]` or one-hot."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from embodied_sac.agents.state import State
from embodied_sac.networks.weights import Tensors
from embodied_sac.system.devices import moved


class Transitions(State):
    """A batch `[B, ...]` from the replay buffer. Each row spans k <= `n_step` steps."""

    observation: Tensors
    action: Tensor
    reward: Tensor
    """The discounted sum of the k rewards."""
    discount: Tensor
    """gamma^k, or zero where the episode terminated and the target must not bootstrap."""
    next_observation: Tensors


class Rollout(State):
    """Fresh steps `[T, N, ...]` of the current policy."""

    observation: Tensors
    action: Tensor
    reward: Tensor
    next_observation: Tensors
    """What the step returned, which at the end of an episode is its true last observation."""
    first: Tensor
    """True at the first step of an episode."""
    terminated: Tensor
    done: Tensor
    """True where the episode terminated or was truncated."""
    taken: Tensor
    """False for the rows that pad a whole episode to the length of the longest."""
    intervened: Tensor
    """True where a person took over, so that the action is not the policy's."""


def flattened[T](tree: T) -> T:
    """Join the time and env axes of every tensor: `[T, N, ...]` becomes `[T * N, ...]`."""
    return pytree.tree_map(lambda tensor: tensor.flatten(0, 1), tree)


def shuffled_minibatches(samples: Any, epochs: int, minibatches: int, rng: np.random.Generator) -> Iterator[Any]:
    """Yield one stack `[minibatches, B, ...]` of the samples `[n, ...]` for each epoch, in a new order each time.

    All minibatches have the same size, so fewer than `minibatches` samples may sit an epoch out.
    """
    first = pytree.tree_leaves(samples)[0]
    for _ in range(epochs):
        order = rng.permutation(len(first))[: len(first) - len(first) % minibatches].reshape(minibatches, -1)
        rows = moved(torch.from_numpy(order), first.device)
        yield pytree.tree_map(lambda tensor, rows=rows: tensor[rows], samples)
