"""The env spec, which describes an open env: its spaces, and what a run may do with it."""

from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np

from embodied_sac.config.schema import EnvConfig
from embodied_sac.config.values import Bounds
from embodied_sac.envs.layers import class_name, resets_fully, wrappers
from embodied_sac.errors import InputError, require
from embodied_sac.spaces import Part, Spaces, named_parts, parts_under

DECLARE = "If it is a simulator, say env.simulator=true."


@dataclass(frozen=True)
class EnvSpec:
    spaces: Spaces
    simulator: bool
    env_class: str
    resets_fully: bool = False
    """The env and its wrappers keep no state across a seeded reset, as their classes show or the user declares."""
    time_limit: int | None = None
    has_goals: bool = False
    batched: bool = False
    has_reset_step: bool = False
    """An env uses up one step of the batch on its reset, so the other envs run ahead of it."""
    device: str | None = None
    """The envs are one batch of torch tensors on this device, which resets its envs within their last step."""
    processes: int = 0
    """The envs step in this many subprocesses."""

    @property
    def is_replayable(self) -> bool:
        """Tell whether lost steps can be repeated by resetting with the same seeds and sending the same actions."""
        return self.simulator and not self.batched


def describe(config: EnvConfig, env: gym.Env, simulator: bool) -> EnvSpec:
    spaces = spaces_of(
        env.observation_space, env.action_space, config.observation_keys or _default_keys(config), config.action_bounds
    )
    limits = [layer._max_episode_steps for layer in wrappers(env) if isinstance(layer, gym.wrappers.TimeLimit)]
    return EnvSpec(
        spaces,
        simulator,
        class_name(env.unwrapped),
        simulator and (resets_fully(env) if config.resets_fully == "auto" else config.resets_fully),
        limits[0] if limits else vars(env.unwrapped).get("_max_episode_steps"),
        env.has_wrapper_attr("compute_reward"),
    )


def require_one_instance(config: EnvConfig, unknown: str | None) -> None:
    """Refuse settings that would open a robot twice. `unknown` is the layer that may be hardware."""
    why = f" ({unknown} is not from a known simulator)" if unknown else ""
    require(
        config.num_envs == 1 and not config.eval_kwargs,
        f"This env may be a real robot{why}, so it is opened only once: env.num_envs must be 1, and env.eval_kwargs "
        f"empty. {DECLARE}",
    )


def spaces_of(
    observation: gym.Space, action: gym.Space, keys: tuple[str, ...] | None = None, bounds: Bounds | None = None
) -> Spaces:
    """Convert Gymnasium spaces to `Spaces`, as `env.observation_keys` and `env.action_bounds` narrow them."""
    leaves = named_parts(_nested(observation))
    if keys:
        leaves = {name: leaves[name] for name in parts_under(keys, leaves, "env.observation_keys")}
    require(leaves, f"The env has no observation: its space is {observation}.")
    parts = {name: _part(name, space) for name, space in sorted(leaves.items())}

    if isinstance(action, gym.spaces.Discrete):
        require(not bounds, f"env.action_bounds is for continuous actions, and the action space is {action}.")
        return Spaces(parts, (), (float(action.start),), (float(action.start + action.n - 1),), discrete=True)
    if not isinstance(action, gym.spaces.Box) or action.dtype is None or action.dtype.kind != "f":
        raise InputError(f"The action space is {action}. Allowed: continuous actions (a Box of floats), or Discrete.")
    low, high = _narrowed(action, bounds) if bounds else (action.low.ravel(), action.high.ravel())
    require(
        low.size and (np.abs([low, high]) <= np.finfo(np.float32).max).all(),
        f"The learners need finite action bounds, and this env's action space is {action}. Give the range to use, as "
        "in 'env.action_bounds=[-1,1]'.",
    )
    low, high = _float32_inside(low, high)
    return Spaces(parts, tuple(map(int, action.shape)), tuple(low.tolist()), tuple(high.tolist()))


def _narrowed(action: gym.spaces.Box, bounds: Bounds) -> tuple[np.ndarray, np.ndarray]:
    """Return the flat lower and upper bounds that the user has given, in the action's own dtype."""
    size = action.low.size
    require(
        all(isinstance(side, float) or len(side) == size for side in bounds),
        f"A list in env.action_bounds needs one number for each element of the action, which has {size}.",
    )
    low, high = (np.full(size, side, action.dtype) for side in bounds)
    require((low <= high).all() and (low < high).any(), "In env.action_bounds=[LOW,HIGH], LOW must be below HIGH.")
    require(
        ((action.low.ravel() <= low) & (high <= action.high.ravel())).all(),
        f"env.action_bounds must lie inside the env's action space, which is {action}.",
    )
    return low, high


def _default_keys(config: EnvConfig) -> tuple[str, ...] | None:
    return ("pixels",) if config.pixels else None


def _part(name: str, space: gym.Space) -> Part:
    if isinstance(space, gym.spaces.Discrete):
        return Part((), "float32", ((int(space.start), int(space.n)),))
    if isinstance(space, gym.spaces.MultiDiscrete):
        choices = zip(space.start.ravel().tolist(), space.nvec.ravel().tolist(), strict=True)
        return Part(space.nvec.shape, "float32", tuple(choices))
    advice = "Leave it out with env.observation_keys."
    if not isinstance(space, gym.spaces.Box | gym.spaces.MultiBinary):
        allowed = "Box, Discrete, MultiDiscrete and MultiBinary, alone or nested in Dict and Tuple"
        raise InputError(f"Observation {name!r} is {space}. Allowed: {allowed}. {advice}")
    require(0 not in space.shape, f"Observation {name!r} is empty, {space}. {advice}")
    return Part.storing(space.shape, np.dtype(space.dtype))


def _float32_inside(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Round float64 bounds inward to float32. Bounds that have no float32 between them stay as they are."""
    low32, high32, up = low.astype(np.float32), high.astype(np.float32), np.float32(np.inf)
    low32 = np.where(low32 < low, np.nextafter(low32, up), low32)
    high32 = np.where(high32 > high, np.nextafter(high32, -up), high32)
    return np.where(low32 <= high32, low32, low), np.where(low32 <= high32, high32, high)


def _nested(space: gym.Space) -> Any:
    if isinstance(space, gym.spaces.Dict):
        return {name: _nested(part) for name, part in space.items()}
    return tuple(map(_nested, space)) if isinstance(space, gym.spaces.Tuple) else space
