"""A vector env for simulators that step all of their envs at once.

The simulator may use NumPy or torch, and any of Gymnasium's autoreset modes.
"""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import cached_property
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from embodied_sac.config.schema import EnvConfig
from embodied_sac.envs.calls import EnvCall
from embodied_sac.envs.goals import BatchGoalRewards
from embodied_sac.envs.info import (
    by_name,
    final_observations,
    is_one_for_each_env,
    is_taken_over,
    success_in,
    success_key,
)
from embodied_sac.envs.layers import class_name
from embodied_sac.envs.spec import EnvSpec, spaces_of
from embodied_sac.envs.vector_env import StepResult, VectorEnv, as_success, inside
from embodied_sac.errors import InputError, RunError, require
from embodied_sac.spaces import Observation, as_numpy, copy_observation, named_parts


class BatchedVectorEnv(VectorEnv):
    def __init__(self, config: EnvConfig, names: Sequence[str], env: gym.vector.VectorEnv, simulator: bool) -> None:
        self.env = env
        origins = {kind.__module__.partition(".")[0] for kind in type(env.unwrapped).__mro__}
        self._is_envpool = "envpool" in origins
        if "autoreset_mode" not in env.metadata:
            raise InputError(f"{type(env).__name__} must say how it resets its envs, in metadata['autoreset_mode'].")
        # envpool can reset single envs on request, which saves the extra step that its own autoreset takes.
        self._mode = AutoresetMode.DISABLED if self._is_envpool else AutoresetMode(env.metadata["autoreset_mode"])
        _refuse_settings(config)
        if self._mode is AutoresetMode.SAME_STEP and isinstance(inner := env.unwrapped, SyncVectorEnv):
            # Gymnasium does not copy a final observation, which an env that reuses its array then overwrites.
            inner.envs = [gym.wrappers.TransformObservation(one, deepcopy, None) for one in inner.envs]
        self._overwritten: float = 0
        spec = EnvSpec(
            spaces_of(
                env.single_observation_space, env.single_action_space, config.observation_keys, config.action_bounds
            ),
            simulator,
            class_name(env.unwrapped),
            time_limit=config.max_episode_steps,
            batched=True,
            has_reset_step=self._mode is AutoresetMode.NEXT_STEP,
            has_goals=BatchGoalRewards.can_judge(env),
        )
        super().__init__(spec, names)
        self._latest = spec.spaces.empty_observation(len(self))
        """These are the simulator's current observations. After an autoreset, an env's row holds the first observation
        of its new episode, and not the final one of the episode that ended."""
        self._ended, self._restarted = np.zeros(len(self), bool), np.zeros(len(self), bool)
        self._actions = np.zeros((len(self), *spec.spaces.action_shape), env.single_action_space.dtype)
        # An env that is not being played gets the middle of the range, with which a robot usually stands still.
        self._actions[:] = (
            np.array([spec.spaces.action_low, spec.spaces.action_high]).mean(0).reshape(spec.spaces.action_shape)
        )
        self._device: torch.device | None = None
        """The simulator's tensors are on this device. It is None if the simulator has only given arrays."""
        is_native = not isinstance(env.unwrapped, SyncVectorEnv | AsyncVectorEnv)
        if simulator and is_native and self._mode is AutoresetMode.SAME_STEP:
            # Only an observation shows whether the simulator works in torch.
            self._copy_observation(env.reset(seed=0)[0], self._latest)
            self.spec = replace(spec, device=self._device and str(self._device))

    def compute_reward(self, achieved: np.ndarray, desired: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._goal_rewards(achieved, desired)

    @cached_property
    def _goal_rewards(self) -> BatchGoalRewards:
        return BatchGoalRewards(self.env, self._as_given)

    def _as_given(self, array: np.ndarray) -> Any:
        """Convert an array to the kind that the simulator gives."""
        return array if self._device is None else torch.from_numpy(array).to(self._device)

    def call(self, call: EnvCall) -> None:
        if isinstance(inner := self.env.unwrapped, AsyncVectorEnv) and call.problem(self.env):
            inner.call(call.method, *call.args, **call.kwargs)
            return
        for env in self._receivers(call):
            call.make(env)

    def check_call(self, call: EnvCall) -> str | None:
        # The envs of an asynchronous batch are in other processes, which may be in the middle of a step.
        return None if isinstance(self.env.unwrapped, AsyncVectorEnv) else call.problem(self._receivers(call)[0])

    def _receivers(self, call: EnvCall) -> Sequence[Any]:
        """Return the objects to make the call on: the batch if it can take the call, or else each of its envs."""
        inner = self.env.unwrapped
        return inner.envs if isinstance(inner, SyncVectorEnv) and call.problem(self.env) else [self.env]

    def _reset(self, seeds: Mapping[int, int]) -> list[int]:
        asked = np.isin(np.arange(len(self)), list(seeds))
        if asked.all():
            seed = None if self._is_envpool else seeds[0] % 2**30
            self._copy_observation(self.env.reset(seed=seed)[0], self._latest)
            self._ended[:] = False
        elif self._mode is AutoresetMode.DISABLED:
            self._restart(asked)
        else:
            asked &= self._restarted
        for name, part in self._latest.items():
            self.observation[name][asked] = part[asked]
        return np.flatnonzero(asked).tolist()

    def _restart(self, mask: np.ndarray) -> None:
        observation, info = self.env.reset(options={"reset_mask": mask})
        rows = self.spec.spaces.empty_observation(int(mask.sum()) if self._is_envpool else len(self))
        self._copy_observation(observation, rows)
        for name, part in rows.items():
            self._latest[name][info["env_id"] if self._is_envpool else mask] = part if self._is_envpool else part[mask]
        self._ended &= ~mask

    def _step(self, actions: np.ndarray, which: np.ndarray) -> StepResult:
        """Step the whole batch and return the results of the envs `which`. The other envs repeat their last actions."""
        if self._mode is AutoresetMode.DISABLED and self._ended.any():
            self._restart(self._ended.copy())
        self._actions[which] = actions
        observation, *results, info = self.env.step(self._as_given(inside(self.env.single_action_space, self._actions)))
        reward, terminated, truncated = (as_numpy(result).reshape(len(self)) for result in results)
        ended = np.logical_or(terminated, truncated)
        success, logged = self.read_info(info := by_name(info), ended)
        self._copy_observation(observation, self._latest)
        before = self.rows(ended)
        for name, part in self._latest.items():
            self.observation[name][which] = part[which]
        for name in self._large_parts():
            self._require_resolution(0, name, named_parts(observation)[name])
        if self._mode is AutoresetMode.SAME_STEP and ended.any():
            self._take_finals(info, ended)
            firsts = {name: part[ended] for name, part in self._latest.items()}
            self.require_true_finals(before, self.rows(ended), firsts)
        self._restarted = ended if self._mode is AutoresetMode.SAME_STEP else self._ended
        self._ended = ended
        flags = terminated[which] != 0, truncated[which] != 0
        return StepResult(
            actions.astype(np.float32),
            reward[which].astype(float),
            *flags,
            success[which],
            np.zeros(len(which), bool),
            {key: values[which] for key, values in logged.items()},
        )

    def read_info(self, info: Any, ended: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Return each env's success and its logged numbers, from the `info` of a step in which some have `ended`."""
        if is_taken_over(info):
            raise RunError(f"{self.names[0]} reports a takeover, but takeovers are not supported in batched envs.")
        success, logged = self._success(info), self._logged(info)
        if self._mode is AutoresetMode.SAME_STEP and ended.any():
            final_info = info.get("final_info", info)
            success = np.where(ended, self._success(final_info), success)
            final, absent = self._logged(final_info), np.full(len(self), np.nan)
            logged = {key: np.where(ended, final.get(key, absent), logged.get(key, absent)) for key in logged | final}
        return success, logged

    def lacks_finals(self) -> RunError:
        return RunError(f"{self.names[0]} resets in the same step, but its info has no final_obs to learn from.")

    def _take_finals(self, info: Mapping[str, Any], ended: np.ndarray) -> None:
        if (finals := final_observations(info)) is None:
            raise self.lacks_finals()
        if is_one_for_each_env(finals):
            for n in np.flatnonzero(ended):
                self._copy_observation(finals[n], self.rows((n, ...)))
            return
        rows = self.spec.spaces.empty_observation(len(self))
        self._copy_observation(finals, rows)
        for name, part in rows.items():
            self.observation[name][ended] = part[ended]

    def require_true_finals(self, before: Observation, finals: Observation, firsts: Observation) -> None:
        """Refuse a simulator that overwrites its final observations with the next episode's first observation.

        The arguments hold the observations before, at and after the end of the episodes that a step has ended.
        One episode may end where the next begins by chance, so the simulator is refused only if every episode does.
        """
        is_start = all(np.array_equal(part, firsts[name]) for name, part in finals.items())
        has_moved = not all(np.array_equal(part, before[name]) for name, part in finals.items())
        self._overwritten += has_moved if is_start else -np.inf
        if self._overwritten >= 5:
            raise RunError(
                f"{self.names[0]} gives the next episode's first observation as every final one. Make the env return "
                "a new array at each step, or use another autoreset mode."
            )

    def _logged(self, info: Any) -> dict[str, np.ndarray]:
        if not self.info_reader:
            return {}
        if isinstance(info, Mapping):
            return self.info_reader.of_batch(info, len(self))
        return self.info_reader.of_each(list(map(by_name, info)))

    def _success(self, info: Any) -> np.ndarray:
        if not isinstance(info, Mapping):
            return as_success(np.array([success_in(by_name(one)) for one in info], float))
        is_given = as_numpy(info.get(f"_{success_key(info)}", True))
        return as_success(np.where(is_given, success_in(info, len(self)), np.full(len(self), np.nan)))

    def _copy_observation(self, observation: Any, destination: Observation) -> None:
        parts = {name: part for name, part in named_parts(observation).items() if name in destination}
        self._device = next((part.device for part in parts.values() if torch.is_tensor(part)), self._device)
        try:
            copy_observation(parts, destination)
        except ValueError as error:
            raise self.fault(0, str(error)) from None


def _refuse_settings(config: EnvConfig) -> None:
    """Refuse the settings that act on one env at a time, since they cannot be applied to a batched simulator."""
    settings = {
        "action_repeat": config.action_repeat > 1,
        "pixels": config.pixels,
        "resets_fully": config.resets_fully != "auto",
        "ignore_terminations": config.ignore_terminations and config.batched != "maniskill",
        "max_episode_steps": config.max_episode_steps and not config.batched,
    }
    for key, is_set in settings.items():
        require(not is_set, f"env.{key} does not apply to this batched simulator. Use its own settings, in env.kwargs.")
