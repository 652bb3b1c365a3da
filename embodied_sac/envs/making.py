"""Opening an env from its config, with a clear refusal of one that cannot be used."""

import importlib
import os
import pkgutil
import sys
import traceback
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
        is_mujoco = isinstance(error, gym.error.DependencyNotInstalled) and "mujoco" in str(error).lower()
        extra = " Install the extra: pip install '.[mujoco]'" if is_mujoco else ""
        raise InputError(f"env.id {config.id} needs a package that is missing ({error}).{extra}") from error
    except Exception as error:
        # Without arguments to blame, the fault is in the env's code, and its traceback says more.
        if isinstance(error, InputError) or not (kwargs or (isinstance(error, TypeError) and "argument" in str(error))):
            raise
        keys = "env.kwargs and env.eval_kwargs" if evaluation else "env.kwargs"
        raise InputError(f"The env cannot be made with {keys} {kwargs}: {_in_a_line(error)}") from error
    if not isinstance(env, gym.Env):
        raise InputError(f"make_env must return one gymnasium.Env, not {type(env).__name__}.")
    try:
        if make_env and config.max_episode_steps:
            env = _with_time_limit(env, config.max_episode_steps)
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
    if not (action.low.size and (np.abs([action.low, action.high]) <= np.finfo(np.float32).max).all()):
        raise InputError(f"SAC needs finite action bounds, and this env's action space is {action}.")
    low, high = _float32_inside(action.low.ravel(), action.high.ravel())
    parts = {}
    for name, space in sorted(named_parts(_nested(env.observation_space)).items()):
        if not isinstance(space, gym.spaces.Box):
            raise InputError(f"Observation {name!r} is {space}. Allowed: Box, alone or nested in Dict and Tuple.")
        if 0 in space.shape:
            raise InputError(f"Observation {name!r} is empty, {space}. Leave it out of the space.")
        if space.dtype == np.uint8 and len(space.shape) == 3:
            raise InputError(f"Observation {name!r} is an image, {space}, and the networks take only vectors.")
        parts[name] = Part.storing(space.shape, np.dtype(space.dtype))
    return Spaces(parts, tuple(map(int, action.shape)), tuple(low.tolist()), tuple(high.tolist()))


def _float32_inside(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Actions are float32, whose nearest value to a float64 bound may lie outside it."""
    low32, high32 = low.astype(np.float32), high.astype(np.float32)
    return (
        np.where(low32 < low, np.nextafter(low32, high32), low32),
        np.where(high32 > high, np.nextafter(high32, low32), high32),
    )


def _with_time_limit(env: gym.Env, steps: int) -> gym.Env:
    """A limit further in would otherwise still end the episode first."""
    layer = env
    while isinstance(layer, gym.Wrapper):
        if isinstance(layer, gym.wrappers.TimeLimit):
            layer._max_episode_steps = steps
        layer = layer.env
    return gym.wrappers.TimeLimit(env, steps)


def _nested(space: gym.Space) -> Any:
    if isinstance(space, gym.spaces.Dict):
        return {name: _nested(part) for name, part in space.items()}
    return tuple(map(_nested, space)) if isinstance(space, gym.spaces.Tuple) else space


def _wrap(env: gym.Env, wrapper: dict[str, Any]) -> gym.Env:
    kwargs = dict(wrapper)
    target = kwargs.pop("_target_")
    wrap = _import(pkgutil.resolve_name, target, f"env.wrappers names {target}")
    try:
        wrapped = wrap(env, **kwargs)
    except Exception as error:
        raise InputError(f"env.wrappers: {target} cannot be made with {kwargs}: {_in_a_line(error)}") from error
    if not isinstance(wrapped, gym.Env):
        raise InputError(f"env.wrappers: {target} must return a gymnasium.Env, not {type(wrapped).__name__}.")
    return wrapped


def _in_a_line(error: Exception) -> str:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__}: {error} ({frame.filename}, line {frame.lineno})"


def _import(resolve: Callable[[str], Any], name: str, context: str) -> Any:
    # As under `python -m`, a module in the working folder can be named.
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        return resolve(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"{context}, which cannot be imported from {os.getcwd()} or the Python path: {error}"
        ) from error


def _package(env: gym.Env) -> str:
    return type(env).__module__.partition(".")[0]
