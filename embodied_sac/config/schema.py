"""Every key's type and range, and the combinations that are refused. `docs/config.md` says what they mean."""

from dataclasses import asdict, replace
from typing import Annotated, Any, Literal, Self

from embodied_sac.config.agent import AgentConfig, Episodes, ModelHints, OffPolicyConfig, Replay, UnloadedConfig
from embodied_sac.config.section import Constraint, Section
from embodied_sac.config.values import (
    Auto,
    Bounds,
    Count,
    Device,
    Flag,
    Fraction,
    ModuleSpec,
    Names,
    Natural,
    NonNegative,
    Positive,
    Targets,
    Widths,
)
from embodied_sac.errors import require

FREE_FORM = ("env.kwargs.", "env.eval_kwargs.", "model.encoder.", "model.actor.", "model.critic.")
"""These sections take any key."""
MANY_ENVS = 256
ONLY_IN_PLACE = (
    "env.eval_in_place is for real robots, and for batched simulators. Any other simulator has envs for evaluation."
)
NO_ROBOT_ON_RAY = (
    "Ray kills its workers without closing their envs, so it does not take one that may be a real robot. Use "
    "collector=process."
)


class EnvHints(Section):
    """The defaults that a task's preset gives to the keys of the other groups."""

    total_steps: Count
    eval_interval: Natural
    eval_episodes: Natural
    replay_steps: Count
    episode_steps: Count
    warmup_steps: Natural
    round_transitions: Count
    gamma: Fraction
    hindsight_ratio: Fraction
    free_running: bool


class EnvConfig(Section):
    id: str | None
    kwargs: dict[str, Any]
    eval_kwargs: dict[str, Any]
    wrappers: tuple[dict[str, Any], ...]
    num_envs: Annotated[int, Constraint("a whole number from 1 to 65535", lambda n: 1 <= n < 2**16)]
    rollout_steps: Count
    max_episode_steps: Count | None
    action_repeat: Count
    action_bounds: Bounds | None
    ignore_terminations: bool
    observation_keys: Names | None
    frame_stack: Count
    pixels: bool
    image_size: Annotated[int, Constraint("a whole number from 16 to 1024", lambda n: 16 <= n <= 1024)]
    cameras: tuple[str | Natural, ...]
    batched: Literal["gymnasium", "envpool", "maniskill", "mjlab", "isaaclab"] | None
    processes: Auto | Natural
    simulator: Auto | Flag
    resets_fully: Auto | Flag
    robot_name: str | None
    rest_action: float | tuple[float, ...] | str | None
    ease_in_steps: Auto | Natural
    eval_in_place: bool
    log_info: tuple[str, ...]
    hints: EnvHints

    def __post_init__(self) -> None:
        for wrapper in self.wrappers:
            require(
                isinstance(wrapper.get("_target_"), str),
                f"env.wrappers holds {wrapper!r}, but each item needs a _target_, as in "
                "{_target_: gymnasium.wrappers.ClipReward, max_reward: 1}.",
            )
        require(
            self.simulator != "auto" or self.batched or not self.eval_in_place,
            f"{ONLY_IN_PLACE} For a robot, say env.simulator=false.",
        )
        require(
            self.eval_in_place or self.batched != "isaaclab",
            "Isaac Lab allows one simulator in a process, so it needs env.eval_in_place=true, as in env=isaaclab.",
        )
        require(
            not (self.eval_in_place and self.eval_kwargs),
            "env.eval_kwargs has no effect with env.eval_in_place, which evaluates on the envs that train.",
        )
        require(
            self.resets_fully == "auto" or not self.batched,
            "env.resets_fully has no effect on a batched simulator, whose resume always starts new episodes.",
        )
        require(self.pixels or not self.cameras, "env.cameras has no effect without env.pixels=true.")
        require(
            self.processes == "auto" or self.processes <= self.num_envs,
            f"env.processes is {self.processes}, but must be at most env.num_envs, {self.num_envs}.",
        )

    def for_one_instance(self) -> Self:
        """Return the config for opening the env once, in this process. A suite's physics must not change."""
        return self if self.batched not in (None, "gymnasium") else replace(self, num_envs=1, processes=0)

    @property
    def has_many_envs(self) -> bool:
        """Whether a run makes too much data to log every episode, or by default to keep every step."""
        return self.num_envs >= MANY_ENVS

    @property
    def round_transitions(self) -> int:
        return self.num_envs * self.rollout_steps

    @property
    def round_steps(self) -> int:
        return self.round_transitions * self.action_repeat


class ModelConfig(ModelHints):
    renorm_warmup: Natural
    conv_channels: Widths
    encoder_features: Annotated[int, Constraint("a whole number, 2 or more", lambda n: n >= 2)]
    actor_keys: Auto | Names | None
    critic_keys: Names | None
    encoder_keys: Names | None
    encoder: ModuleSpec
    actor: ModuleSpec
    critic: ModuleSpec

    def __post_init__(self) -> None:
        require(
            not (self.critic and self.critic_dropout),
            "model.critic_dropout applies only to the built-in critics. With model.critic, set it to 0.",
        )
        for sizes in (self.hidden_sizes, self.critic_hidden_sizes or self.hidden_sizes):
            require(
                not self.block_expansion or (len(sizes) > 1 and len(set(sizes)) == 1),
                f"model.block_expansion makes residual blocks of the hidden layers after the first, so their sizes "
                f"must be two or more equal numbers, not {list(sizes)}.",
            )

    @property
    def has_own_modules(self) -> bool:
        return bool(self.encoder or self.actor or self.critic)


class RunnerConfig(Section):
    total_steps: Count
    eval_interval: Natural
    eval_episodes: Natural
    eval_max_steps: Count | None
    video: bool
    log_interval: Natural
    checkpoint_seconds: NonNegative
    init_from: str | None
    stop_at_return: float | None
    stop_at_success: Fraction | None
    callbacks: Targets

    def __post_init__(self) -> None:
        for key in ("stop_at_return", "stop_at_success"):
            require(
                getattr(self, key) is None or (self.eval_episodes and self.eval_interval),
                f"runner.{key} is judged at evaluations, so runner.eval_episodes and eval_interval must be above 0.",
            )


class InlineConfig(Section):
    placement: Literal["inline"]


class ProcessConfig(Section):
    placement: Literal["process"]
    num_workers: Count
    policy_lag: Natural
    free_running: bool
    queue_size: Count


class RayConfig(Section):
    placement: Literal["ray"]
    num_workers: Count
    policy_lag: Natural
    free_running: bool
    queue_size: Count
    address: str | None
    cpus_per_worker: NonNegative
    start_seconds: Positive


class PlainLoggerConfig(Section):
    backend: Literal["none", "tensorboard"]


class WandbConfig(Section):
    backend: Literal["wandb"]
    mode: Literal["offline", "online", "disabled"]
    project: str
    entity: str | None
    group: str | None
    name: str | None
    tags: tuple[str, ...]


class Config(Section):
    seed: Natural
    run_dir: str
    device: Device
    precision: Literal["auto", "fp32", "bf16"]
    compile: Auto | Flag
    threads: Auto | Count
    env: EnvConfig
    algorithm: AgentConfig
    model: ModelConfig
    runner: RunnerConfig
    collector: InlineConfig | ProcessConfig | RayConfig
    logger: WandbConfig | PlainLoggerConfig

    def __post_init__(self) -> None:
        if isinstance(self.algorithm, UnloadedConfig):
            return
        envs, groups = self.env.num_envs, self.algorithm.group_size
        if self.env.simulator is False:
            require(
                not self.asynchronous,
                "Asynchronous learning needs several envs, and a real robot is one. Use algorithm=sac_fast or a2c.",
            )
            require(not isinstance(self.collector, RayConfig), NO_ROBOT_ON_RAY)
        require(
            isinstance(self.algorithm.data, Replay) == isinstance(self.algorithm, OffPolicyConfig),
            f"The data of {type(self.algorithm).__name__} must be Replay if, and only if, it is an OffPolicyConfig.",
        )
        self.algorithm.check(self)
        require(
            self.algorithm.uses_batch_norm or self.model.actor_batch_norm,
            "model.actor_batch_norm has no effect with algorithm.q_head_type=default, and can be deleted.",
        )
        require(envs % groups == 0, f"algorithm.group_size is {groups}, but must divide env.num_envs, {envs}.")
        self._check_collector()

    @property
    def replay(self) -> OffPolicyConfig | None:
        """The keys of the replay buffer, if the data comes from one."""
        return self.algorithm if isinstance(self.algorithm, OffPolicyConfig) else None

    @property
    def whole_episodes(self) -> bool:
        """Whether a round is one episode of each env."""
        return isinstance(self.algorithm.data, Episodes)

    @property
    def asynchronous(self) -> bool:
        """Whether a round is the rollout of whichever worker finishes first."""
        return not isinstance(data := self.algorithm.data, Replay) and data.asynchronous

    @property
    def remote(self) -> ProcessConfig | RayConfig | None:
        """The collector, if it is outside the learner's process."""
        return None if isinstance(self.collector, InlineConfig) else self.collector

    @property
    def free_running(self) -> bool:
        return bool(self.remote and self.remote.free_running)

    @property
    def policy_lag(self) -> int:
        """How many rounds are collected ahead of the learner, if that number is fixed."""
        return self.remote.policy_lag if self.remote and not self.remote.free_running else 0

    @property
    def local_workers(self) -> int:
        """How many worker processes share this machine's cores with the learner."""
        return self.remote.num_workers if self.remote and not getattr(self.remote, "address", None) else 0

    @property
    def has_own_code(self) -> bool:
        """Whether the update runs an agent or a module of the user's."""
        return bool(self.algorithm._target_) or self.model.has_own_modules

    def to_plain(self) -> dict[str, Any]:
        plain = _listed(asdict(self))
        if isinstance(self.algorithm, UnloadedConfig):
            plain["algorithm"] |= plain["algorithm"].pop("others")
        return plain

    def _check_collector(self) -> None:
        if not (remote := self.remote):
            require(not self.asynchronous, "algorithm.asynchronous needs workers: say collector=process, or ray.")
            return
        require(
            not (self.asynchronous and self.env.eval_in_place and self.runner.eval_episodes),
            "env.eval_in_place needs all workers to pause, and asynchronous ones never do. Use algorithm=a2c or ppo.",
        )
        require(
            remote.num_workers <= self.env.num_envs,
            f"collector.num_workers is {remote.num_workers}, but must be at most env.num_envs, {self.env.num_envs}: "
            "that counts the envs of all workers together.",
        )
        require(
            self.env.processes in ("auto", 0),
            "env.processes is for collector=inline. Use collector.num_workers instead.",
        )
        require(
            self.replay or not (remote.policy_lag or remote.free_running),
            "This algorithm learns only from its current policy. Say collector.policy_lag=0 and "
            "collector.free_running=false, or use algorithm=sac or ddpg.",
        )


def _listed(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _listed(item) for name, item in value.items()}
    return [_listed(item) for item in value] if isinstance(value, list | tuple) else value
