"""How a policy acts while it collects. Noise is derived from the seed and from counters, so none is ever saved."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np

from embodied_sac.config.algorithms import NoiseConfig
from embodied_sac.networks.policy import Actor
from embodied_sac.randomness import Stream, generator
from embodied_sac.spaces import Observation


class Moment(NamedTuple):
    """A row for each env that is to act."""

    observation: Observation
    """Stacked, if frames are."""
    which: np.ndarray
    """Its place among the worker's envs."""
    episode: np.ndarray
    step: np.ndarray


Policy = Callable[[Moment], np.ndarray]
"""Gives actions in the env's units."""


class Exploration(Protocol):
    def policy(self, actor: Actor, updates: int, envs: range, rng: np.random.Generator) -> Policy:
        """For one round of these envs, by a learner that had made that many updates. `rng` is the round's own."""


class Sampling:
    """From the policy's own distribution."""

    def policy(self, actor: Actor, updates: int, envs: range, rng: np.random.Generator) -> Policy:
        return lambda now: actor(now.observation, rng.standard_normal((len(now.which), actor.units.size), np.float32))


@dataclass
class AddedNoise:
    """An Ornstein-Uhlenbeck process for each episode, from `mu`. Gaussian noise is the one that forgets at once."""

    config: NoiseConfig
    seed: int
    _processes: dict[int, tuple[int, int, np.ndarray, np.random.Generator]] = field(default_factory=dict)
    """By env: an episode, the steps made in it, the value, and the generator. Only a cache."""

    def policy(self, actor: Actor, updates: int, envs: range, rng: np.random.Generator) -> Policy:
        def act(now: Moment) -> np.ndarray:
            rows = zip(now.which.tolist(), now.episode.tolist(), now.step.tolist(), strict=True)
            return actor(now.observation, np.array([self.at(*row, actor.units.size) for row in rows], np.float32))

        return act

    def at(self, env: int, episode: int, step: int, size: int) -> np.ndarray:
        mu, sigma, theta = self.config.mu, self.config.sigma, self.config.theta if self.config.type == "ou" else 1.0
        known = self._processes.get(env)
        if not known or known[0] != episode or known[1] > step:
            known = episode, 0, np.full(size, mu), generator(self.seed, Stream.ACTION_NOISE, episode)
        _, made, x, rng = known
        for _ in range(made, step + 1):
            x = x + theta * (mu - x) + sigma * rng.standard_normal(size)
        self._processes[env] = episode, step + 1, x, rng
        return x
