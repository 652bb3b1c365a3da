"""The interface of every learner, built in or not."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from embodied_sac.agents import optim
from embodied_sac.agents.batches import Rollout
from embodied_sac.agents.state import State
from embodied_sac.config.agent import AgentConfig, OptimConfig
from embodied_sac.config.schema import ModelConfig
from embodied_sac.config.section import Section
from embodied_sac.errors import require
from embodied_sac.networks.action_units import ActionUnits
from embodied_sac.networks.encoder import ObservationEncoder
from embodied_sac.networks.mlp import MLP
from embodied_sac.networks.modules import Network, or_module
from embodied_sac.networks.readers import Readers
from embodied_sac.networks.weights import Tensors
from embodied_sac.spaces import Spaces

Metrics = dict[str, Tensor]


@dataclass(frozen=True)
class Setup:
    """What an agent is told about its run, besides its own config."""

    model: ModelConfig
    spaces: Spaces
    frames: int
    num_envs: int
    seed: int
    is_warm_start: bool
    """Whether the run began with another run's networks."""
    hidden_dtype: torch.dtype


class Step(NamedTuple):
    """What one update reads besides the state and the batch."""

    number: Tensor
    """The number of this update in the run, counted from 1."""
    noise: Any
    """This update's row of `Agent.draw_noise`."""
    settings: Tensors
    """The result of `Agent.settings`."""
    variant: Hashable
    """The result of `Agent.variant`."""


class Agent[ConfigT: AgentConfig, StateT: State](ABC):
    """A learning algorithm, written as pure functions of a `State`.

    An agent holds only what never changes, such as the layout of its networks. All that it learns is in its state, and
    every random number is passed in. In return it is compiled, placed on a device, sent to workers, saved, resumed
    exactly and exported. Observations arrive normalised, and actions lie in `[-1, 1]` or are one-hot.
    """

    config_type: ClassVar[type[AgentConfig]]
    """The class of `self.config`, which declares the agent's keys and the data that it learns from."""
    takes_continuous_actions: ClassVar[bool] = True
    takes_discrete_actions: ClassVar[bool] = False
    takes_images: ClassVar[bool] = False
    """Whether the agent reads observations through `self.encoder`. Otherwise it reads `observation["vector"]`."""

    def __init__(self, config: ConfigT, setup: Setup) -> None:
        self.config, self.setup = config, setup
        self.readers = Readers.of(setup.model, setup.spaces)
        self.encoder = ObservationEncoder.of(setup.model, setup.spaces.only(self.readers.either), setup.frames)
        self.action_units = ActionUnits(setup.spaces)
        self.observation_size, self.action_size = self.encoder.size, self.action_units.size
        self.noise_size = self.action_size
        """The standard normal numbers that `act` gets for each env. `build` may ask for more."""
        self.networks_made: set[str] = set()
        self.actor_obeys_keys = False
        """Whether `make_actor` has made an actor that reads only the features of `model.actor_keys`."""
        self.build()

    # These four define an agent.

    @abstractmethod
    def build(self) -> None:
        """Lay out the networks, usually with `make_actor` and `make_critics`."""

    @abstractmethod
    def init(self, rng: np.random.Generator) -> StateT:
        """Return the first state."""

    @abstractmethod
    def update(self, state: StateT, batch: Any, step: Step) -> tuple[StateT, Metrics]:
        """Return the state after one update, and scalars to log. This is the function that is compiled."""

    @abstractmethod
    def act(
        self, parameters: Any, carry: Tensors, observation: Tensors, noise: Tensor | None
    ) -> tuple[Tensor, Tensors]:
        """Return an action `[N, A]` for each env, and the next carry.

        `noise` is standard normal `[N, noise_size]` while exploring, and None for the deterministic policy.
        """

    # Updating.

    def batches(self, state: StateT, rollout: Rollout, rng: np.random.Generator) -> Iterable[Any]:
        """Turn a fresh rollout into stacks of batches `[U, ...]`, each row of which gets one update.

        This runs eagerly, and only for agents without replay. By default the whole rollout is one batch.
        """
        yield pytree.tree_map(lambda tensor: tensor[None], rollout)

    def draw_noise(self, rng: np.random.Generator, numbers: range, batches: Any) -> Any:
        """Return the random numbers of the updates with these numbers, as tensors `[U, ...]`."""
        return ()

    def settings(self, progress: float) -> Tensors:
        """Return the numbers that `update` takes as inputs, so that changing them needs no compiling.

        By default these are the optimisers, under their keys. `progress` goes from 0 to 1 over the run.
        """
        return {key: optim.settings(config, progress) for key, config in _optimizers(self.config)}

    def logged_settings(self, progress: float) -> dict[str, float]:
        """Return numbers to log beside the metrics. By default these are the learning rates."""
        optimizers = ((key, config) for key, config in _optimizers(self.config) if "." not in key)
        return {
            key.replace("optim", "lr") if key.endswith("optim") else f"{key}_lr": optim.learning_rate(config, progress)
            for key, config in optimizers
        }

    def variant(self, number: int) -> Hashable:
        """Return a plain value that `update` may branch on. Each value is compiled separately."""
        return None

    # Acting.

    def policy_parameters(self, state: StateT) -> Any:
        """Return the part of the state that `act` needs. It is sent to the workers in every round."""
        return state

    def exploring_parameters(self, parameters: Any, envs: range, updates: int) -> Any:
        """Return the parameters with which these envs collect a round, after that many updates."""
        return parameters

    def initial_carry(self) -> Tensors:
        """Return what the policy remembers at the start of an episode, for one env and with no batch axis."""
        return {}

    # Asking the critics.

    def q_values(self, state: StateT, observation: Tensors, action: Tensor) -> Tensor | None:
        """Return Q(s, a) of each critic `[E, B]`, if the agent has such critics."""
        return None

    def values(self, state: StateT, observation: Tensors) -> Tensor | None:
        """Return V(s) of each critic `[E, B]`, if the agent has such critics."""
        return None

    # Starting from another run.

    def warm_start(self, state: StateT, source: Mapping[str, Any]) -> StateT:
        """Adapt another run's state, whose `algorithm` keys are `source`. By default every optimiser starts anew."""
        return pytree.tree_map_only(optim.Trained, lambda old: optim.Trained.of(old.weights), state, _is_trained)

    def holds_policy(self, updates: int) -> bool:
        """Tell whether the policy must still act as it did at first, in which case observations are not counted."""
        return False

    # Making networks as the keys under `model` describe them.

    def make_actor(self, outputs: int, inputs: int | None = None, **options: Any) -> Network:
        """Make a network from the observation's features to `[1, B, outputs]`. `options` are fields of `MLP`.

        It reads only the features of `model.actor_keys`. With `inputs`, it takes that many numbers, and reads them all.
        """
        model = self.setup.model
        self.networks_made.add("actor")
        mlp = MLP(inputs or self.observation_size, model.hidden_sizes, outputs, model.activation)
        if not inputs:
            self.actor_obeys_keys = True
            mlp = mlp.reading(self.encoder.feature_columns(self.readers.actor))
        return or_module(replace(mlp, **self._layout | options), model.actor, "model.actor")

    def make_critics(self, inputs: int, outputs: int = 1, **options: Any) -> Network:
        """Make `model.num_q_heads` networks that are computed as one, from `[B, inputs]` to `[E, B, outputs]`.

        Their input begins with the observation's features, of which they read those of `model.critic_keys`.
        """
        model = self.setup.model
        self.networks_made.add("critic")
        mlp = MLP(
            inputs,
            model.critic_hidden_sizes or model.hidden_sizes,
            outputs,
            model.critic_activation or model.activation,
            members=model.num_q_heads,
            norm="layer" if model.critic_layer_norm else None,
            dropout=model.critic_dropout,
        )
        if len(columns := self.encoder.feature_columns(self.readers.critics)) < self.observation_size:
            require(inputs >= self.observation_size, "model.critic_keys needs critics that are given the features.")
            mlp = mlp.reading([*columns, *range(self.observation_size, inputs)])
        return or_module(replace(mlp, **self._layout | options), model.critic, "model.critic")

    @property
    def _layout(self) -> dict[str, Any]:
        model = self.setup.model
        return {"expansion": model.block_expansion, "rms_norm": model.rms_norm, "hidden_dtype": self.setup.hidden_dtype}


def without_optimizers[StateT: State](state: StateT) -> StateT:
    """Drop Adam's moving averages, which a worker does not need."""
    return pytree.tree_map_only(optim.Trained, lambda old: old.replace(mean={}, square={}), state, _is_trained)


def _is_trained(node: Any) -> bool:
    return isinstance(node, optim.Trained)


def _optimizers(section: Section, prefix: str = "") -> Iterator[tuple[str, OptimConfig]]:
    for name, value in vars(section).items():
        if isinstance(value, OptimConfig):
            yield prefix + name, value
        elif isinstance(value, Section):
            yield from _optimizers(value, f"{prefix}{name}.")
