"""Opening the batched simulator that `env.batched` names, as a Gymnasium vector env."""

import warnings
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import torch
from gymnasium.vector import VectorEnv

from embodied_sac.config.schema import EnvConfig
from embodied_sac.envs.labs import make_isaac_lab, make_mjlab
from embodied_sac.envs.making import required_id
from embodied_sac.errors import require, suggest
from embodied_sac.system.imports import from_extra


def make_batched(
    config: EnvConfig,
    spec: gym.envs.registration.EnvSpec | None,
    size: int,
    seed: int,
    evaluation: bool,
    kwargs: dict[str, Any],
) -> VectorEnv:
    """Make a batch of `size` envs. `spec` is None for the suites that do not find their tasks through Gymnasium."""
    kwargs = kwargs | ({"max_episode_steps": config.max_episode_steps} if config.max_episode_steps else {})
    if spec is None:
        makers: dict[str | None, Callable[..., VectorEnv]] = {
            "envpool": _make_envpool,
            "mjlab": make_mjlab,
            "isaaclab": make_isaac_lab,
        }
        return makers[config.batched](required_id(config), size, seed % 2**30, **kwargs)
    if config.batched == "maniskill":
        # A policy that was trained on a GPU can still be evaluated without one.
        return _make_maniskill(config, spec.id, 1 if evaluation and not torch.cuda.is_available() else size, kwargs)
    return gym.make_vec(spec, size, **kwargs)


def _make_envpool(name: str, size: int, seed: int, /, **kwargs: Any) -> VectorEnv:
    envpool = from_extra("envpool", "envpool", "env.batched=envpool")
    known = envpool.list_all_envs()
    require(name in known, f"Unknown env.id {name} in envpool. {suggest(name, known)}")
    # The render mode costs nothing until a video is made, and cannot be chosen later.
    kwargs = {"render_mode": "rgb_array"} | kwargs
    with warnings.catch_warnings(action="ignore"):
        return envpool.make(name, env_type="gymnasium", num_envs=size, seed=seed, **kwargs)


def _make_maniskill(config: EnvConfig, name: str, size: int, kwargs: dict[str, Any]) -> VectorEnv:
    from mani_skill.vector.wrappers.gymnasium import ManiSkillVectorEnv

    has_gpu = torch.cuda.is_available()
    require(size == 1 or has_gpu, "ManiSkill needs a GPU for more than one env. Without one, say env.num_envs=1.")
    # Left to itself, ManiSkill would evaluate or record a single env with other physics than training had.
    kwargs = {"sim_backend": "physx_cuda" if config.num_envs > 1 and has_gpu else "physx_cpu"} | kwargs
    env = ManiSkillVectorEnv(gym.make(name, num_envs=size, **kwargs), ignore_terminations=config.ignore_terminations)
    env.metadata = env.metadata | {"render_modes": ["rgb_array"], "render_fps": env.unwrapped.control_freq}
    return env
