"""One update of multi-Q Soft Actor-Critic, as a pure function: critics, actor, temperature, targets.

REDQ, DroQ and CrossQ are settings of it. Actions lie in `[-1, 1]` here. Encoders are trained with the critics, as in
DrQ-v2: their weights are among the critics', they have no targets, and the actor only reads their features.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from embodied_sac.algorithms import losses
from embodied_sac.algorithms.optim import descend, trainable
from embodied_sac.config.schema import ModelConfig, SacConfig
from embodied_sac.networks.mlp import MLP, Tensors
from embodied_sac.networks.modules import Network, or_module
from embodied_sac.networks.perception import Perception
from embodied_sac.networks.policy import gaussian, squashed_log_prob, squashed_sample
from embodied_sac.spaces import Spaces

State = dict[str, Any]
Metrics = dict[str, Tensor]


class Inputs(NamedTuple):
    """All that an update reads besides the state: a batch, its random numbers, and the hyperparameters."""

    observation: Tensors
    action: Tensor
    reward: Tensor
    discount: Tensor
    next_observation: Tensors
    noise: Tensor
    next_noise: Tensor
    subset: Tensor
    critic_dropped: list[Tensor]
    target_dropped: list[Tensor]
    actor_dropped: list[Tensor]
    critic_optim: Tensor
    actor_optim: Tensor
    alpha_optim: Tensor
    target_entropy: Tensor
    tau: Tensor


@dataclass(frozen=True)
class Sac:
    """What shapes the computation. Numbers that a sweep may vary come in `Inputs`, so they cause no recompiling."""

    perception: Perception
    actor: Network
    critics: Network
    has_targets: bool
    subsample: bool
    target_agg_q: str
    actor_agg_q: str
    backup_entropy: bool
    alpha_type: str

    @classmethod
    def of(
        cls, config: SacConfig, model: ModelConfig, perception: Perception, spaces: Spaces, hidden_dtype: torch.dtype
    ) -> Self:
        features, actions = perception.size, spaces.action_size
        crossq = config.q_head_type == "crossq"
        actor = MLP(
            inputs=features,
            hidden=model.hidden_sizes,
            outputs=2 * actions,
            activation=model.activation,
            norm="batch" if crossq else None,
            renorm_warmup=model.renorm_warmup,
            hidden_dtype=hidden_dtype,
        )
        critics = MLP(
            inputs=features + actions,
            hidden=model.critic_hidden_sizes or model.hidden_sizes,
            outputs=1,
            activation=model.activation,
            members=model.num_q_heads,
            norm="layer" if model.critic_layer_norm else actor.norm,
            renorm_warmup=model.renorm_warmup,
            dropout=model.critic_dropout,
            hidden_dtype=hidden_dtype,
        )
        return cls(
            perception=perception,
            actor=or_module(actor, model.actor, "model.actor"),
            critics=or_module(critics, model.critic, "model.critic"),
            has_targets=not crossq,
            subsample=config.critic_subsample_size is not None,
            target_agg_q=config.agg_q,
            actor_agg_q=config.actor_agg_q or config.agg_q,
            backup_entropy=config.backup_entropy,
            alpha_type=config.entropy_tuning.alpha_type if config.entropy_tuning.learned else "fixed",
        )

    def initial_state(self, rng: np.random.Generator, alpha: float) -> State:
        actor, actor_statistics = self.actor.initial(rng)
        critics, critic_statistics = self.critics.initial(rng)
        encoders, fixed = self.perception.initial(rng)
        return {
            "actor": trainable(actor),
            "actor_statistics": actor_statistics,
            "critics": trainable(critics | encoders),
            "critic_statistics": critic_statistics,
            "fixed": fixed,
            "targets": dict(critics) if self.has_targets else {},
            "temperature": trainable({"parameter": losses.parameter_for(alpha, self.alpha_type)}),
        }

    def update(self, state: State, inputs: Inputs, with_actor: bool) -> tuple[State, Metrics]:
        alpha = self.alpha(state["temperature"]["weights"])
        state, metrics, features = self.update_critics(state, inputs, alpha)
        if with_actor:
            state, actor_metrics, log_prob = self.update_actor(state, inputs, features, alpha)
            state, temperature_metrics = self.update_temperature(state, inputs, log_prob)
            metrics |= actor_metrics | temperature_metrics
        online = state["critics"]["weights"]
        targets = {name: losses.polyak(target, online[name], inputs.tau) for name, target in state["targets"].items()}
        return state | {"targets": targets}, metrics | {"alpha": alpha}

    def update_critics(self, state: State, inputs: Inputs, alpha: Tensor) -> tuple[State, Metrics, Tensor]:
        next_features = self.perception(state["critics"]["weights"], state["fixed"], inputs.next_observation)
        policy = gaussian(self.actor(state["actor"]["weights"], state["actor_statistics"], next_features))
        next_action = squashed_sample(*policy, inputs.next_noise)
        next_log_prob = squashed_log_prob(*policy, inputs.next_noise)
        backup_alpha = alpha if self.backup_entropy else torch.zeros_like(alpha)
        next_pair = torch.cat([next_features, next_action], -1)

        def subset(members: Tensor) -> Tensor:
            return members.index_select(0, inputs.subset) if self.subsample else members

        def loss_of(weights: Tensors) -> tuple[Tensor, tuple[Tensor, Tensors, Tensor]]:
            features = self.perception(weights, state["fixed"], inputs.observation)
            pair = torch.cat([features, inputs.action], -1)
            # CrossQ has no targets: both pairs go through the critics as one batch, and share its moments.
            batch = pair if self.has_targets else torch.cat([pair, next_pair])
            q, statistics = self.critics.training(weights, state["critic_statistics"], batch, inputs.critic_dropped)
            if self.has_targets:
                targets = {name: subset(target) for name, target in state["targets"].items()}
                next_q = self.critics(targets, statistics, next_pair, inputs.target_dropped)
            else:
                q, next_q = q[:, : len(pair)], subset(q[:, len(pair) :])
            next_q = losses.aggregate(next_q.squeeze(-1), self.target_agg_q)
            target = losses.soft_target(inputs.reward, inputs.discount, next_q, next_log_prob, backup_alpha)
            return losses.critic_loss(q.squeeze(-1), target), (q.detach().mean(), statistics, features.detach())

        critics, loss, norm, (q, statistics, features) = descend(loss_of, state["critics"], inputs.critic_optim)
        metrics = {"critic_loss": loss, "q": q, "critic_grad_norm": norm}
        return state | {"critics": critics, "critic_statistics": statistics}, metrics, features

    def update_actor(
        self, state: State, inputs: Inputs, features: Tensor, alpha: Tensor
    ) -> tuple[State, Metrics, Tensor]:
        def loss_of(weights: Tensors) -> tuple[Tensor, tuple[Tensor, Tensors]]:
            output, statistics = self.actor.training(weights, state["actor_statistics"], features)
            policy = gaussian(output)
            action, log_prob = squashed_sample(*policy, inputs.noise), squashed_log_prob(*policy, inputs.noise)
            pair = torch.cat([features, action], -1)
            q = self.critics(state["critics"]["weights"], state["critic_statistics"], pair, inputs.actor_dropped)
            q = losses.aggregate(q.squeeze(-1), self.actor_agg_q)
            return losses.actor_loss(q, log_prob, alpha), (log_prob.detach(), statistics)

        actor, loss, norm, (log_prob, statistics) = descend(loss_of, state["actor"], inputs.actor_optim)
        metrics = {"actor_loss": loss, "entropy": -log_prob.mean(), "actor_grad_norm": norm}
        return state | {"actor": actor, "actor_statistics": statistics}, metrics, log_prob

    def update_temperature(self, state: State, inputs: Inputs, log_prob: Tensor) -> tuple[State, Metrics]:
        if self.alpha_type == "fixed":
            return state, {}

        def loss_of(weights: Tensors) -> tuple[Tensor, None]:
            return losses.temperature_loss(self.alpha(weights), log_prob, inputs.target_entropy), None

        temperature, loss, norm, _ = descend(loss_of, state["temperature"], inputs.alpha_optim)
        return state | {"temperature": temperature}, {"alpha_loss": loss, "alpha_grad_norm": norm}

    def alpha(self, weights: Tensors) -> Tensor:
        return losses.alpha_of(weights["parameter"], self.alpha_type)
