"""Making one env from its config in any process, and explaining why an env cannot be used."""

import inspect
import re
import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv

from embodied_sac.config import variables
from embodied_sac.config.schema import EnvConfig
from embodied_sac.envs.layers import class_name, wrappers
from embodied_sac.envs.pixels import Pixels, choose_gl, load_triton_before_mesa
from embodied_sac.envs.wrappers import ActionRepeat, IgnoreTerminations
from embodied_sac.errors import InputError, in_a_line, require, suggest
from embodied_sac.system.imports import from_extra, imported, refusing_exits

MakeEnv = Callable[..., Any]

FROM_OLD_GYM = (
    "An env of the old gym package needs an adapter: shimmy.GymV21CompatibilityV0(env=...), or "
    "GymV26CompatibilityV0 for gym 0.26."
)
SUITES = (
    (r"Fetch|PointMaze|AntMaze|Hand|Adroit|Franka", "gymnasium_robotics", "robotics"),
    (r"dm_control/", "dm_control.suite", "dm-control"),
    (r"dm_control/", "shimmy", "dm-control"),
)
"""Each row holds a pattern for the start of an env id, a module that such an id needs, and the extra to install."""


class EnvMaker:
    """An env maker creates instances of the configured env, in this process or in any process that it is sent to."""

    def __init__(self, config: EnvConfig, make_env: MakeEnv | None) -> None:
        self._config, self._make_env = config, make_env
        if config.pixels:
            choose_gl()
        if config.batched == "maniskill":
            from_extra("mani_skill.envs", "maniskill", "env.batched=maniskill")
        # The maker carries the Gymnasium spec, because another process does not know an id that the user's script has
        # registered.
        self.spec = None if make_env or config.batched in ("envpool", "mjlab", "isaaclab") else find_spec(config)
        self._variables = variables.digest(config)
        self._is_prepared, self._made = True, weakref.WeakValueDictionary[int, Any]()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_is_prepared": False, "_made": None}

    def prepare_process(self) -> None:
        """Import the env's modules and check its environment variables, if this maker was sent from another process."""
        if self._is_prepared:
            return
        self._is_prepared, self._made = True, weakref.WeakValueDictionary()
        if self._config.pixels:
            choose_gl()
        if self.spec:
            _import_registering_modules(required_id(self._config))
        require(
            variables.digest(self._config) == self._variables,
            f"{', '.join(variables.values_of(self._config))} must be set on each worker's machine as on the learner's.",
        )

    def make(self, evaluation: bool) -> Any:
        with self.arguments(evaluation) as kwargs:
            if self._make_env:
                env = self._make_env(**kwargs)
            else:
                assert self.spec is not None
                # Gymnasium's env checker would warn about things that the vector env already handles or reports.
                options: dict[str, Any] = {"disable_env_checker": True} | kwargs
                limit = self._config.max_episode_steps
                env = gym.make(self.spec, **options | {"max_episode_steps": limit} if limit else options)
        require(
            isinstance(env, gym.Env | VectorEnv),
            f"make_env must return a gymnasium.Env or a vector env, not {class_name(env)}."
            + f" {FROM_OLD_GYM}" * any(kind.__module__.startswith("gym.") for kind in type(env).__mro__),
        )
        require(
            id(env.unwrapped) not in self._made,
            "make_env returned the same env twice. For a simulator, each call must make a new one.",
        )
        self._made[id(env.unwrapped)] = env.unwrapped
        return env

    @contextmanager
    def arguments(self, evaluation: bool) -> Iterator[dict[str, Any]]:
        """Yield the env's keyword arguments. A failure in the `with` block is blamed on them or a missing package."""
        config = self._config
        kwargs = config.kwargs | config.eval_kwargs if evaluation else config.kwargs
        try:
            with refusing_exits("The env"):
                yield variables.resolved(kwargs)
        except InputError:
            raise
        except (gym.error.DependencyNotInstalled, ImportError) as error:
            is_mujoco = isinstance(error, gym.error.DependencyNotInstalled) and "mujoco" in str(error).lower()
            extra = " Install the extra: pip install '.[mujoco]'" if is_mujoco else ""
            raise InputError(f"env.id {config.id} needs a package that is missing ({error}).{extra}") from error
        except Exception as error:
            if isinstance(error, TypeError) and "gymnasium.Env" in str(error):
                raise InputError(f"env.id {config.id} must give a gymnasium.Env. {FROM_OLD_GYM}") from error
            # Without arguments to blame, the fault is in the env's code, and its traceback says more.
            if not (kwargs or (isinstance(error, TypeError) and "argument" in str(error))):
                raise
            keys = "env.kwargs and env.eval_kwargs" if evaluation else "env.kwargs"
            message = f"The env cannot be made with {keys} {kwargs}: {in_a_line(error)}"
            raise InputError(variables.concealed(message, config)) from None


def find_spec(config: EnvConfig) -> EnvSpec:
    """Return the Gymnasium spec of `env.id`, without opening the env."""
    env_id = required_id(config)
    if config.pixels:
        choose_gl()
    _import_registering_modules(env_id)
    if (name := env_id.rpartition(":")[2]) in gym.registry:
        return gym.registry[name]
    if name in getattr(getattr(sys.modules.get("gym"), "envs", None), "registry", ()):
        raise InputError(f"env.id {env_id} is registered with gym, and not with gymnasium. {FROM_OLD_GYM}")
    versions = [known for known in gym.registry if known.rpartition("-v")[0] == name]
    advice = f"Give its version: {', '.join(versions)}." if versions else suggest(name, gym.registry)
    raise InputError(f"Unknown env.id {env_id}. {advice} An env of your own is named as my_module:MyEnv-v0.")


def _import_registering_modules(env_id: str) -> None:
    load_triton_before_mesa()
    module, _, name = env_id.rpartition(":")
    if module:
        imported(module, f"env.id is {env_id}")
    for start, suite, extra in SUITES:
        if name not in gym.registry and not module and re.match(start, name):
            from_extra(suite, extra, f"env.id {env_id}")


def required_id(config: EnvConfig) -> str:
    if config.id is None:
        raise InputError("env.id is not set. Give a Gymnasium id, as in: env=gym env.id=MountainCarContinuous-v0")
    return config.id


def dressed(env: gym.Env, config: EnvConfig, check: Callable[[gym.Env], gym.Env] | None) -> gym.Env:
    """Wrap `env` as the config asks, and close it if that fails.

    From the inside out, the wrappers are the time limit, the user's wrappers, the `check` of each step, ignored
    terminations, action repeat and cameras.
    """
    try:
        if config.max_episode_steps:
            env = _with_time_limit(env, config.max_episode_steps)
        env = with_wrappers(env, config, gym.Env)
        if check:
            env = check(env)
        if config.ignore_terminations:
            env = IgnoreTerminations(env)
        if config.action_repeat > 1:
            env = ActionRepeat(env, config.action_repeat)
        env = Pixels(env, config.image_size, config.cameras) if config.pixels else env
        require_seeded_reset(env, ["seed"])
    except BaseException:
        env.close()
        raise
    return env


def with_wrappers(env: Any, config: EnvConfig, kind: type) -> Any:
    for wrapper in config.wrappers:
        from hydra.utils import instantiate

        target = wrapper["_target_"]
        imported(target, f"env.wrappers names {target}")
        try:
            env = instantiate(wrapper | {"_partial_": True}, _convert_="all")(env)
        except Exception as error:
            arguments = {key: value for key, value in wrapper.items() if key != "_target_"}
            message = f"env.wrappers: {target} cannot be made with {arguments}: {in_a_line(error.__cause__ or error)}"
            raise InputError(variables.concealed(message, config)) from None
        if not isinstance(env, kind):
            raise InputError(
                f"env.wrappers: {target} must return a Gymnasium {kind.__name__}, not {type(env).__name__}."
            )
    return env


def _with_time_limit(env: gym.Env, steps: int) -> gym.Env:
    """Limit episodes to `steps` steps.

    Any existing `TimeLimit` is changed in place, because a shorter inner limit would still end the episode first.
    """
    limits = [layer for layer in wrappers(env) if isinstance(layer, gym.wrappers.TimeLimit)]
    for limit in limits:
        limit._max_episode_steps = steps
    return env if limits else gym.wrappers.TimeLimit(env, steps)


def require_seeded_reset(env: gym.Env, passed: list[str]) -> None:
    """Check that the `reset` of each layer accepts the keyword arguments that it will be given.

    `passed` names the arguments of the outermost layer. Gymnasium's wrappers pass on both `seed` and `options`.
    """
    for layer in (*wrappers(env), env.unwrapped):
        try:
            arguments = inspect.signature(layer.reset).bind_partial(**dict.fromkeys(passed)).arguments
        except TypeError:
            raise InputError(
                f"{class_name(layer)}.reset must take {' and '.join(passed)}. Write it as `def reset(self, *, "
                "seed=None, options=None)`, call `super().reset(seed=seed)` in it, and return `(observation, info)`."
            ) from None
        # A wrapper with `**kwargs` is assumed to pass them on. What any other wrapper passes on is unknown.
        handed_on = [name for name in passed if name not in arguments]
        passed = ["seed", "options"] if type(layer).reset.__module__.startswith("gymnasium.") else handed_on
