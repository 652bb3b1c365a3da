"""The vector env interface, which steps N envs, copies their results into named arrays and checks they are finite."""

import reprlib
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import cached_property
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from embodied_sac.envs.calls import EnvCall
from embodied_sac.envs.goals import GoalRewards
from embodied_sac.envs.info import TAKEOVER, by_name, is_taken_over, persons_action, success_in
from embodied_sac.envs.layers import class_name, package, wrappers
from embodied_sac.envs.logged_info import InfoReader
from embodied_sac.envs.spec import EnvSpec
from embodied_sac.errors import InputError, RunError
from embodied_sac.resolution import LARGE, ResolutionCheck
from embodied_sac.spaces import Observation, as_numpy, copy_observation, parts_for

RESET = ("observation", "info")
STEP = ("observation", "reward", "terminated", "truncated", "info")
LARGEST = 3e38
NOT_A_NUMBER = ", and one finite number is needed"


class StepResult(NamedTuple):
    """A step's result has one row for each env that was stepped. Its fields match the fields of a `Trajectory`."""

    action: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    success: np.ndarray
    intervened: np.ndarray
    info: dict[str, np.ndarray]


class VectorEnv(ABC):
    """A vector env steps several envs together. It resets an env only when asked, so no step is ever a reset."""

    def __init__(self, spec: EnvSpec, names: Sequence[str]) -> None:
        self.spec, self.names = spec, names
        self.observation = spec.spaces.empty_observation(len(names))
        """These arrays `[N, ...]` hold the latest observation of each env, and are overwritten in place."""
        self.steps = np.zeros(len(names), np.int32)
        """This array counts the steps that each env has taken in its current episode."""
        self.resources = ExitStack()
        """`close` releases these resources: first the envs, and then a robot's lock."""
        self.info_reader: InfoReader | None = None
        """This reader extracts the keys of `env.log_info` from each step's `info`. It is None if no keys are logged."""
        self._resolution, self._previous = ResolutionCheck(), dict[tuple[int, str], np.ndarray]()

    def __len__(self) -> int:
        return len(self.names)

    def reset(self, seeds: Mapping[int, int]) -> list[int]:
        """Reset the envs in `seeds`, which maps an env's index to its seed, and return the envs that began an episode.

        If `spec.has_reset_step` is true, the remaining envs of `seeds` begin their episodes one step later.
        """
        begun = self._reset(seeds)
        self.steps[begun] = 0
        self._require_sound_observations(begun)
        return begun

    def step(self, actions: np.ndarray, which: np.ndarray) -> StepResult:
        """Step the envs whose indices are in `which`. `actions` has one row for each of these envs."""
        if not np.isfinite(actions).all():
            raise RunError(f"The learner diverged: it chose the actions {actions}, which were not sent to the env.")
        self.steps[which] += 1
        outcome = self._step(actions, which)
        self._require_sound_observations(which)
        if not (is_finite := np.abs(outcome.reward) < LARGEST).all():
            row = is_finite.argmin()
            raise self.fault(which[row], f"the reward {outcome.reward[row]}", NOT_A_NUMBER)
        if self.info_reader and (outcome.terminated | outcome.truncated).any():
            self.info_reader.warn_of_unmatched_patterns()
        return outcome

    def rows(self, which: Any) -> Observation:
        return {name: part[which] for name, part in self.observation.items()}

    def close(self) -> None:
        self.resources.close()

    def fault(self, n: int, what: str, why: str = "", step: int | None = None) -> RunError:
        """Return the error for something that env `n` has returned, by default at its latest step."""
        step = int(self.steps[n]) if step is None else step
        when = f"at step {step} of its episode" if step else "at its reset"
        return RunError(f"{self.names[n]} returned {what} {when}{why}.")

    @abstractmethod
    def compute_reward(self, achieved: np.ndarray, desired: np.ndarray) -> tuple[np.ndarray, np.ndarray]: ...

    @abstractmethod
    def call(self, call: EnvCall) -> None:
        """Call a method of every env."""

    @abstractmethod
    def check_call(self, call: EnvCall) -> str | None:
        """Return the reason why the envs could not take a call, or None. Another thread may be stepping the envs."""

    @abstractmethod
    def _reset(self, seeds: Mapping[int, int]) -> list[int]: ...

    @abstractmethod
    def _step(self, actions: np.ndarray, which: np.ndarray) -> StepResult: ...

    def _require_sound_observations(self, which: Any) -> None:
        if flaw := self.spec.spaces.flaw(self.rows(which)):
            raise self.fault(which[flaw[0]], flaw[1])

    def _large_parts(self) -> list[str]:
        """Name the parts whose latest values are large enough that float32 may lose their changes."""
        parts = self.observation.items()
        return [name for name, part in parts if part.dtype != np.uint8 and np.abs(part).max() >= LARGE]

    def _require_resolution(self, n: int, name: str, given: Any) -> None:
        """Refuse an observation part whose changes are lost in float32.

        `given` holds the part, `[envs, ...]`, as the envs from index `n` on returned it, before conversion to float32.
        """
        before, self._previous[n, name] = self._previous.get((n, name)), as_numpy(given).copy()
        if before is not None and (flaw := self._resolution.flaw(name, before, self._previous[n, name])):
            raise InputError(f"{self.names[n]} returns {flaw}.")


class LocalVectorEnv(VectorEnv):
    """This vector env holds Gymnasium envs in the current process, and steps them one after another."""

    def __init__(self, spec: EnvSpec, names: Sequence[str], envs: Sequence[gym.Env]) -> None:
        super().__init__(spec, names)
        self.envs = envs
        self._rows = [self.rows((n, ...)) for n in range(len(envs))]
        self._action_space = envs[0].action_space

    def compute_reward(self, achieved: np.ndarray, desired: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._goal_rewards(achieved, desired)

    def call(self, call: EnvCall) -> None:
        for env in self.envs:
            call.make(env)

    def check_call(self, call: EnvCall) -> str | None:
        return call.problem(self.envs[0])

    @cached_property
    def _goal_rewards(self) -> GoalRewards:
        return GoalRewards(self.envs[0])

    def _reset(self, seeds: Mapping[int, int]) -> list[int]:
        for n, seed in seeds.items():
            self.steps[n] = 0
            self._store_observation(n, self.envs[n].reset(seed=seed), RESET)
        return list(seeds)

    def _step(self, actions: np.ndarray, which: np.ndarray) -> StepResult:
        sent, rows, observations, infos = inside(self._action_space, actions), [], [], []
        executed, intervened = actions.astype(np.float32), np.zeros(len(which), bool)
        for row, n in enumerate(which.tolist()):
            action = sent[row].item() if self.spec.spaces.discrete else sent[row, ...]
            observation, reward, terminated, truncated, info = self._store_observation(
                n, self.envs[n].step(action), STEP
            )
            if (info := by_name(info)) and is_taken_over(info):
                executed[row], intervened[row] = self._executed(n, persons_action(info)), True
            observations.append(observation)
            infos.append(info)
            rows.append(
                (
                    self._number(n, reward, "the reward"),
                    self._number(n, terminated, "terminated as"),
                    self._number(n, truncated, "truncated as"),
                    success_in(info) if info else np.nan,
                )
            )
        for name in self._large_parts():
            for n, observation in zip(which.tolist(), observations, strict=True):
                self._require_resolution(n, name, as_numpy(parts_for(observation, self.observation)[name])[None])
        reward, terminated, truncated, success = np.array(rows, float).T
        logged = self.info_reader.of_each(infos) if self.info_reader else {}
        return StepResult(executed, reward, terminated != 0, truncated != 0, as_success(success), intervened, logged)

    def _store_observation(self, n: int, result: Any, names: tuple[str, ...]) -> Any:
        is_whole = isinstance(result, (tuple, list)) and len(result) == len(names)
        if not (is_whole and (type(result[-1]) is dict or isinstance(result[-1], Mapping | None))):
            form = ", ".join(names)
            raise RunError(f"{self.names[n]} returned {reprlib.repr(result)}, where Gymnasium has ({form}).")
        try:
            copy_observation(result[0], self._rows[n])
        except ValueError as error:
            raise self.fault(n, str(error)) from None
        return result

    def _executed(self, n: int, value: Any) -> np.ndarray:
        spaces = self.spec.spaces
        if value is None:
            raise self.fault(n, "a takeover", f", but not the person's action, as {TAKEOVER} or teleop_action")
        if rescaling := _outer_action_wrapper(self.envs[n]):
            why = f", in the units that it has inside {rescaling}. Put that wrapper inside the one that takes over"
            raise self.fault(n, "a person's action", why)
        with suppress(TypeError, ValueError):
            action = as_numpy(value).astype(np.float32).reshape(1, *spaces.action_shape)
            is_whole = not spaces.discrete or action == action.round()
            if np.isfinite(action).all() and is_whole and not spaces.outside_bounds(action).any():
                return action[0]
        raise self.fault(n, f"the {TAKEOVER} {value}", f", which is not one of its actions ({spaces})")

    def _number(self, n: int, value: Any, field: str) -> float:
        if type(value) in (float, bool, np.float64):
            return value
        with suppress(TypeError, ValueError):
            return float(as_numpy(value).item())
        raise self.fault(n, f"{field} {value}", NOT_A_NUMBER)


def as_success(values: np.ndarray) -> np.ndarray:
    """Encode success values as int8: 1 for success, 0 for failure, and -1 for NaN, which means unknown."""
    return np.where(np.isnan(values), -1, values != 0).astype(np.int8)


def inside(space: Any, actions: np.ndarray) -> np.ndarray:
    """Return a copy of `actions` in the space's dtype, ensuring that rounding takes no action out of bounds."""
    actions = actions.astype(space.dtype)
    return actions if space.dtype == np.float32 or space.dtype.kind != "f" else actions.clip(space.low, space.high)


def _outer_action_wrapper(env: gym.Env) -> str | None:
    """Name a wrapper that changes actions and lies outside every layer that could report a takeover, if any does."""
    for layer in wrappers(env):
        is_stock = type(layer).step.__module__.startswith("gymnasium.")
        if not is_stock and package(layer) != "embodied_sac":
            break
        if isinstance(layer, gym.ActionWrapper) and not isinstance(layer, gym.wrappers.ClipAction):
            return class_name(layer)
    return None
