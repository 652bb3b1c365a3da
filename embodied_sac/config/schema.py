"""Every key's type and range, and the combinations that are refused. `docs/config.md` says what they mean."""

from dataclasses import asdict, dataclass
from typing import Annotated, Any, Literal

from embodied_sac.config.algorithms import (
    ActorCriticConfig,
    DdpgConfig,
    EvolutionConfig,
    ModelHints,
    OffPolicyConfig,
    SacConfig,
)
from embodied_sac.config.parsing import Rule
from embodied_sac.config.values import (
    Auto,
    Count,
    Device,
    Fraction,
    ModuleSpec,
    Names,
    Natural,
    NonNegative,
    Positive,
    Widths,
)
from embodied_sac.errors import require

FREE_FORM = ("env.kwargs.", "env.eval_kwargs.", "model.encoder.", "model.actor.", "model.critic.")
"""The sections that take any key."""
NO_ROBOT_ON_RAY = (
    "Ray kills its workers without closing their envs, so it does not take one that may be a real robot. Use "
    "collector=process."
)


@dataclass(frozen=True)
class EnvHints:
    """What a task asks of the other groups."""

    total_steps: Count
    eval_interval: Natural
    eval_episodes: Natural
    replay_steps: Count
    round_transitions: Count
    gamma: Fraction
    hindsight_ratio: Fraction
    free_running: bool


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
    resets_fully: Auto | bool
    robot_name: str | None
    rest_action: float | tuple[float, ...] | str | None
    ease_in_steps: Auto | Natural
    eval_in_place: bool
    hints: EnvHints

    def __post_init__(self) -> None:
        for wrapper in self.wrappers:
            require(
                isinstance(wrapper.get("_target_"), str),
                f"env.wrappers holds {wrapper!r}, but each item needs a _target_, as in "
                "{_target_: gymnasium.wrappers.ClipReward, max_reward: 1}.",
            )
        require(
            self.simulator is False or not self.eval_in_place,
            "env.eval_in_place is for real robots, and needs env.simulator=false. A simulator has envs for evaluation.",
        )
        require(
            self.resets_fully == "auto" or not self.batched,
            "env.resets_fully has no effect on a batched simulator, whose resume always starts new episodes.",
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
class ModelConfig(ModelHints):
    renorm_warmup: Natural
    conv_channels: Widths
    encoder_features: Annotated[int, Rule("a whole number, 2 or more", lambda n: n >= 2)]
    encoder_keys: Names | None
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
class RunnerConfig:
    total_steps: Count
    eval_interval: Natural
    eval_episodes: Natural
    eval_max_steps: Count | None
    video: bool
    log_interval: Natural
    checkpoint_seconds: NonNegative
    init_from: str | None


@dataclass(frozen=True)
class InlineConfig:
    placement: Literal["inline"]


@dataclass(frozen=True)
class ProcessConfig:
    placement: Literal["process"]
    num_workers: Count
    policy_lag: Natural
    free_running: bool
    queue_size: Count


@dataclass(frozen=True)
class RayConfig:
    placement: Literal["ray"]
    num_workers: Count
    policy_lag: Natural
    free_running: bool
    queue_size: Count
    address: str | None
    cpus_per_worker: NonNegative
    start_seconds: Positive


@dataclass(frozen=True)
class PlainLoggerConfig:
    backend: Literal["none", "tensorboard"]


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
    algorithm: SacConfig | DdpgConfig | ActorCriticConfig | EvolutionConfig
    model: ModelConfig
    runner: RunnerConfig
    collector: InlineConfig | ProcessConfig | RayConfig
    logger: WandbConfig | PlainLoggerConfig

    def __post_init__(self) -> None:
        envs, groups = self.env.num_envs, self.algorithm.group_size
        if self.env.simulator is False:
            require(
                not (self.asynchronous or isinstance(self.algorithm, EvolutionConfig)),
                "A3C and evolution need several envs, and a real robot is one. Use algorithm=sac_fast, ddpg or a2c.",
            )
            require(not isinstance(self.collector, RayConfig), NO_ROBOT_ON_RAY)
        require(
            envs % 2 == 0 or not isinstance(self.algorithm, EvolutionConfig),
            f"env.num_envs is {envs}, but evolution needs an even number: each env plays one of a mirrored pair.",
        )
        require(envs % groups == 0, f"algorithm.group_size is {groups}, but must divide env.num_envs, {envs}.")
        self._check_model()
        self._check_collector()

    @property
    def off_policy(self) -> OffPolicyConfig | None:
        """The algorithm, if it learns from a replay buffer."""
        return self.algorithm if isinstance(self.algorithm, OffPolicyConfig) else None

    @property
    def remote(self) -> ProcessConfig | RayConfig | None:
        """The collector, if it is outside the learner's process."""
        return None if isinstance(self.collector, InlineConfig) else self.collector

    @property
    def asynchronous(self) -> bool:
        return isinstance(self.algorithm, ActorCriticConfig) and self.algorithm.asynchronous

    def _check_model(self) -> None:
        algorithm, model = self.algorithm, self.model
        if isinstance(algorithm, OffPolicyConfig):
            require(
                (algorithm.critic_subsample_size or 0) <= model.num_q_heads,
                f"algorithm.critic_subsample_size is {algorithm.critic_subsample_size}, "
                f"but must be at most model.num_q_heads, {model.num_q_heads}.",
            )
        else:
            neutral: dict[str, Any] = {"num_q_heads": 1, "critic_dropout": 0.0}
            if algorithm.whole_episodes:
                neutral |= {"critic_hidden_sizes": None, "critic_activation": None}
                neutral |= {"critic_layer_norm": False, "critic": {}}
            for key, value in neutral.items():
                require(
                    getattr(model, key) == value,
                    f"model.{key} has no use with loss_type {algorithm.loss_type} and adv_type {algorithm.adv_type}. "
                    "Delete it, or use algorithm=sac or ddpg.",
                )
        is_crossq = isinstance(algorithm, SacConfig) and algorithm.q_head_type == "crossq"
        require(
            is_crossq or model.actor_batch_norm,
            "model.actor_batch_norm has no effect without algorithm.q_head_type=crossq, and can be deleted.",
        )
        if isinstance(algorithm, SacConfig) and is_crossq:
            require(
                not model.critic_layer_norm and algorithm.batch_size > 1,
                "algorithm.q_head_type=crossq normalises over the batch: it needs model.critic_layer_norm=false and an "
                "algorithm.batch_size above 1.",
            )
            require(
                not model.critic,
                "algorithm.q_head_type=crossq needs the built-in critics' batch renormalisation, not model.critic.",
            )

    def _check_collector(self) -> None:
        if not (remote := self.remote):
            require(not self.asynchronous, "algorithm.asynchronous needs workers: say collector=process, or ray.")
            return
        require(
            remote.num_workers <= self.env.num_envs,
            f"collector.num_workers is {remote.num_workers}, but must be at most env.num_envs, {self.env.num_envs}: "
            "that counts the envs of all workers together.",
        )
        require(not self.env.processes, "env.processes is for collector=inline. Use collector.num_workers instead.")
        require(
            self.off_policy or not (remote.policy_lag or remote.free_running),
            f"loss_type {self.algorithm.loss_type} learns only from its current policy. Say collector.policy_lag=0 "
            "and collector.free_running=false, or use algorithm=sac or ddpg.",
        )

    def to_plain(self) -> dict[str, Any]:
        return _listed(asdict(self))


def _listed(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _listed(item) for name, item in value.items()}
    return [_listed(item) for item in value] if isinstance(value, list | tuple) else value
