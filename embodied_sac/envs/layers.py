"""Inspecting the layers of an env: its wrappers, the envs inside a vector env, and the env behind an adapter."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium as gym
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorWrapper

from embodied_sac.errors import InputError

SIMULATOR_PACKAGES = (
    *("embodied_sac", "gymnasium", "gym", "gymnasium_robotics"),
    *("shimmy", "dm_control", "mani_skill", "envpool"),
)
STATELESS_WRAPPERS = (
    *("TimeLimit", "OrderEnforcing", "PassiveEnvChecker", "RecordEpisodeStatistics", "ClipReward"),
    *("ClipAction", "RescaleAction", "DiscretizeAction", "StickyAction", "RepeatAction"),
    *("FilterObservation", "FlattenObservation", "GrayscaleObservation", "ResizeObservation", "ReshapeObservation"),
    *("RescaleObservation", "DtypeObservation", "DiscretizeObservation", "AddRenderObservation"),
    *("TimeAwareObservation", "FrameStackObservation", "DelayObservation"),
)
"""These Gymnasium wrappers keep no state across a seeded reset.

`TransformReward` and similar wrappers are left out because they run a user's function, and `MaxAndSkipObservation`
because it keeps frames of the previous episode.
"""
RUNNING_STATISTICS = {
    "NormalizeObservation": "model.normalize_observations=true",
    "NormalizeReward": "algorithm.normalize_rewards=true",
}


def layers(env: Any) -> Iterator[Any]:
    """Yield the env and everything inside it, outermost first."""
    yield env
    inside: list[Any] = []
    if isinstance(env, SyncVectorEnv):
        inside = list(env.envs)
    elif package(env) == "shimmy":
        # If no env is found in the adapter, None takes its place and counts as an unknown layer.
        inside = [vars(env).get("_env", vars(env).get("gym_env"))]
    elif package(env) == "dm_control" and hasattr(env, "task"):
        inside = [env.task, env.physics] if "_env" not in vars(env) else [env._env]
    elif isinstance(env, gym.Wrapper | VectorWrapper) or (package(env) == "gym" and "env" in vars(env)):
        inside = [env.env]
    for inner in inside:
        yield from layers(inner)


def wrappers(env: Any) -> list[gym.Wrapper]:
    """Return the wrappers around a single env, outermost first."""
    return [layer for layer in layers(env) if isinstance(layer, gym.Wrapper)]


def unknown_layer(env: Any) -> str | None:
    """Name the innermost layer that does not come from a simulator's package, and so may drive hardware."""
    names = [name for layer in layers(env) for name in _class_names(layer)]
    return next((name for name in reversed(names) if not _is_known(name)), None)


def is_known_class(kind: type) -> bool:
    return _is_known(kind.__module__)


def is_known_id(spec: gym.envs.registration.EnvSpec) -> bool:
    """Tell, without opening the env, whether an id is sure to give a simulator."""
    return all(_is_known(name) and not name.startswith("shimmy") for name in _entry_points(spec))


def has_only_known_code(spec: gym.envs.registration.EnvSpec) -> bool:
    """Tell whether an id's env and wrappers all come from the simulators' own packages."""
    # Shimmy registers each dm-control task as a partial of its own function.
    entry_point = spec.entry_point.func if isinstance(spec.entry_point, partial) else spec.entry_point
    return all(map(_is_known, _entry_points(replace(spec, entry_point=entry_point))))


def resets_fully(env: gym.Env) -> bool:
    """Tell whether every layer is known to keep no state across a seeded reset."""
    return not unknown_layer(env) and all(
        package(layer) == "embodied_sac" or (package(layer) == "gymnasium" and _name(layer) in STATELESS_WRAPPERS)
        for layer in wrappers(env)
    )


def refuse_running_statistics(env: Any) -> None:
    for layer in layers(env):
        kinds = [kind.__name__ for kind in type(layer).__mro__ if kind.__module__.startswith("gymnasium.")]
        found = [kind for kind in kinds if kind in RUNNING_STATISTICS and layer.update_running_mean]
        if isinstance(layer, AsyncVectorEnv) and all(layer.call("has_wrapper_attr", "update_running_mean")):
            found = list(RUNNING_STATISTICS) * any(layer.get_attr("update_running_mean"))
        if found:
            raise InputError(
                f"The env is wrapped in {' or '.join(found)}, whose statistics are not saved and differ between "
                "training, evaluation and a loaded policy. Remove the wrapper. If the learner needs normalisation, use "
                f"{' or '.join(map(RUNNING_STATISTICS.__getitem__, found))}."
            )


def class_name(env: object) -> str:
    return f"{type(env).__module__}.{type(env).__qualname__}"


def package(env: object) -> str:
    return type(env).__module__.partition(".")[0]


def _name(layer: object) -> str:
    return type(layer).__name__


def _is_known(name: str) -> bool:
    return name.partition(".")[0] in SIMULATOR_PACKAGES


def _class_names(layer: Any) -> list[str]:
    if isinstance(layer, AsyncVectorEnv):
        # The envs are in other processes, so only their Gymnasium specs show which layers they have.
        return [name for spec in layer.get_attr("spec") for name in _entry_points(spec)]
    # envpool builds its classes at run time, and gives them another module's name.
    is_envpool = any(kind.__module__.startswith("envpool.") for kind in type(layer).__mro__)
    return ["envpool" if is_envpool else class_name(layer)]


def _entry_points(spec: gym.envs.registration.EnvSpec | None) -> list[str]:
    if spec is None:
        return ["an env without a spec"]
    points: list[Any] = [
        *(wrapper.entry_point for wrapper in spec.additional_wrappers),
        spec.entry_point or spec.vector_entry_point,
    ]
    names = [
        point.replace(":", ".") if isinstance(point, str) else f"{getattr(point, '__module__', '')}.{point!r}"
        for point in points
    ]
    # Shimmy's general adapters can hold any env. Only its dm-control ids reveal which env is inside.
    return [
        f"an adapter ({name})" if name.startswith("shimmy.") and "_compatibility" in name else name for name in names
    ]
