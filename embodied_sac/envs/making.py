"""Opening an env from its config, with a clear refusal of one that cannot be used."""

import importlib
import os
import pkgutil
import sys
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from embodied_sac.config.schema import EnvConfig
from embodied_sac.errors import InputError, suggest
from embodied_sac.spaces import Part, Spaces, named_parts

MakeEnv = Callable[..., gym.Env]

SIMULATOR_PACKAGES = ("gymnasium", "gymnasium_robotics", "shimmy", "mani_skill")


def find_spec(env_id: str | None) -> gym.envs.registration.EnvSpec:
    """Look the id up without opening the env."""
    if env_id is None:
        raise InputError("env.id is not set. Give a Gymnasium id, as in: env=gym env.id=MountainCarContinuous-v0")
    module, _, name = env_id.rpartition(":")
    if module:
        _import(importlib.import_module, module, f"env.id is {env_id}")
    if name not in gym.registry:
        versions = [known for known in gym.registry if known.rpartition("-v")[0] == name]
        advice = f"Give its version: {', '.join(versions)}." if versions else suggest(name, gym.registry)
        raise InputError(f"Unknown env.id {env_id}. {advice} An env of your own is named as my_module:MyEnv-v0.")
    return gym.registry[name]


def open_env(config: EnvConfig, make_env: MakeEnv | None, evaluation: bool = False) -> gym.Env:
    kwargs = config.kwargs | config.eval_kwargs if evaluation else config.kwargs
    try:
        if make_env is None:
            limit = {"max_episode_steps": config.max_episode_steps} if config.max_episode_steps else {}
            # The checker would warn about the very things that the collector handles or reports.
            options: dict[str, Any] = {"disable_env_checker": True} | kwargs | limit
            env = gym.make(find_spec(config.id).id, **options)
        else:
            env = make_env(**kwargs)
    except (gym.error.DependencyNotInstalled, ImportError) as error:
        extra = "Install the extra: pip install '.[mujoco]'" if "mujoco" in str(error).lower() else "Install it."
        raise InputError(f"env.id {config.id} needs a package that is missing ({error}). {extra}") from error
    except TypeError as error:
        if "argument" not in str(error):
            raise
        keys = "env.kwargs and env.eval_kwargs" if evaluation else "env.kwargs"
        raise InputError(f"The env does not take {keys}, {kwargs}: {error}") from error
    if not isinstance(env, gym.Env):
        raise InputError(f"make_env must return one gymnasium.Env, not {type(env).__name__}.")
    try:
        if make_env and config.max_episode_steps:
            env = gym.wrappers.TimeLimit(env, config.max_episode_steps)
        for wrapper in config.wrappers:
            env = _wrap(env, wrapper)
    except BaseException:
        env.close()
        raise
    return env


def is_simulator(config: EnvConfig, env: gym.Env) -> bool:
    if config.simulator == "auto":
        return _package(env.unwrapped) in SIMULATOR_PACKAGES
    return config.simulator


def forgets_between_episodes(env: gym.Env) -> bool:
    """Whether every layer of the env is known to start afresh at a seeded reset."""
    forgetful = (gym.wrappers.TimeLimit, gym.wrappers.OrderEnforcing, gym.wrappers.PassiveEnvChecker)
    while isinstance(env, gym.Wrapper):
        if type(env) not in forgetful:
            return False
        env = env.env
    return _package(env) in SIMULATOR_PACKAGES


def time_limit(env: gym.Env) -> int | None:
    return env.get_wrapper_attr("_max_episode_steps") if env.has_wrapper_attr("_max_episode_steps") else None


def spaces_of(env: gym.Env) -> Spaces:
    action = env.action_space
    if not isinstance(action, gym.spaces.Box) or action.dtype is None or action.dtype.kind != "f":
        raise InputError(f"SAC needs continuous actions (a Box of floats), and this env's action space is {action}.")
    with np.errstate(over="ignore"):
        low, high = action.low.astype(np.float32).ravel(), action.high.astype(np.float32).ravel()
    if not (np.isfinite(low).all() and np.isfinite(high).all()):
        raise InputError(f"SAC needs finite action bounds, and this env's action space is {action}.")
    parts = {}
    for name, space in sorted(named_parts(_nested(env.observation_space)).items()):
        if not isinstance(space, gym.spaces.Box):
            raise InputError(f"Observation {name!r} is {space}. Allowed: Box, alone or nested in Dict and Tuple.")
        if space.dtype == np.uint8 and len(space.shape) == 3:
            raise InputError(f"Observation {name!r} is an image, {space}, and the networks take only vectors.")
        parts[name] = Part.storing(space.shape, np.dtype(space.dtype))
    return Spaces(parts, tuple(map(int, action.shape)), tuple(low.tolist()), tuple(high.tolist()))


def _nested(space: gym.Space) -> Any:
    if isinstance(space, gym.spaces.Dict):
        return {name: _nested(part) for name, part in space.items()}
    return tuple(map(_nested, space)) if isinstance(space, gym.spaces.Tuple) else space


def _wrap(env: gym.Env, wrapper: dict[str, Any]) -> gym.Env:
    kwargs = dict(wrapper)
    target = kwargs.pop("_target_")
    wrap = _import(pkgutil.resolve_name, target, f"env.wrappers names {target}")
    try:
        return wrap(env, **kwargs)
    except TypeError as error:
        raise InputError(f"env.wrappers: {target} does not take {kwargs}: {error}") from error


def _import(resolve: Callable[[str], Any], name: str, context: str) -> Any:
    # As under `python -m`, a module in the working folder can be named.
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        return resolve(name)
    except (ImportError, AttributeError) as error:
        raise InputError(
            f"{context}, which cannot be imported from {os.getcwd()} or the Python path: {error}"
        ) from error


def _package(env: gym.Env) -> str:
    return type(env).__module__.partition(".")[0]
