"""Opening one env from its config, with a clear refusal of one that cannot be used."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium as gym

from embodied_sac.config.schema import EnvConfig
from embodied_sac.envs.pixels import Pixels, choose_gl
from embodied_sac.envs.wrappers import ActionRepeat, IgnoreTerminations
from embodied_sac.errors import InputError, in_a_line, suggest
from embodied_sac.imports import from_extra, imported

MakeEnv = Callable[..., Any]

SUITES = (
    (r"Fetch|PointMaze|AntMaze|Hand|Adroit|Franka", "gymnasium_robotics", "robotics"),
    (r"dm_control/", "dm_control.suite", "dm-control"),
    (r"dm_control/", "shimmy", "dm-control"),
)
"""How an id starts, a module that it needs, and our extra that installs the module."""


def find_spec(config: EnvConfig) -> gym.envs.registration.EnvSpec:
    """Look the id up without opening the env."""
    env_id = required_id(config)
    if config.pixels:
        choose_gl()
    module, _, name = env_id.rpartition(":")
    if module:
        imported(module, f"env.id is {env_id}")
    for start, suite, extra in SUITES:
        if name not in gym.registry and not module and re.match(start, name):
            from_extra(suite, extra, f"env.id {env_id}")
    if name not in gym.registry:
        versions = [known for known in gym.registry if known.rpartition("-v")[0] == name]
        advice = f"Give its version: {', '.join(versions)}." if versions else suggest(name, gym.registry)
        raise InputError(f"Unknown env.id {env_id}. {advice} An env of your own is named as my_module:MyEnv-v0.")
    return gym.registry[name]


def required_id(config: EnvConfig) -> str:
    if config.id is None:
        raise InputError("env.id is not set. Give a Gymnasium id, as in: env=gym env.id=MountainCarContinuous-v0")
    return config.id


def maker(config: EnvConfig, make_env: MakeEnv | None) -> MakeEnv:
    """It also works in another process, where an id that the user's script registered is unknown."""
    if make_env:
        return make_env
    spec, limit = find_spec(config), config.max_episode_steps

    def make(**kwargs: Any) -> gym.Env:
        # The checker would warn about the very things that a fleet handles or reports.
        options: dict[str, Any] = {"disable_env_checker": True} | kwargs
        return gym.make(spec, **options | {"max_episode_steps": limit} if limit else options)

    return make


@contextmanager
def arguments(config: EnvConfig, evaluation: bool) -> Iterator[dict[str, Any]]:
    """The env's keyword arguments. A failure inside is blamed on them, or on a missing package."""
    kwargs = config.kwargs | config.eval_kwargs if evaluation else config.kwargs
    try:
        yield kwargs
    except (gym.error.DependencyNotInstalled, ImportError) as error:
        is_mujoco = isinstance(error, gym.error.DependencyNotInstalled) and "mujoco" in str(error).lower()
        extra = " Install the extra: pip install '.[mujoco]'" if is_mujoco else ""
        raise InputError(f"env.id {config.id} needs a package that is missing ({error}).{extra}") from error
    except Exception as error:
        # Without arguments to blame, the fault is in the env's code, and its traceback says more.
        if isinstance(error, InputError) or not (kwargs or (isinstance(error, TypeError) and "argument" in str(error))):
            raise
        keys = "env.kwargs and env.eval_kwargs" if evaluation else "env.kwargs"
        raise InputError(f"The env cannot be made with {keys} {kwargs}: {in_a_line(error)}") from error


def dressed(env: gym.Env, config: EnvConfig) -> gym.Env:
    """From the inside: the time limit, the user's wrappers, ignored terminations, action repeat, cameras."""
    try:
        if config.max_episode_steps:
            env = _with_time_limit(env, config.max_episode_steps)
        env = with_wrappers(env, config, gym.Env)
        if config.ignore_terminations:
            env = IgnoreTerminations(env)
        if config.action_repeat > 1:
            env = ActionRepeat(env, config.action_repeat)
        return Pixels(env, config.image_size, config.cameras) if config.pixels else env
    except BaseException:
        env.close()
        raise


def with_wrappers(env: Any, config: EnvConfig, kind: type) -> Any:
    for wrapper in config.wrappers:
        kwargs = dict(wrapper)
        target = kwargs.pop("_target_")
        wrap = imported(target, f"env.wrappers names {target}")
        try:
            env = wrap(env, **kwargs)
        except Exception as error:
            raise InputError(f"env.wrappers: {target} cannot be made with {kwargs}: {in_a_line(error)}") from error
        if not isinstance(env, kind):
            raise InputError(
                f"env.wrappers: {target} must return a Gymnasium {kind.__name__}, not {type(env).__name__}."
            )
    return env


def _with_time_limit(env: gym.Env, steps: int) -> gym.Env:
    """A limit further in would otherwise still end the episode first."""
    layer, has_limit = env, False
    while isinstance(layer, gym.Wrapper):
        if isinstance(layer, gym.wrappers.TimeLimit):
            layer._max_episode_steps, has_limit = steps, True
        layer = layer.env
    return env if has_limit else gym.wrappers.TimeLimit(env, steps)
