"""Adapters for mjlab and Isaac Lab, which make each a Gymnasium vector env that resets in the same step."""

import atexit
import io
import os
import signal
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, redirect_stdout, suppress
from functools import cached_property
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from torch import Tensor
from torch.utils._pytree import tree_map

from embodied_sac.envs.pixels import choose_gl
from embodied_sac.errors import InputError, require, suggest
from embodied_sac.system.devices import simulator_device, where_rows
from embodied_sac.system.imports import imported
from embodied_sac.system.signals import keeping_handlers


class LabEnv(VectorEnv):
    """Both simulators step all envs at once, in torch tensors, and observe groups such as `actor` and `critic`."""

    def __init__(self, simulator: Any, observation_space: gym.Space, action_space: gym.Space) -> None:
        self.simulator, self.num_envs = simulator, simulator.num_envs
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP, "render_fps": 1 / simulator.step_dt}
        self.single_observation_space, self.single_action_space = observation_space, action_space
        self.observation_space = batch_space(observation_space, self.num_envs)
        self.action_space = batch_space(action_space, self.num_envs)

    @property
    def unwrapped(self) -> Any:
        return self.simulator

    def set_progress(self, steps: int) -> None:
        """Set the count of steps on which curricula run. A resume would restart it, and an evaluation add to it."""
        self.simulator.common_step_counter = steps

    def stagger(self) -> None:
        """Shorten the episodes that have just begun by even shares, so that the envs never all time out together."""
        taken = self.simulator.episode_length_buf
        numbers = torch.arange(self.num_envs, device=taken.device)
        taken.copy_(numbers * self.simulator.max_episode_length // self.num_envs)

    def close_extras(self, **_: Any) -> None:
        self.simulator.close()


class MjlabEnv(LabEnv):
    """mjlab's own autoreset would lose the final observations, so the simulator must be made without it."""

    def __init__(self, simulator: Any) -> None:
        super().__init__(
            simulator, *map(_as_space, (simulator.single_observation_space, simulator.single_action_space))
        )
        self.metadata["render_modes"] = ["rgb_array"]

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        # mjlab prints every seed.
        with redirect_stdout(io.StringIO()):
            return self.simulator.reset(seed=seed)[0], {}

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        *outcome, extras = self.simulator.step(actions)
        final, reward, terminated, truncated = tree_map(Tensor.clone, outcome)
        ended, info = terminated | truncated, dict(extras)
        if not len(which := ended.nonzero()[:, 0]):
            return final, reward, terminated, truncated, info
        first, extras = self.simulator.reset(env_ids=which)
        # A reset observes every env again, with new noise. Those that go on must keep what their step showed.
        observation = tree_map(lambda new, old: where_rows(ended, new, old), first, final)
        info |= {"log": info["log"] | extras["log"]}
        return observation, reward, terminated, truncated, info | {"final_obs": final}

    def render(self) -> Any:
        self._renderer.update(self.simulator.sim.data)
        return (self._renderer.render(),)

    def close_extras(self, **_: Any) -> None:
        if "_renderer" in vars(self):
            self._renderer.close()
        super().close_extras()

    @cached_property
    def _renderer(self) -> Any:
        from mjlab.viewer.offscreen_renderer import OffscreenRenderer

        env, sim = self.simulator, self.simulator.sim
        renderer = OffscreenRenderer(sim.mj_model, env.cfg.viewer, env.scene, sim.model, sim.expanded_fields)
        renderer.initialize()
        return renderer


class IsaacLabEnv(LabEnv):
    """Where a task gives no final observation, the one before it stands in, and never that of the next episode."""

    def __init__(self, simulator: Any) -> None:
        super().__init__(simulator, simulator.single_observation_space, simulator.single_action_space)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self._latest = tree_map(Tensor.clone, self.simulator.reset(seed=seed)[0])
        return self._latest, {}

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        observation, reward, terminated, truncated, extras = self.simulator.step(actions)
        # Isaac Lab keeps one dict of extras, so an entry that is not taken out would be found again at later steps.
        final, self._latest = extras.pop("final_obs", self._latest), tree_map(Tensor.clone, observation)
        return self._latest, reward, terminated, truncated, extras | {"final_obs": final}


def make_mjlab(
    task: str, size: int, seed: int, /, device: str = "auto", max_episode_steps: int | None = None, **fields: Any
) -> VectorEnv:
    """Open a task of mjlab. `fields` replace those of its config."""
    os.environ.setdefault("MJLAB_WARP_QUIET", "1")
    # mjlab would otherwise choose EGL, whether or not that is installed.
    with suppress(InputError):
        choose_gl()
    registry, name = imported("mjlab.tasks.registry", "env.batched=mjlab needs mjlab"), _registered(task)
    require(name in registry.list_tasks(), f"Unknown env.id {name} in mjlab. {suggest(name, registry.list_tasks())}")
    from mjlab.envs import ManagerBasedRlEnv

    config = registry.load_env_cfg(name)
    _replace_fields(config, fields)
    config.scene.num_envs, config.seed, config.auto_reset = size, seed, False
    _limit_episodes(config, max_episode_steps, config.sim.mujoco.timestep)
    # mjlab prints pages of tables, and each evaluation makes it anew.
    with redirect_stdout(io.StringIO()):
        return MjlabEnv(ManagerBasedRlEnv(config, simulator_device(device)))


def make_isaac_lab(
    task: str,
    size: int,
    seed: int,
    /,
    device: str = "auto",
    max_episode_steps: int | None = None,
    overrides: Sequence[str] = (),
    **fields: Any,
) -> VectorEnv:
    """Open a task of Isaac Lab 3. `overrides` are those of its own command line, and `fields` replace its config's."""
    needed = "env.batched=isaaclab needs Isaac Lab 3"
    launch = imported("isaaclab.app:launch_simulation", f"{needed} with launch_simulation")
    resolve = imported("isaaclab_tasks.utils:resolve_task_config", f"{needed} with its tasks")
    name = _registered(task)
    require(name in gym.registry, f"Unknown env.id {name} in Isaac Lab. {suggest(name, gym.registry)}")
    config, _ = resolve(name, None, overrides=list(overrides))
    _replace_fields(config, fields)
    config.scene.num_envs, config.seed, config.compute_final_obs = size, seed, True
    config.sim.device = simulator_device(device)
    _limit_episodes(config, max_episode_steps, config.sim.dt)
    # Shutting Isaac Sim down ends the process, so it must wait until the run and any later job have been saved.
    application = ExitStack()
    with keeping_handlers(signal.SIGINT, signal.SIGTERM):
        application.enter_context(launch(config, {"headless": True, "device": config.sim.device}))
    atexit.register(application.close)
    return IsaacLabEnv(gym.make(name, cfg=config).unwrapped)


def _registered(task: str) -> str:
    """Import the module of an id such as `my_module:My-Task`, and return the id without it."""
    module, _, name = task.rpartition(":")
    if module:
        imported(module, f"env.id is {task}")
    return name


def _replace_fields(config: Any, fields: Mapping[str, Any], path: str = "env.kwargs") -> None:
    """Set fields of a task's config, which nests dataclasses and dicts."""
    held = config if isinstance(config, dict) else getattr(config, "__dict__", {})
    for name, value in fields.items():
        require(name in held, f"{path}.{name} is not a field of the task's config. {suggest(name, held)}")
        if isinstance(value, Mapping):
            _replace_fields(held[name], value, f"{path}.{name}")
        else:
            held[name] = tuple(value) if isinstance(held[name], tuple) and isinstance(value, list) else value


def _limit_episodes(config: Any, steps: int | None, physics_seconds: float) -> None:
    if steps:
        # The simulator rounds the number of steps up, which a rounding error must not turn into one more.
        config.episode_length_s = (steps - 1e-6) * physics_seconds * config.decimation


def _as_space(space: Any) -> gym.Space:
    """Convert one of mjlab's own spaces, whose shape and dtype are all that it records of an observation."""
    if hasattr(space, "spaces"):
        return gym.spaces.Dict({name: _as_space(part) for name, part in space.spaces.items()})
    return gym.spaces.Box(-np.inf, np.inf, tuple(map(int, space.shape)), np.float32)
