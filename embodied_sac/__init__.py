"""A fast multi-Q Soft Actor-Critic trainer whose killed runs resume bit for bit."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import gymnasium

if TYPE_CHECKING:
    from embodied_sac.api import Run, evaluate, load_policy, record, resume, train
    from embodied_sac.errors import InputError, RunError
    from embodied_sac.replay.buffer import TrajectoryReplayBuffer
    from embodied_sac.replay.sampling import Hindsight
    from embodied_sac.trajectory import Batch, Trajectory

__all__ = [
    "Batch",
    "Hindsight",
    "InputError",
    "Run",
    "RunError",
    "Trajectory",
    "TrajectoryReplayBuffer",
    "evaluate",
    "load_policy",
    "record",
    "resume",
    "train",
]

for _name, _discrete in (("PuckWorld", False), ("PuckWorldDiscrete", True)):
    gymnasium.register(
        f"EmbodiedSAC/{_name}-v0",
        "embodied_sac.envs.puckworld:PuckWorld",
        max_episode_steps=200,
        kwargs={"discrete": _discrete},
    )


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `--help` and config mistakes need not wait for torch.
    if name in __all__:
        for module in ("errors", "api", "trajectory", "replay.buffer"):
            if hasattr(home := import_module(f"{__name__}.{module}"), name):
                return getattr(home, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
