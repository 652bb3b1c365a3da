"""OmegaConf resolvers, with which the presets derive default values from other keys."""

from collections.abc import Callable
from functools import partial
from typing import Any

from omegaconf import OmegaConf


def over(count: int, divisor: int) -> int:
    """Return the whole number nearest to the quotient, and at least 1."""
    return max(1, round(count / divisor))


def fitting_in(count: int, size: int) -> int:
    """Return how many times `size` fits into `count`, and at least 1."""
    return max(1, count // size)


def rollout_for(num_envs: int, transitions: int) -> int:
    """Return the rollout length that brings a round's size nearest to `transitions`."""
    return over(transitions, num_envs)


def updates_for(num_envs: int, transitions: int, updates: int) -> int:
    """Return the updates per round that keep the ratio `updates / transitions`, whatever the number of envs."""
    return over(updates * num_envs * rollout_for(num_envs, transitions), transitions)


def trajectories_for(transitions: int, num_envs: int, rollout_steps: int) -> int:
    return -(-transitions // (num_envs * rollout_steps))


def envs_for(wanted: int, workers: int) -> int:
    """Round the `wanted` number of envs up, so that every worker gets the same number."""
    return -(-wanted // workers) * workers


def gamma_for(episode_steps: int, action_repeat: int) -> float:
    """Return the discount whose horizon is a fifth of an episode, within [0.95, 0.995] (Hansen et al. 2024)."""
    return min(max(1 - 5 * action_repeat / episode_steps, 0.95), 0.995)


def times(count: Any, factor: Any) -> Any:
    return count * factor if type(count) in (int, float) and type(factor) is int else count


def bounded(choose: Callable[..., Any], value: Any, bound: Any) -> Any:
    """Anything but a number gives 0 here, so that the schema reports it under the key that it came from."""
    return choose(value, bound) if {type(value), type(bound)} <= {int, float} else 0


def register_resolvers() -> None:
    for function in (rollout_for, updates_for, trajectories_for, envs_for, gamma_for, over, fitting_in):
        OmegaConf.register_new_resolver(function.__name__, _on_counts(function), replace=True)
    for name, choose in (("at_least", max), ("at_most", min)):
        OmegaConf.register_new_resolver(name, partial(bounded, choose), replace=True)
    OmegaConf.register_new_resolver("times", times, replace=True)
    OmegaConf.register_new_resolver("unless_set", lambda key, usual, other: other if key else usual, replace=True)


def _on_counts(function: Callable[..., float]) -> Callable[..., float]:
    def resolver(*values: Any) -> float:
        # A bad count gives 1 here, so that the schema reports it later under the key that it came from.
        is_count = [type(value) in (int, float) and 1 <= value < 1e18 for value in values]
        return function(*map(int, values)) if all(is_count) else 1

    return resolver
