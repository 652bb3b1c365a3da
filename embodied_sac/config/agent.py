"""What an agent declares without importing torch: its keys under `algorithm`, and the data that it learns from."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from embodied_sac.config.section import Section
from embodied_sac.config.values import Auto, BelowOne, Count, Fraction, Natural, NonNegative, Positive, Widths
from embodied_sac.errors import require

if TYPE_CHECKING:
    from embodied_sac.config.schema import Config

Activation = Literal["relu", "tanh", "silu", "elu"]
LossAggregate = Literal["token-mean", "seq-mean-token-mean", "seq-mean-token-sum"]
RewardNormalization = Literal["none", "scale", "center and scale"]


@dataclass(frozen=True)
class Replay:
    """The agent learns from batches of transitions that are drawn from a replay buffer."""


@dataclass(frozen=True)
class Rollouts:
    """The agent learns from `env.rollout_steps` fresh steps of each env, which are then dropped.

    If `asynchronous`, a round is one worker's rollout, and that worker runs the agent's `batches`.
    """

    asynchronous: bool = False


@dataclass(frozen=True)
class Episodes:
    """The agent learns from one whole episode of each env. Without `observations`, it gets neither them nor actions."""

    observations: bool = True
    asynchronous: bool = False


type Data = Replay | Rollouts | Episodes


class ModelHints(Section):
    """The defaults that an algorithm's preset gives to the keys under `model`."""

    hidden_sizes: Widths
    activation: Activation
    actor_batch_norm: bool
    num_q_heads: Count
    critic_hidden_sizes: Widths | None
    critic_activation: Activation | None
    critic_layer_norm: bool
    critic_dropout: BelowOne
    block_expansion: Count | None
    rms_norm: bool
    normalize_observations: bool
    random_shift: Natural


class AlgorithmHints(ModelHints):
    """The defaults that an algorithm's preset gives to the keys of all other groups."""

    num_envs: Count
    gpu_envs: Count
    round_transitions: Count
    min_rollout_steps: Count
    scale: Count
    num_workers: Count
    policy_lag: Natural
    steps_factor: Count
    eval_factor: Count


class OptimConfig(Section):
    """The settings of one Adam optimiser. The defaults are for users' agents: the presets give every key."""

    lr: NonNegative
    lr_scheduler: Literal["torch_constant", "constant", "torch_cosine", "cosine", "linear"] = "constant"
    final_lr_share: Fraction = 0.0
    clip_grad: Positive | None = None
    beta1: BelowOne = 0.9
    weight_decay: NonNegative = 0.0


class ReplayConfig(Section):
    sample_window_size: Natural
    min_buffer_size: Natural
    enable_cache: bool
    cache_size: Natural
    cache_bytes: Natural
    auto_save: bool
    max_disk_bytes: Auto | Count | None
    load_path: str | None
    age_horizon: Count | None
    age_floor: Fraction

    def __post_init__(self) -> None:
        key = "algorithm.replay_buffer"
        require(
            self.enable_cache or self.auto_save,
            f"{key}.enable_cache and auto_save are both false, so trajectories would be kept nowhere. Set one to true.",
        )
        require(
            self.max_disk_bytes in (None, "auto") or (self.auto_save and self.sample_window_size),
            f"{key}.max_disk_bytes drops saved data outside the window: it needs auto_save=true and a "
            "sample_window_size above 0.",
        )


class DemoConfig(Section):
    load_path: str | None
    ratio: Fraction
    sample_window_size: Natural
    min_buffer_size: Natural
    enable_cache: bool
    cache_size: Natural | None
    cache_bytes: Natural
    auto_save: bool


class HindsightConfig(Section):
    ratio: Fraction
    images_hide_goal: bool


class AgentConfig(Section):
    """The keys that every agent has."""

    preset: ClassVar[str] = "base/learner"
    """The preset under `conf/algorithm` that a run starts from, if it gives only `algorithm._target_`."""
    overrides: ClassVar[tuple[str, ...]] = ()
    """Overrides that the agent brings along. Those of the user take precedence."""
    defining_keys: ClassVar[tuple[str, ...]] = ("loss_type", "normalize_rewards")
    """The keys that give weights their meaning, and so must equal those of the run in `runner.init_from`."""

    _target_: str | None
    group_size: Count
    hints: AlgorithmHints

    @property
    def data(self) -> Data:
        return Rollouts()

    @property
    def discount(self) -> float:
        return 1.0

    @property
    def reward_normalization(self) -> RewardNormalization:
        return "none"

    @property
    def uses_batch_norm(self) -> bool:
        return False

    def updates_per_round(self, transitions: int) -> int:
        """Return how many updates follow a round of that size. It decides whether compiling is worth its time."""
        return 1

    def check(self, config: "Config") -> None:
        """Raise an InputError if the rest of the config does not suit the agent."""


class OnPolicyConfig(AgentConfig):
    """The keys of an agent that learns from fresh data with discounted rewards."""

    preset = "base/on_policy"

    gamma: Fraction
    normalize_rewards: bool

    @property
    def discount(self) -> float:
        return self.gamma

    @property
    def reward_normalization(self) -> RewardNormalization:
        # Where each step costs the same, centring would leave only noise to learn from. It would also hide that
        # unvisited states, which V still values near 0, are worth a visit.
        return "scale" if self.normalize_rewards else "none"


class OffPolicyConfig(AgentConfig):
    """The keys of an agent that learns from a replay buffer."""

    preset = "base/replay"

    update_epoch: Count
    batch_size: Count
    random_steps: Natural
    learning_starts: Natural
    gamma: Fraction
    n_step: Count
    bootstrap_type: Literal["standard", "always"]
    normalize_rewards: bool
    center_rewards: bool
    replay_buffer: ReplayConfig
    demo_buffer: DemoConfig
    hindsight: HindsightConfig

    @property
    def data(self) -> Data:
        return Replay()

    @property
    def discount(self) -> float:
        return self.gamma

    @property
    def reward_normalization(self) -> RewardNormalization:
        if not self.normalize_rewards:
            return "none"
        return "center and scale" if self.center_rewards else "scale"

    def updates_per_round(self, transitions: int) -> int:
        return self.update_epoch


class UnloadedConfig(AgentConfig):
    """Stands in for the config of a user's agent where its code must not be imported, as in a report."""

    others: dict[str, Any]


def require_defaults(config: "Config", why: str, **neutral: Any) -> None:
    """Refuse the keys under `model` that differ from these values, because the agent would ignore them."""
    for key, value in neutral.items():
        require(getattr(config.model, key) == value, f"model.{key} has no use {why}. Delete it, or use algorithm=sac.")
