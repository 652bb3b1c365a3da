"""Every key's type and range, and the combinations that are refused. `docs/config.md` says what they mean."""

import re
from dataclasses import asdict, dataclass
from typing import Annotated, Any, Literal

from embodied_sac.config.parsing import Rule
from embodied_sac.errors import InputError

Count = Annotated[int, Rule("a whole number, 1 or more", lambda n: n >= 1)]
Natural = Annotated[int, Rule("a whole number, 0 or more", lambda n: n >= 0)]
Positive = Annotated[float, Rule("a number above 0", lambda x: x > 0)]
NonNegative = Annotated[float, Rule("a number, 0 or more", lambda x: x >= 0)]
Fraction = Annotated[float, Rule("a number from 0 to 1", lambda x: 0 <= x <= 1)]
BelowOne = Annotated[float, Rule("a number from 0 up to, but not, 1", lambda x: 0 <= x < 1)]
Widths = Annotated[tuple[Count, ...], Rule("a list of one or more layer widths, such as [256,256]", bool)]
Names = Annotated[tuple[str, ...], Rule("a list of one or more names", bool)]
ModuleSpec = Annotated[
    dict[str, Any],
    Rule(
        "empty, or a _target_ with its arguments, and optionally _weights_ (a file) and _frozen_ (true or false)",
        lambda spec: (
            not spec
            or (
                isinstance(spec.get("_target_"), str)
                and isinstance(spec.get("_weights_"), str | None)
                and isinstance(spec.get("_frozen_", False), bool)
            )
        ),
    ),
]
Aggregate = Literal["min", "mean"]
Auto = Literal["auto"]
Device = Annotated[
    str,
    Rule("one of auto, cpu, cuda, cuda:N", re.compile(r"auto|cpu|cuda(:\d+)?").fullmatch),
]


def require(condition: object, message: str) -> None:
    if not condition:
        raise InputError(message)


@dataclass(frozen=True)
class EnvHints:
    """What a task asks of the other groups."""

    total_steps: Count
    eval_interval: Natural
    eval_episodes: Natural
    replay_steps: Count
    gamma: Fraction
    hindsight_ratio: Fraction


@dataclass(frozen=True)
class EnvConfig:
    id: str | None
    kwargs: dict[str, Any]
    eval_kwargs: dict[str, Any]
    wrappers: tuple[dict[str, Any], ...]
    num_envs: Annotated[int, Rule("a whole number from 1 to 65535", lambda n: 1 <= n < 2**16)]
    rollout_steps: Count
    max_episode_steps: Count | None
    action_repeat: Count
    ignore_terminations: bool
    observation_keys: Names | None
    frame_stack: Count
    pixels: bool
    image_size: Annotated[int, Rule("a whole number from 16 to 1024", lambda n: 16 <= n <= 1024)]
    cameras: tuple[str | Natural, ...]
    batched: Literal["gymnasium", "envpool", "maniskill"] | None
    processes: Natural
    simulator: Auto | bool
    hints: EnvHints

    def __post_init__(self) -> None:
        for wrapper in self.wrappers:
            require(
                isinstance(wrapper.get("_target_"), str),
                f"env.wrappers holds {wrapper!r}, but each item needs a _target_, as in "
                "{_target_: gymnasium.wrappers.ClipReward, max_reward: 1}.",
            )
        require(self.pixels or not self.cameras, "env.cameras has no effect without env.pixels=true.")
        require(
            self.processes <= self.num_envs,
            f"env.processes is {self.processes}, but must be at most env.num_envs, {self.num_envs}.",
        )

    @property
    def round_transitions(self) -> int:
        return self.num_envs * self.rollout_steps

    @property
    def round_steps(self) -> int:
        return self.round_transitions * self.action_repeat


@dataclass(frozen=True)
class ModelHints:
    """What an algorithm asks of the model."""

    hidden_sizes: Widths
    activation: Literal["relu", "tanh", "silu", "elu"]
    num_q_heads: Count
    critic_hidden_sizes: Widths | None
    critic_layer_norm: bool
    critic_dropout: BelowOne
    normalize_observations: bool


@dataclass(frozen=True)
class ModelConfig(ModelHints):
    renorm_warmup: Natural
    conv_channels: Widths
    encoder_features: Annotated[int, Rule("a whole number, 2 or more", lambda n: n >= 2)]
    encoder_keys: Names | None
    random_shift: Natural
    encoder: ModuleSpec
    actor: ModuleSpec
    critic: ModuleSpec

    def __post_init__(self) -> None:
        require(
            not (self.critic and self.critic_dropout),
            "model.critic_dropout applies only to the built-in critics. With model.critic, set it to 0.",
        )

    @property
    def has_own_modules(self) -> bool:
        return bool(self.encoder or self.actor or self.critic)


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


@dataclass(frozen=True)
class SacConfig:
    loss_type: Literal["embodied_sac"]
    adv_type: Literal["embodied_sac"]
    loss_agg_func: Literal["token-mean", "seq-mean-token-mean", "seq-mean-token-sum"]
    group_size: Count
    update_epoch: Count
    batch_size: Count
    random_steps: Natural
    gamma: Fraction
    n_step: Count
    bootstrap_type: Literal["standard", "always"]
    backup_entropy: bool
    normalize_rewards: bool
    agg_q: Aggregate
    actor_agg_q: Aggregate | None
    critic_subsample_size: Count | None
    critic_actor_ratio: Count
    q_head_type: Literal["default", "crossq"]
    tau: Annotated[float, Rule("a number above 0, at most 1", lambda x: 0 < x <= 1)]
    target_update_freq: Count
    actor_optim: OptimConfig
    critic_optim: OptimConfig
    entropy_tuning: EntropyConfig
    replay_buffer: ReplayConfig
    demo_buffer: DemoConfig
    hindsight: HindsightConfig
    hints: ModelHints


@dataclass(frozen=True)
class RunnerConfig:
    total_steps: Count
    eval_interval: Natural
    eval_episodes: Natural
    eval_max_steps: Count | None
    log_interval: Natural
    checkpoint_seconds: NonNegative
    init_from: str | None


@dataclass(frozen=True)
class NoLoggerConfig:
    backend: Literal["none"]


@dataclass(frozen=True)
class WandbConfig:
    backend: Literal["wandb"]
    mode: Literal["offline", "online", "disabled"]
    project: str
    entity: str | None
    group: str | None
    name: str | None
    tags: tuple[str, ...]


@dataclass(frozen=True)
class Config:
    seed: Natural
    run_dir: str
    device: Device
    precision: Literal["auto", "fp32", "bf16"]
    compile: Auto | bool
    threads: Auto | Count
    env: EnvConfig
    algorithm: SacConfig
    model: ModelConfig
    runner: RunnerConfig
    logger: WandbConfig | NoLoggerConfig

    def __post_init__(self) -> None:
        algorithm, model = self.algorithm, self.model
        require(
            self.env.num_envs % algorithm.group_size == 0,
            f"algorithm.group_size is {algorithm.group_size}, but must divide env.num_envs, {self.env.num_envs}.",
        )
        require(
            (algorithm.critic_subsample_size or 0) <= model.num_q_heads,
            f"algorithm.critic_subsample_size is {algorithm.critic_subsample_size}, "
            f"but must be at most model.num_q_heads, {model.num_q_heads}.",
        )
        require(
            algorithm.q_head_type != "crossq" or (not model.critic_layer_norm and algorithm.batch_size > 1),
            "algorithm.q_head_type=crossq normalises over the batch: it needs model.critic_layer_norm=false and an "
            "algorithm.batch_size above 1.",
        )
        require(
            algorithm.q_head_type != "crossq" or not model.critic,
            "algorithm.q_head_type=crossq needs the batch renormalisation of the built-in critics, not model.critic.",
        )

    def to_plain(self) -> dict[str, Any]:
        return _listed(asdict(self))


def _listed(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _listed(item) for name, item in value.items()}
    return [_listed(item) for item in value] if isinstance(value, list | tuple) else value
