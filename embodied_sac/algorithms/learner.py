"""SAC round by round: from the buffer's batches to the update's inputs, and from its state to a policy."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from embodied_sac.algorithms import losses, normalisers, optim
from embodied_sac.algorithms.sac import Inputs, Metrics, Sac, State
from embodied_sac.config.parsing import flatten
from embodied_sac.config.schema import ModelConfig, SacConfig, require
from embodied_sac.devices import to_device
from embodied_sac.errors import InputError
from embodied_sac.networks.execution import Backend, Scan
from embodied_sac.networks.mlp import Tensors
from embodied_sac.networks.perception import Perception, encoder_weights
from embodied_sac.networks.policy import ActionBounds, Actor
from embodied_sac.randomness import Stream, generator
from embodied_sac.spaces import Spaces
from embodied_sac.trajectory import Batch, Trajectory

UPDATES_PER_DRAW = 32
BYTES_PER_DRAW = 32 << 20
"""Batches and noise are drawn for as many updates at once as both allow. Stored runs depend on the values."""

Sample = Callable[[tuple[int, int], np.random.Generator], Batch]


class Learner:
    """Holds no state. A state is a tree of tensors that is replaced, never changed, so keeping one is a snapshot."""

    def __init__(
        self, config: SacConfig, model: ModelConfig, spaces: Spaces, frames: int, backend: Backend, seed: int
    ) -> None:
        require(not spaces.discrete, f"SAC needs continuous actions (a Box of floats), and this env has: {spaces}")
        self._config, self._model, self._spaces, self._backend, self._seed = config, model, spaces, backend, seed
        self._perception = Perception.of(model, spaces, frames)
        self._sac = Sac.of(config, model, self._perception, spaces, backend.hidden_dtype)
        self._scan = Scan(self._sac.update, backend, model.has_own_modules)
        batch_bytes = 2 * config.batch_size * frames * sum(part.nbytes for part in spaces.empty_observation().values())
        self._draw = min(UPDATES_PER_DRAW, max(1, BYTES_PER_DRAW // batch_bytes))
        self._bounds = ActionBounds(spaces)
        entropy = config.entropy_tuning
        per_action = entropy.target_entropy_per_action * spaces.action_size
        self.target_entropy = per_action if entropy.target_entropy is None else entropy.target_entropy

    def initial_state(self) -> State:
        alpha = self._config.entropy_tuning.initial_alpha
        moments = normalisers.no_moments(self._perception.vector_size)
        return {
            "sac": self._sac.initial_state(generator(self._seed, Stream.WEIGHTS), alpha),
            "observations": moments if self._model.normalize_observations and self._perception.plain else {},
            "rewards": normalisers.no_rewards() if self._config.normalize_rewards else {},
            "updates": 0,
        }

    def placed(self, state: State) -> State:
        """A state from the CPU, ready for `learn`."""
        return state | {"sac": to_device(state["sac"], self._backend.device)}

    def warm_started(self, other: State, other_alpha_type: str) -> State:
        """An initial state with the networks, alpha and normalisers of `other`, and fresh optimisers."""
        state, entropy = self.initial_state(), self._config.entropy_tuning
        ours, theirs = _shapes(state), _shapes(other)
        for name in sorted(ours.keys() | theirs.keys()):
            if ours.get(name) != theirs.get(name):
                raise InputError(f"Its model differs: {name} is {theirs.get(name)} there and {ours.get(name)} here.")
        sac = other["sac"] | {name: optim.trainable(other["sac"][name]["weights"]) for name in ("actor", "critics")}
        alpha = float(losses.alpha_of(sac["temperature"]["weights"]["parameter"], other_alpha_type))
        sac["temperature"] = state["sac"]["temperature"]
        if entropy.learned and alpha > 0:
            sac["temperature"] = optim.trainable({"parameter": losses.parameter_for(alpha, entropy.alpha_type)})
        return other | {"sac": sac, "updates": 0}

    def actor(self, state: State) -> Actor:
        sac = state["sac"]
        tensors = {
            "weights": sac["actor"]["weights"],
            "statistics": sac["actor_statistics"],
            "encoders": encoder_weights(sac["critics"]["weights"]),
            "fixed": sac["fixed"],
            "scaling": self._scaling(state),
        }
        return Actor(self._perception, self._sac.actor, tensors, self._spaces)

    @property
    def normalises(self) -> bool:
        return self._model.normalize_observations or self._config.normalize_rewards

    def observe(self, state: State, trajectory: Trajectory) -> State:
        """Count a trajectory into the normalisers."""
        if state["observations"]:
            parts = {name: torch.from_numpy(part) for name, part in trajectory.observation.items()}
            samples = self._perception.vector(parts).flatten(0, 1)
            state = state | {"observations": normalisers.with_samples(state["observations"], samples)}
        if state["rewards"]:
            gamma = self._config.gamma
            ends = gamma == 1 or (self._config.bootstrap_type == "standard" and bool(trajectory.terminated.any()))
            state = state | {"rewards": normalisers.with_rewards(state["rewards"], trajectory, gamma, ends)}
        return state

    def learn(self, state: State, sample: Sample, progress: float) -> tuple[State, Metrics]:
        """A round's updates, at `progress` (0 to 1) through the schedules, and the mean of each metric.

        It never waits for the device: the results are still there, perhaps yet to be computed.
        """
        series: dict[str, list[Tensor]] = {}
        stop = state["updates"] + self._config.update_epoch
        for first in range(state["updates"], stop, self._draw):
            numbers = range(first + 1, min(first + self._draw, stop) + 1)
            batch = sample((len(numbers), self._config.batch_size), generator(self._seed, Stream.BATCHES, first))
            with_actor = [number % self._config.critic_actor_ratio == 0 for number in numbers]
            sac, metrics = self._scan(state["sac"], self.inputs(state, batch, numbers, progress), with_actor)
            state = state | {"sac": sac, "updates": numbers[-1]}
            for name, values in metrics.items():
                series.setdefault(name, []).append(values)
        return state, {name: torch.cat(parts).mean() for name, parts in series.items()}

    def prepare(self, state: State) -> None:
        """Compile before the first round, rather than in it."""
        shape = (1, self._config.batch_size)
        empty = self._spaces.stacked(self._perception.frames).empty_observation(*shape)
        observation = {name: torch.from_numpy(part) for name, part in empty.items()}
        action, zeros, flags = (
            torch.zeros(*shape, *self._spaces.action_shape),
            torch.zeros(shape),
            torch.zeros(shape) > 0,
        )
        batch = Batch(observation, action, zeros, observation, flags, flags, zeros)
        variants = [True, False] if self._config.critic_actor_ratio > 1 else [True]
        self._scan.prepare(state["sac"], self.inputs(state, batch, range(1, 2), 0.0), variants)

    def inputs(self, state: State, batch: Batch, numbers: range, progress: float) -> Inputs:
        """For the updates with these numbers, counted from 1: every tensor is `[U, ...]`."""
        config, critics = self._config, self._sac.critics
        scaling = self._scaling(state)
        rng = generator(self._seed, Stream.UPDATE, numbers[0])
        updates, size = batch.reward.shape
        reward = batch.reward
        if state["rewards"]:
            reward = normalisers.normalised_reward(state["rewards"], reward, batch.discount, config.gamma)
        noise = torch.from_numpy(rng.standard_normal((2, updates, size, self._spaces.action_size), np.float32))
        shuffled = rng.permuted(np.tile(np.arange(critics.members), (updates, 1)), axis=1)
        subset = torch.from_numpy(shuffled[:, : config.critic_subsample_size])
        has_targets = self._sac.has_targets

        def each(value: Tensor) -> Tensor:
            return value.expand(updates, *value.shape)

        return Inputs(
            observation=self._perception.prepared(batch.observation, scaling, rng),
            action=self._bounds.from_env(batch.action),
            reward=reward,
            discount=batch.discount if config.bootstrap_type == "always" else batch.discount * ~batch.terminated,
            next_observation=self._perception.prepared(batch.next_observation, scaling, rng),
            noise=noise[0],
            next_noise=noise[1],
            subset=subset,
            critic_dropped=critics.draw_dropout(rng, updates, size if has_targets else 2 * size, critics.members),
            target_dropped=critics.draw_dropout(rng, updates, size, subset.shape[1]) if has_targets else [],
            actor_dropped=critics.draw_dropout(rng, updates, size, critics.members),
            critic_optim=each(optim.settings(config.critic_optim, progress)),
            actor_optim=each(optim.settings(config.actor_optim, progress)),
            alpha_optim=each(optim.settings(config.entropy_tuning.optim, progress)),
            target_entropy=each(torch.tensor(self.target_entropy)),
            tau=torch.tensor([config.tau if number % config.target_update_freq == 0 else 0.0 for number in numbers]),
        )

    def _scaling(self, state: State) -> Tensors:
        return normalisers.standardisation(state["observations"]) if state["observations"] else {}


def read_back(state: State, metrics: Metrics) -> tuple[dict[str, float], bool]:
    """The metrics as numbers, and whether the state is finite, in one transfer."""
    trained = {name: part for name, part in state["sac"].items() if name != "fixed"}
    total = torch.stack([tensor.sum().float() for tensor in flatten(trained).values()]).sum()
    *values, checksum = torch.stack([*metrics.values(), total]).tolist()
    return dict(zip(metrics, values, strict=True)), math.isfinite(checksum)


def _shapes(state: State) -> dict[str, Any]:
    """Of everything that does not depend on the number of envs."""
    flat = flatten(state)
    return {name: list(flat[name].shape) for name in flat if name not in ("updates", "rewards.tracker.running")}
