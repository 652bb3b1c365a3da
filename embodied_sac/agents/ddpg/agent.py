"""Deep Deterministic Policy Gradient (Lillicrap et al. 2016). One update trains the critics and the actor.

Twin critics, noise on the target's action and a delayed actor make it TD3 (Fujimoto et al. 2018).
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from embodied_sac.agents.agent import Metrics, Step
from embodied_sac.agents.batches import Transitions
from embodied_sac.agents.ddpg.config import DdpgConfig
from embodied_sac.agents.optim import descend
from embodied_sac.agents.q_learning import ActorTerms, CriticTerms, QLearning, QLearningState, aggregate
from embodied_sac.networks.weights import Tensors, trainable

LAST_BOUND = 0.003


class DdpgState(QLearningState):
    target_actor: Tensors


class Ddpg(QLearning[DdpgConfig, DdpgState]):
    """To change a loss, override `critic_loss` or `actor_loss`."""

    config_type = DdpgConfig

    def build(self) -> None:
        self.actor = self.make_actor(self.action_size, last_bound=LAST_BOUND)
        self.critics = self.make_critics(self.observation_size + self.action_size, last_bound=LAST_BOUND)

    def init(self, rng: np.random.Generator) -> DdpgState:
        actor, critics, targets = self.init_networks(rng)
        return DdpgState(actor, critics, targets, trainable(actor.weights))

    def critic_loss(self, terms: CriticTerms[DdpgState]) -> tuple[Tensor, Metrics]:
        q, target, is_huber = terms.q, terms.target, self.config.critic_loss == "huber"
        return F.huber_loss(q, target.expand_as(q)) if is_huber else (q - target).square().mean(), {"q": q.mean()}

    def actor_loss(self, terms: ActorTerms[DdpgState]) -> tuple[Tensor, Metrics]:
        return -terms.q.mean(), {}

    def update(self, state: DdpgState, batch: Transitions, step: Step) -> tuple[DdpgState, Metrics]:
        state, metrics, features = self.update_critics(state, batch, step)
        if step.variant:
            state, actor_metrics = self.update_actor(state, batch, step, features)
            metrics |= actor_metrics
        targets = self.moved_targets(state.targets, state.critics, step)
        target_actor = self.moved_targets(state.target_actor, state.actor, step)
        return state.replace(targets=targets, target_actor=target_actor), metrics

    def target(self, state: DdpgState, batch: Transitions, step: Step) -> Tensor:
        """Return `r + gamma * Q'(s', mu'(s') + noise)`, `[B]`."""
        features, limit = self.features(state, batch.next_observation), step.settings["target_noise_clip"]
        noise = (step.settings["target_noise"] * step.noise.next_action).clamp(-limit, limit)
        action = (self.deterministic_action(state.actor.weights | state.target_actor, features) + noise).clamp(-1, 1)
        next_q = self.q(self.target_weights(state, step.noise), features, action, step.noise.target_dropout)
        return batch.reward + batch.discount * aggregate(next_q, self.config.agg_q)

    def update_critics(self, state: DdpgState, batch: Transitions, step: Step) -> tuple[DdpgState, Metrics, Tensor]:
        target = self.target(state, batch, step)

        def loss_of(weights: Tensors) -> tuple[Tensor, tuple[Metrics, Tensor]]:
            features = self.trained_features(weights, batch.observation, step)
            q = self.q(weights, features, batch.action, step.noise.critic_dropout)
            loss, metrics = self.critic_loss(CriticTerms(state, batch, step, weights, features, q, target))
            return loss, (metrics, features.detach())

        critics, loss, norm, (metrics, features) = descend(loss_of, state.critics, step.settings["critic_optim"])
        return state.replace(critics=critics), {"critic_loss": loss, **metrics, "critic_grad_norm": norm}, features

    def update_actor(
        self, state: DdpgState, batch: Transitions, step: Step, critics_features: Tensor
    ) -> tuple[DdpgState, Metrics]:
        def loss_of(weights: Tensors) -> tuple[Tensor, Metrics]:
            features = self.actor_features(weights, batch.observation, critics_features)
            action = self.deterministic_action(weights, features)
            q = self.actor_q(state, features, action, step.noise)
            return self.actor_loss(ActorTerms(state, batch, step, weights, features, action, q))

        actor, loss, norm, metrics = descend(loss_of, state.actor, step.settings["actor_optim"])
        return state.replace(actor=actor), {"actor_loss": loss, **metrics, "actor_grad_norm": norm}

    def deterministic_action(self, weights: Tensors, features: Tensor) -> Tensor:
        return self.actor(weights, features).squeeze(0).tanh()

    def act(
        self, parameters: Tensors, carry: Tensors, observation: Tensors, noise: Tensor | None
    ) -> tuple[Tensor, Tensors]:
        action, config = self.deterministic_action(parameters, self.encoder(parameters, observation)), self.config.noise
        if noise is None:
            return action, carry
        if config.type == "gaussian":
            return (action + config.mu + config.sigma * noise).clamp(-1, 1), carry
        process = carry["noise"] + config.theta * (config.mu - carry["noise"]) + config.sigma * noise
        return (action + process).clamp(-1, 1), {"noise": process}

    def initial_carry(self) -> Tensors:
        """Each episode has an Ornstein-Uhlenbeck process of its own, which starts at `mu`."""
        config = self.config.noise
        return {"noise": torch.full((self.action_size,), config.mu)} if config.type == "ou" else {}

    def settings(self, progress: float) -> Tensors:
        smoothing = {name: torch.tensor(getattr(self.config, name)) for name in ("target_noise", "target_noise_clip")}
        return super().settings(progress) | smoothing
