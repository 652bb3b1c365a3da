"""The keys of Soft Actor-Critic."""

from typing import Annotated, Literal

from embodied_sac.agents.q_learning_config import QLearningConfig
from embodied_sac.config.agent import OptimConfig
from embodied_sac.config.schema import Config
from embodied_sac.config.section import Constraint, Section
from embodied_sac.config.values import Count, NonNegative, Positive
from embodied_sac.errors import require


class EntropyConfig(Section):
    alpha_type: Literal["softplus", "exp", "fixed_alpha", "fixed"]
    initial_alpha: NonNegative
    target_entropy: float | None
    target_entropy_per_action: float
    optim: OptimConfig

    def __post_init__(self) -> None:
        require(
            self.initial_alpha > 0 or not self.learned,
            f"algorithm.entropy_tuning.initial_alpha is 0, which alpha_type={self.alpha_type} cannot reach. "
            "Give a number above 0, or use alpha_type=fixed_alpha.",
        )

    @property
    def learned(self) -> bool:
        return self.alpha_type in ("softplus", "exp")


class SacConfig(QLearningConfig):
    preset = "sac"
    defining_keys = (
        *QLearningConfig.defining_keys,
        *("q_head_type", "value_limit", "squash_log_std", "center_rewards", "weight_projection"),
    )

    loss_type: Literal["embodied_sac"]
    adv_type: Literal["embodied_sac"]
    backup_entropy: bool
    q_head_type: Literal["default", "crossq", "batch_norm"]
    atoms: Annotated[int, Constraint("a whole number, 2 or more", lambda n: n >= 2)] | None
    value_limit: Positive
    weight_projection: Literal["none", "actor", "weights", "all"]
    min_log_std: Annotated[float, Constraint("a number below 2", lambda x: x < 2)]
    squash_log_std: bool
    noise_hold: Count
    entropy_tuning: EntropyConfig

    @property
    def uses_batch_norm(self) -> bool:
        return self.q_head_type != "default"

    @property
    def projected_networks(self) -> tuple[str, ...]:
        return {"none": (), "actor": ("actor",)}.get(self.weight_projection, ("actor", "critic"))

    def check(self, config: Config) -> None:
        super().check(config)
        model, head = config.model, f"algorithm.q_head_type={self.q_head_type}"
        if self.uses_batch_norm:
            require(
                not model.critic_layer_norm and self.batch_size > 1,
                f"{head} normalises over the batch: it needs model.critic_layer_norm=false and an algorithm.batch_size "
                "above 1.",
            )
            require(not model.critic, f"{head} needs the built-in critics' batch statistics, not model.critic.")
        require(
            self.q_head_type != "batch_norm" or not self.critic_subsample_size,
            f"{head} makes its target from all critics, so algorithm.critic_subsample_size must be null.",
        )
        require(
            self.normalize_rewards or not self.atoms,
            "algorithm.atoms needs algorithm.normalize_rewards=true, so that returns lie within algorithm.value_limit.",
        )
        for name in self.projected_networks:
            require(
                not getattr(model, name),
                f"algorithm.weight_projection={self.weight_projection} is for the built-in networks. "
                f"With model.{name}, say algorithm.weight_projection=none.",
            )
