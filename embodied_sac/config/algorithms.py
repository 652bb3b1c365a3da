"""The keys under `algorithm`: a section for each learner, chosen by `loss_type`."""

from dataclasses import dataclass
from typing import Annotated, Literal

from embodied_sac.config.parsing import Rule
from embodied_sac.config.values import Aggregate, BelowOne, Count, Fraction, Natural, NonNegative, Positive, Widths
from embodied_sac.errors import require

Activation = Literal["relu", "tanh", "silu", "elu"]
LossAggregate = Literal["token-mean", "seq-mean-token-mean", "seq-mean-token-sum"]


@dataclass(frozen=True)
class ModelHints:
    """What an algorithm asks of the model."""

    hidden_sizes: Widths
    activation: Activation
    actor_batch_norm: bool
    num_q_heads: Count
    critic_hidden_sizes: Widths | None
    critic_activation: Activation | None
    critic_layer_norm: bool
    critic_dropout: BelowOne
    normalize_observations: bool
    random_shift: Natural


@dataclass(frozen=True)
class AlgorithmHints(ModelHints):
    """And of the other groups."""

    num_envs: Count
    round_transitions: Count
    num_workers: Count
    policy_lag: Natural
    steps_factor: Count
    eval_factor: Count


@dataclass(frozen=True)
class OptimConfig:
    lr: NonNegative
    lr_scheduler: Literal["torch_constant", "constant", "torch_cosine", "cosine"]
    clip_grad: Positive | None
    beta1: BelowOne


@dataclass(frozen=True)
class EntropyConfig:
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


@dataclass(frozen=True)
class ReplayConfig:
    sample_window_size: Natural
    min_buffer_size: Natural
    enable_cache: bool
    cache_size: Natural
    cache_bytes: Natural
    auto_save: bool
    max_disk_bytes: Count | None
    load_path: str | None

    def __post_init__(self) -> None:
        key = "algorithm.replay_buffer"
        require(
            self.enable_cache or self.auto_save,
            f"{key}.enable_cache and auto_save are both false, so trajectories would be kept nowhere. Set one to true.",
        )
        require(
            self.max_disk_bytes is None or (self.auto_save and self.sample_window_size),
            f"{key}.max_disk_bytes drops saved data outside the window: it needs auto_save=true and a "
            "sample_window_size above 0.",
        )


@dataclass(frozen=True)
class DemoConfig:
    load_path: str | None
    ratio: Fraction
    sample_window_size: Natural
    min_buffer_size: Natural
    enable_cache: bool
    cache_size: Natural | None
    cache_bytes: Natural
    auto_save: bool


@dataclass(frozen=True)
class HindsightConfig:
    ratio: Fraction
    images_hide_goal: bool


@dataclass(frozen=True)
class NoiseConfig:
    type: Literal["ou", "gaussian"]
    sigma: NonNegative
    theta: Fraction
    mu: float


@dataclass(frozen=True)
class AlgorithmConfig:
    loss_type: str
    adv_type: str
    group_size: Count
    hints: AlgorithmHints

    @property
    def whole_episodes(self) -> bool:
        """Whether a round is one episode of each env."""
        return self.loss_type == "evolution" or self.adv_type == "return"


@dataclass(frozen=True)
class OffPolicyConfig(AlgorithmConfig):
    loss_agg_func: LossAggregate
    update_epoch: Count
    batch_size: Count
    random_steps: Natural
    gamma: Fraction
    n_step: Count
    bootstrap_type: Literal["standard", "always"]
    normalize_rewards: bool
    agg_q: Aggregate
    actor_agg_q: Literal["min", "mean", "first"] | None
    critic_subsample_size: Count | None
    critic_actor_ratio: Count
    critic_warmup: Natural
    tau: Annotated[float, Rule("a number above 0, at most 1", lambda x: 0 < x <= 1)]
    target_update_freq: Count
    actor_optim: OptimConfig
    critic_optim: OptimConfig
    replay_buffer: ReplayConfig
    demo_buffer: DemoConfig
    hindsight: HindsightConfig


@dataclass(frozen=True)
class SacConfig(OffPolicyConfig):
    loss_type: Literal["embodied_sac"]
    adv_type: Literal["embodied_sac"]
    backup_entropy: bool
    q_head_type: Literal["default", "crossq"]
    entropy_tuning: EntropyConfig


@dataclass(frozen=True)
class DdpgConfig(OffPolicyConfig):
    loss_type: Literal["ddpg"]
    adv_type: Literal["ddpg"]
    critic_loss: Literal["squared", "huber"]
    noise: NoiseConfig
    target_noise: NonNegative
    target_noise_clip: NonNegative


@dataclass(frozen=True)
class ActorCriticConfig(AlgorithmConfig):
    loss_type: Literal["actor_critic"]
    adv_type: Literal["return", "q", "td", "mc", "n_step", "gae"]
    loss_agg_func: LossAggregate
    gamma: Fraction
    gae_lambda: Fraction
    n_step: Count
    entropy_bonus: NonNegative
    normalize_advantages: bool
    normalize_rewards: bool
    asynchronous: bool
    actor_optim: OptimConfig
    critic_optim: OptimConfig


@dataclass(frozen=True)
class EvolutionConfig(AlgorithmConfig):
    loss_type: Literal["evolution"]
    adv_type: Literal["standardize", "rank"]
    sigma: Positive
    lr: NonNegative
