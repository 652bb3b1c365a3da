"""A fast multi-Q Soft Actor-Critic trainer whose killed runs resume bit for bit."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import gymnasium

if TYPE_CHECKING:
    from embodied_sac.agents.agent import Agent, Step
    from embodied_sac.agents.batches import Rollout, Transitions
    from embodied_sac.agents.optim import Trained, descend, polyak
    from embodied_sac.agents.state import State
    from embodied_sac.api import Run, evaluate, export, load_policy, record, report, resume, train
    from embodied_sac.config.agent import AgentConfig, Episodes, OffPolicyConfig, OnPolicyConfig, OptimConfig, Rollouts
    from embodied_sac.errors import InputError, RunError
    from embodied_sac.replay.buffer import TrajectoryReplayBuffer
    from embodied_sac.replay.sampling import Hindsight
    from embodied_sac.training.callback import Callback, LiveRun
    from embodied_sac.trajectory import Batch, Trajectory

__all__ = [
    "Agent",
    "AgentConfig",
    "Batch",
    "Callback",
    "Episodes",
    "Hindsight",
    "InputError",
    "LiveRun",
    "OffPolicyConfig",
    "OnPolicyConfig",
    "OptimConfig",
    "Rollout",
    "Rollouts",
    "Run",
    "RunError",
    "State",
    "Step",
    "Trained",
    "Trajectory",
    "TrajectoryReplayBuffer",
    "Transitions",
    "descend",
    "evaluate",
    "export",
    "load_policy",
    "polyak",
    "record",
    "report",
    "resume",
    "train",
]
_HOMES = (
    *("errors", "training.callback", "config.agent", "api", "trajectory"),
    *("agents.optim", "agents.batches", "agents.agent", "replay.buffer"),
)
"""The modules that have the public names, with the quickest to import first."""

for _name, _discrete in (("PuckWorld", False), ("PuckWorldDiscrete", True)):
    gymnasium.register(
        f"EmbodiedSAC/{_name}-v0",
        "embodied_sac.envs.puckworld:PuckWorld",
        max_episode_steps=200,
        kwargs={"discrete": _discrete},
    )
gymnasium.register(
    "EmbodiedSAC/TorchReacher-v0",
    vector_entry_point="embodied_sac.envs.torch_reacher:TorchReacher",
    max_episode_steps=100,
)


def __getattr__(name: str) -> Any:
    # A name is imported on first use, so that `--help` and config mistakes need not wait for torch.
    if name in __all__:
        for module in _HOMES:
            if hasattr(home := import_module(f"{__name__}.{module}"), name):
                return getattr(home, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
