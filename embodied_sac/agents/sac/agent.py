"""Multi-Q Soft Actor-Critic. One update trains the critics, the actor and the temperature, and moves the targets.

REDQ, DroQ, CrossQ, XQC and FlashSAC are settings of it.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from embodied_sac.agents.agent import Metrics, Step
from embodied_sac.agents.batches import Transitions
from embodied_sac.agents.optim import Trained, descend
from embodied_sac.agents.q_learning import ActorTerms, CriticTerms, QLearning, QLearningNoise, QLearningState, aggregate
from embodied_sac.agents.sac import losses
from embodied_sac.agents.sac.categorical import Categorical, cross_entropy
from embodied_sac.agents.sac.config import SacConfig
from embodied_sac.agents.sac.held_noise import HeldNoise
from embodied_sac.networks.heads import SquashedGaussian
from embodied_sac.networks.mlp import MLP
from embodied_sac.networks.modules import Network
from embodied_sac.networks.weights import Tensors

NORMS = {"crossq": "renorm", "batch_norm": "batch"}


class SacState(QLearningState):
    temperature: Trained


@dataclass(frozen=True)
class SacCriticTerms(CriticTerms[SacState]):
    output: Tensor
    """The critics' raw output: `[E, B, 1]`, or the logits `[E, B, atoms]`."""
    distribution: Tensor | None
    """The target of categorical critics, `[B, atoms]`."""


@dataclass(frozen=True)
class SacActorTerms(ActorTerms[SacState]):
    log_prob: Tensor
    alpha: Tensor


class Sac(QLearning[SacConfig, SacState]):
    """To change a loss, override `critic_loss` or `actor_loss`."""

    config_type = SacConfig

    def build(self) -> None:
        config, model = self.config, self.setup.model
        self.has_targets, self.joins_batches = config.q_head_type != "crossq", config.uses_batch_norm
        self.policy = SquashedGaussian(config.min_log_std, config.squash_log_std)
        self.categorical = Categorical(config.atoms, config.value_limit) if config.atoms else None
        self.held_noise = HeldNoise(self.action_size, config.noise_hold) if config.noise_hold > 1 else None
        self.noise_size = self.action_size + bool(self.held_noise)
        norm: dict[str, Any] = {"norm": NORMS.get(config.q_head_type), "renorm_warmup": model.renorm_warmup}
        norm = norm if self.joins_batches else {}
        actor = self._first_weights("actor") | (norm if model.actor_batch_norm else {})
        critic = self._first_weights("critic") | norm
        self.actor = self.make_actor(2 * self.action_size, **actor)
        self.critics = self.make_critics(self.observation_size + self.action_size, config.atoms or 1, **critic)

    def init(self, rng: np.random.Generator) -> SacState:
        return SacState(*self.init_networks(rng), self._temperature(self.config.entropy_tuning.initial_alpha))

    def critic_loss(self, terms: SacCriticTerms) -> tuple[Tensor, Metrics]:
        if terms.distribution is None:
            return losses.critic_loss(terms.q, terms.target), {"q": terms.q.mean()}
        return cross_entropy(terms.output, terms.distribution), {"q": terms.q.mean()}

    def actor_loss(self, terms: SacActorTerms) -> tuple[Tensor, Metrics]:
        return losses.actor_loss(terms.q, terms.log_prob, terms.alpha), {"entropy": -terms.log_prob.mean()}

    def update(self, state: SacState, batch: Transitions, step: Step) -> tuple[SacState, Metrics]:
        alpha = self.alpha(state.temperature.weights)
        state, metrics, features = self.update_critics(state, batch, step, alpha)
        if step.variant:
            state, actor_metrics, log_prob = self.update_actor(state, batch, step, features, alpha)
            state, temperature_metrics = self.update_temperature(state, step, log_prob)
            metrics |= actor_metrics | temperature_metrics
        return state.replace(targets=self.moved_targets(state.targets, state.critics, step)), metrics | {"alpha": alpha}

    def update_critics(
        self, state: SacState, batch: Transitions, step: Step, alpha: Tensor
    ) -> tuple[SacState, Metrics, Tensor]:
        noise, next_features = step.noise, self.features(state, batch.next_observation)
        output = self.actor(state.actor.weights, next_features)[0]
        next_action = self.policy.sample(output, noise.next_action)
        next_log_prob = self.policy.log_prob_of_sample(output, noise.next_action)
        next_pair = torch.cat([next_features, next_action], -1)
        backup_alpha = alpha if self.config.backup_entropy else torch.zeros_like(alpha)

        def loss_of(weights: Tensors) -> tuple[Tensor, tuple[Metrics, Tensors, Tensor]]:
            features = self.trained_features(weights, batch.observation, step)
            pair = torch.cat([features, batch.action], -1)
            output, next_output, statistics = self.critic_outputs(state, weights, pair, next_pair, noise)
            target, distribution = self.target(batch, next_output.detach(), next_log_prob, backup_alpha)
            q = self.value_of(output)
            terms = SacCriticTerms(state, batch, step, weights, features, q, target, output, distribution)
            loss, metrics = self.critic_loss(terms)
            return loss, (metrics, statistics, features.detach())

        critics, loss, norm, (metrics, statistics, features) = descend(
            loss_of, state.critics, step.settings["critic_optim"]
        )
        critics = critics.replace(weights=self.constrained(self.critics, critics.weights) | statistics)
        return state.replace(critics=critics), {"critic_loss": loss, **metrics, "critic_grad_norm": norm}, features

    def critic_outputs(
        self, state: SacState, weights: Tensors, pair: Tensor, next_pair: Tensor, noise: QLearningNoise
    ) -> tuple[Tensor, Tensor, Tensors]:
        """Return the critics' output for (s, a), the output for (s', a') that makes the target, and new statistics."""
        if not self.joins_batches:
            next_output = self.critics(self.target_weights(state, noise), next_pair, noise.target_dropout)
            return self.critics(weights, pair, noise.critic_dropout), next_output, {}
        # Under batch norm, both pairs go through a critic as one batch, and share its moments.
        both, size = torch.cat([pair, next_pair]), len(pair)
        output, statistics = self.critics.training(weights, both, noise.critic_dropout)
        if not self.has_targets:
            return output[:, :size], self.subset(output[:, size:], noise), statistics
        next_output, _ = self.critics.training(self.target_weights(state, noise), both.detach(), noise.target_dropout)
        return output[:, :size], next_output[:, size:], statistics

    def target(
        self, batch: Transitions, next_output: Tensor, next_log_prob: Tensor, alpha: Tensor
    ) -> tuple[Tensor, Tensor | None]:
        """Return the soft Bellman target `[B]`, and for categorical critics also its whole distribution."""
        next_q = aggregate(self.value_of(next_output), self.config.agg_q)
        target = losses.soft_target(batch.reward, batch.discount, next_q, next_log_prob, alpha)
        if not self.categorical:
            return target, None
        reward, discount, atoms = batch.reward[:, None], batch.discount[:, None], self.categorical.support(next_q)
        moved = losses.soft_target(reward, discount, atoms, next_log_prob[:, None], alpha)
        return target, self.categorical.projected(moved, self.categorical.aggregated(next_output, self.config.agg_q))

    def update_actor(
        self, state: SacState, batch: Transitions, step: Step, critics_features: Tensor, alpha: Tensor
    ) -> tuple[SacState, Metrics, Tensor]:
        def loss_of(weights: Tensors) -> tuple[Tensor, tuple[Metrics, Tensors, Tensor]]:
            features = self.actor_features(weights, batch.observation, critics_features)
            output, statistics = self.actor.training(weights, features)
            action = self.policy.sample(output.squeeze(0), step.noise.action)
            log_prob = self.policy.log_prob_of_sample(output.squeeze(0), step.noise.action)
            q = self.actor_q(state, features, action, step.noise)
            terms = SacActorTerms(state, batch, step, weights, features, action, q, log_prob, alpha)
            loss, metrics = self.actor_loss(terms)
            return loss, (metrics, statistics, log_prob.detach())

        actor, loss, norm, (metrics, statistics, log_prob) = descend(loss_of, state.actor, step.settings["actor_optim"])
        state = state.replace(actor=actor.replace(weights=self.constrained(self.actor, actor.weights) | statistics))
        return state, {"actor_loss": loss, **metrics, "actor_grad_norm": norm}, log_prob

    def update_temperature(self, state: SacState, step: Step, log_prob: Tensor) -> tuple[SacState, Metrics]:
        if not self.config.entropy_tuning.learned:
            return state, {}

        def loss_of(weights: Tensors) -> tuple[Tensor, None]:
            return losses.temperature_loss(self.alpha(weights), log_prob, step.settings["target_entropy"]), None

        temperature, loss, norm, _ = descend(loss_of, state.temperature, step.settings["entropy_tuning.optim"])
        return state.replace(temperature=temperature), {"alpha_loss": loss, "alpha_grad_norm": norm}

    def act(
        self, parameters: Tensors, carry: Tensors, observation: Tensors, noise: Tensor | None
    ) -> tuple[Tensor, Tensors]:
        output = self.actor(parameters, self.encoder(parameters, observation))[0]
        if noise is not None and self.held_noise:
            carry = self.held_noise.advanced(carry, noise)
            noise = carry["noise"]
        return self.policy.mode(output) if noise is None else self.policy.sample(output, noise), carry

    def initial_carry(self) -> Tensors:
        return self.held_noise.initial_carry() if self.held_noise else {}

    def value_of(self, output: Tensor) -> Tensor:
        return self.categorical.mean(output) if self.categorical else output.squeeze(-1)

    def constrained(self, network: Network, weights: Tensors) -> Tensors:
        if ("actor" if network is self.actor else "critic") not in self.config.projected_networks:
            return weights
        assert isinstance(network, MLP)
        return network.projected(weights, with_gains=self.config.weight_projection == "all")

    def deterministic_action(self, weights: Tensors, features: Tensor) -> Tensor:
        """Return the action `[B, A]` that the actor with these weights would take in an evaluation."""
        return self.policy.mode(self.actor(weights, features)[0])

    def alpha(self, weights: Tensors) -> Tensor:
        return losses.alpha_of(weights["parameter"], self.config.entropy_tuning.alpha_type)

    @property
    def target_entropy(self) -> float:
        entropy = self.config.entropy_tuning
        per_action = entropy.target_entropy_per_action * self.action_size
        return per_action if entropy.target_entropy is None else entropy.target_entropy

    def settings(self, progress: float) -> Tensors:
        return super().settings(progress) | {"target_entropy": torch.tensor(self.target_entropy)}

    def logged_settings(self, progress: float) -> dict[str, float]:
        return {"target_entropy": self.target_entropy} | super().logged_settings(progress)

    def warm_start(self, state: SacState, source: Mapping[str, Any]) -> SacState:
        """Alpha comes along too, unless it is fixed in this run."""
        entropy, parameter = self.config.entropy_tuning, state.temperature.weights["parameter"]
        alpha = float(losses.alpha_of(parameter, source["entropy_tuning"]["alpha_type"]))
        temperature = self._temperature(alpha if entropy.learned and alpha > 0 else entropy.initial_alpha)
        return super().warm_start(state, source).replace(temperature=temperature)

    def _first_weights(self, network: str) -> dict[str, Any]:
        """Return the option of `MLP` that makes a projected network begin orthogonal."""
        return {"orthogonal_gain": 1.0} if network in self.config.projected_networks else {}

    def _temperature(self, alpha: float) -> Trained:
        return Trained.of({"parameter": losses.parameter_for(alpha, self.config.entropy_tuning.alpha_type)})
