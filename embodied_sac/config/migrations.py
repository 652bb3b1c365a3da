"""Bringing a config that an earlier release stored up to today's keys."""

from copy import deepcopy
from typing import Any

from embodied_sac.errors import require_format
from embodied_sac.spaces import Spaces, is_privileged

FORMAT_VERSION = 2
"""The version of a run's `config.yaml` and of a sweep's plan, which both hold configs."""


def migrated(plain: dict[str, Any], version: Any, source: object) -> dict[str, Any]:
    """Return a copy of a stored config in today's format. Each new key gets the value that the run had in effect."""
    plain = deepcopy(plain)
    if version == 1:
        _from_version_1(plain)
    else:
        require_format(version, FORMAT_VERSION, source)
    return plain


def _from_version_1(plain: dict[str, Any]) -> None:
    env, algorithm, model = plain["env"], plain["algorithm"], plain["model"]
    parts = Spaces.from_plain(plain["record"]["spaces"]).observation if "record" in plain else {}
    env |= {"resets_fully": "auto", "robot_name": None, "rest_action": None, "ease_in_steps": "auto"}
    env |= {"log_info": [], "action_bounds": None, "processes": env["processes"] or "auto"}
    algorithm["_target_"] = None
    plain["runner"] |= {"stop_at_return": None, "stop_at_success": None, "callbacks": []}
    env["hints"]["round_transitions"] = algorithm["hints"]["round_transitions"]
    env["hints"] |= {"episode_steps": 1000, "warmup_steps": 0}
    new = {"actor_batch_norm": True, "critic_activation": None, "block_expansion": None, "rms_norm": False}
    model |= new | {"actor_keys": None if any(map(is_privileged, parts)) else "auto", "critic_keys": None}
    algorithm["hints"] |= new | {
        "random_shift": model["random_shift"],
        "gpu_envs": 32,
        "min_rollout_steps": 1,
        "scale": 1,
    }
    if "replay_buffer" in algorithm:
        algorithm |= {"learning_starts": 0, "center_rewards": True}
        algorithm["replay_buffer"] |= {"age_horizon": None, "age_floor": 0.1}
    if "q_head_type" in algorithm:
        algorithm |= {"atoms": None, "value_limit": 5.0, "weight_projection": "none", "noise_hold": 1}
        algorithm |= {"min_log_std": -20.0, "squash_log_std": False}
    if hindsight := algorithm.get("hindsight"):
        has_images = env["pixels"] or any(part.is_image for part in parts.values())
        hindsight["images_hide_goal"] = bool(hindsight["ratio"] and has_images)
