"""What SAC and DDPG share: an ensemble of Q critics with targets, and an actor that climbs them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from embodied_sac.agents.agent import Agent, Step
from embodied_sac.agents.batches import Transitions
from embodied_sac.agents.optim import Trained, polyak
from embodied_sac.agents.q_learning_config import QLearningConfig
from embodied_sac.agents.state import State
from embodied_sac.networks.encoder import encoder_weights, without_parts
from embodied_sac.networks.modules import Network
from embodied_sac.networks.weights import Tensors, trainable


class QLearningState(State):
    actor: Trained
    """This includes the encoders of any parts that the critics do not read."""
    critics: Trained
    """These include the other encoders. As in DrQ-v2, only the critics train those, and they have no targets."""
    targets: Tensors


class QLearningNoise(State):
    action: Tensor
    next_action: Tensor
    subset: Tensor
    """The numbers of the critics that make the target."""
    critic_dropout: list[Tensor]
    target_dropout: list[Tensor]
    actor_dropout: list[Tensor]
    extra: Any = ()
    """This is free for the random numbers of a subclass."""


@dataclass(frozen=True)
class LossTerms[StateT: QLearningState]:
    """What a loss may read. `weights` are those of the network that it trains, and only they get gradients."""

    state: StateT
    batch: Transitions
    step: Step
    weights: Tensors
    features: Tensor
    """The encoded observation `[B, F]`, which is `batch.observation["vector"]` if there are no images."""


@dataclass(frozen=True)
class CriticTerms[StateT: QLearningState](LossTerms[StateT]):
    q: Tensor
    """Each critic's value `[E, B]` of the stored action."""
    target: Tensor


@dataclass(frozen=True)
class ActorTerms[StateT: QLearningState](LossTerms[StateT]):
    action: Tensor
    """The policy's new action `[B, A]`."""
    q: Tensor
    """The critics' value `[B]` of that action."""


def aggregate(q: Tensor, how: str) -> Tensor:
    """Reduce `[E, B]` to `[B]`, over the critics."""
    if how == "first":
        return q[0]
    return q.amin(0) if how == "min" else q.mean(0)


class QLearning[ConfigT: QLearningConfig, StateT: QLearningState](Agent[ConfigT, StateT]):
    takes_images = True

    actor: Network
    critics: Network
    has_targets = True
    joins_batches = False
    """Whether (s, a) and (s', a') go through the critics as one batch."""

    def q(self, weights: Tensors, features: Tensor, action: Tensor, dropped: list[Tensor] | None = None) -> Tensor:
        """Return each critic's value `[E, B]`."""
        return self.value_of(self.critics(weights, torch.cat([features, action], -1), dropped))

    def value_of(self, output: Tensor) -> Tensor:
        """Reduce the critics' output `[E, B, O]` to their values `[E, B]`."""
        return output.squeeze(-1)

    def target_weights(self, state: StateT, noise: QLearningNoise) -> Tensors:
        """Return the weights of the target critics that are drawn for this update."""
        return state.critics.weights | {name: self.subset(members, noise) for name, members in state.targets.items()}

    def constrained(self, network: Network, weights: Tensors) -> Tensors:
        """Return the weights as they must be at first, and after each step of their optimiser."""
        return weights

    def actor_q(self, state: StateT, features: Tensor, action: Tensor, noise: QLearningNoise) -> Tensor:
        """Return the value `[B]` that the actor climbs."""
        q = self.q(state.critics.weights, features, action, noise.actor_dropout)
        return aggregate(q, self.config.actor_agg_q or self.config.agg_q)

    def subset(self, members: Tensor, noise: QLearningNoise) -> Tensor:
        return members.index_select(0, noise.subset) if self.config.critic_subsample_size else members

    def features(self, state: StateT, observation: Tensors) -> Tensor:
        """Encode an observation `[B, F]`, with no gradient for the encoders."""
        return self.encoder(state.actor.weights | state.critics.weights, observation)

    def trained_features(self, weights: Tensors, observation: Tensors, step: Step) -> Tensor:
        """Encode an observation with the weights that the critics' loss trains."""
        features = self.encoder(weights, without_parts(observation, self._actors_own_parts))
        if not (self.holds_policy(0) and self.encoder.encoders):
            return features
        # A trained actor must not change while the critics warm up, and it acts on these features.
        return features.detach() + (step.number > self.config.critic_warmup) * (features - features.detach())

    def actor_features(self, weights: Tensors, observation: Tensors, features: Tensor) -> Tensor:
        """Complete `trained_features` with the parts that only the actor reads, whose encoders its own loss trains."""
        if not (own := self._actors_own_parts):
            return features
        others = [name for name in self.encoder.encoded if name not in own]
        encoded, vector = self.encoder(weights, without_parts(observation, others)), self.encoder.plain_size
        return torch.cat([features[:, :vector], features[:, vector:] + encoded[:, vector:]], -1)

    def moved_targets(self, targets: Tensors, online: Trained, step: Step) -> Tensors:
        is_due = step.number % self.config.target_update_freq == 0
        return polyak(targets, online.weights, step.settings["tau"] * is_due)

    def init_networks(self, rng: np.random.Generator) -> tuple[Trained, Trained, Tensors]:
        """Return the first actor, critics and targets."""
        actor, critics = (self.constrained(network, network.init(rng)) for network in (self.actor, self.critics))
        targets = trainable(critics) if self.has_targets else {}
        encoders = self.encoder.init(rng)
        actor |= encoder_weights(encoders, self._actors_own_parts)
        return Trained.of(actor), Trained.of(critics | encoder_weights(encoders, self.readers.critics)), targets

    def draw_noise(self, rng: np.random.Generator, numbers: range, batches: Transitions) -> QLearningNoise:
        (updates, size), members = batches.reward.shape, self.critics.members
        rows = 2 * size if self.joins_batches else size
        normal = torch.from_numpy(rng.standard_normal((2, updates, size, self.action_size), np.float32))
        shuffled = rng.permuted(np.tile(np.arange(members), (updates, 1)), axis=1)
        subset = torch.from_numpy(shuffled[:, : self.config.critic_subsample_size])
        return QLearningNoise(
            action=normal[0],
            next_action=normal[1],
            subset=subset,
            critic_dropout=self.critics.draw_dropout(rng, updates, rows, members),
            target_dropout=self.critics.draw_dropout(rng, updates, rows, subset.shape[1]) if self.has_targets else [],
            actor_dropout=self.critics.draw_dropout(rng, updates, size, members),
        )

    def settings(self, progress: float) -> Tensors:
        return super().settings(progress) | {"tau": torch.tensor(self.config.tau)}

    def variant(self, number: int) -> bool:
        """Tell whether this update trains the actor too."""
        return number > self.config.critic_warmup and number % self.config.critic_actor_ratio == 0

    def holds_policy(self, updates: int) -> bool:
        return self.setup.is_warm_start and updates < self.config.critic_warmup

    def policy_parameters(self, state: StateT) -> Tensors:
        return state.actor.weights | encoder_weights(state.critics.weights, self.readers.actor)

    def q_values(self, state: StateT, observation: Tensors, action: Tensor) -> Tensor:
        return self.q(state.critics.weights, self.features(state, observation), action)

    @property
    def _actors_own_parts(self) -> list[str]:
        return [name for name in self.encoder.encoded if name not in self.readers.critics]
