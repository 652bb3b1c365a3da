"""N envs behind one checked interface: what they return is copied out as named arrays, and is finite."""

import reprlib
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from embodied_sac.envs.describing import Facts
from embodied_sac.envs.goals import judge_goals
from embodied_sac.errors import RunError
from embodied_sac.spaces import Observation, copy_observation

RESET = ("observation", "info")
STEP = ("observation", "reward", "terminated", "truncated", "info")
LARGEST = 3e38
TAKEOVER = "intervene_action"


class Outcome(NamedTuple):
    """A row for each env that was stepped. The fields are those of a `Trajectory`."""

    action: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    success: np.ndarray
    intervened: np.ndarray


class Fleet(ABC):
    """An env is reset only when asked, so no step is ever a reset."""

    def __init__(self, facts: Facts, names: Sequence[str]) -> None:
        self.facts, self.names = facts, names
        self.observation = facts.spaces.empty_observation(len(names))
        """The latest of each env, `[N, ...]`. It is rewritten in place."""
        self.steps = np.zeros(len(names), np.int32)
        """Taken in each env's episode."""

    def __len__(self) -> int:
        return len(self.names)

    def reset(self, seeds: Mapping[int, int]) -> list[int]:
        """Returns the envs that have begun an episode. One that `facts.lags` must be asked again after a step."""
        begun = self._reset(seeds)
        self.steps[begun] = 0
        self._require_sound_observations(begun)
        return begun

    def step(self, actions: np.ndarray, which: np.ndarray) -> Outcome:
        """`actions` has a row for each of the envs `which`."""
        if not np.isfinite(actions).all():
            raise RunError(f"The learner diverged: it chose the actions {actions}, which were not sent to the env.")
        self.steps[which] += 1
        outcome = self._step(actions, which)
        self._require_sound_observations(which)
        if not (is_finite := np.abs(outcome.reward) < LARGEST).all():
            row = is_finite.argmin()
            raise self._fault(which[row], f"the reward {outcome.reward[row]}", ", and one finite number is needed")
        return outcome

    def rows(self, which: Any) -> Observation:
        return {name: part[which] for name, part in self.observation.items()}

    @abstractmethod
    def judge_goals(self, achieved: np.ndarray, desired: np.ndarray) -> tuple[np.ndarray, np.ndarray]: ...

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _reset(self, seeds: Mapping[int, int]) -> list[int]: ...

    @abstractmethod
    def _step(self, actions: np.ndarray, which: np.ndarray) -> Outcome: ...

    def _require_sound_observations(self, which: Any) -> None:
        if flaw := self.facts.spaces.flaw(self.rows(which)):
            raise self._fault(which[flaw[0]], flaw[1])

    def _fault(self, n: int, what: str, why: str = "") -> RunError:
        when = f"at step {self.steps[n]} of its episode" if self.steps[n] else "at its reset"
        return RunError(f"{self.names[n]} returned {what} {when}{why}.")


class LocalFleet(Fleet):
    """Gymnasium envs in this process, stepped in turn."""

    def __init__(self, facts: Facts, names: Sequence[str], envs: Sequence[gym.Env]) -> None:
        super().__init__(facts, names)
        self.envs = envs
        self._rows = [self.rows((n, ...)) for n in range(len(envs))]
        self._action_dtype = envs[0].action_space.dtype

    def judge_goals(self, achieved: np.ndarray, desired: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return judge_goals(self.envs[0], achieved, desired)

    def close(self) -> None:
        with ExitStack() as stack:
            for env in self.envs:
                stack.callback(env.close)

    def _reset(self, seeds: Mapping[int, int]) -> list[int]:
        for n, seed in seeds.items():
            self.steps[n] = 0
            self._take(n, self.envs[n].reset(seed=seed), RESET)
        return list(seeds)

    def _step(self, actions: np.ndarray, which: np.ndarray) -> Outcome:
        sent, rows = actions.astype(self._action_dtype), []
        executed, intervened = actions.astype(np.float32), np.zeros(len(which), bool)
        for row, n in enumerate(which.tolist()):
            action = sent[row].item() if self.facts.spaces.discrete else sent[row, ...]
            _, reward, terminated, truncated, info = self._take(n, self.envs[n].step(action), STEP)
            if info and (taken_over := info.get(TAKEOVER)) is not None:
                executed[row], intervened[row] = self._executed(n, taken_over), True
            success = info.get("is_success", info.get("success")) if info else None
            rows.append(
                (
                    self._number(n, reward, "the reward"),
                    self._number(n, terminated, "terminated as"),
                    self._number(n, truncated, "truncated as"),
                    np.nan if success is None else self._number(n, success, "the success"),
                )
            )
        reward, terminated, truncated, success = np.array(rows).T
        return Outcome(executed, reward, terminated != 0, truncated != 0, as_success(success), intervened)

    def _take(self, n: int, result: Any, names: tuple[str, ...]) -> Any:
        is_whole = isinstance(result, (tuple, list)) and len(result) == len(names)
        if not (is_whole and (type(result[-1]) is dict or isinstance(result[-1], Mapping | None))):
            form = ", ".join(names)
            raise RunError(f"{self.names[n]} returned {reprlib.repr(result)}, where Gymnasium has ({form}).")
        try:
            copy_observation(result[0], self._rows[n])
        except ValueError as error:
            raise self._fault(n, str(error)) from None
        return result

    def _executed(self, n: int, value: Any) -> np.ndarray:
        spaces = self.facts.spaces
        with suppress(TypeError, ValueError):
            action = np.asarray(value, np.float32).reshape(1, *spaces.action_shape)
            is_whole = not spaces.discrete or action == action.round()
            if np.isfinite(action).all() and is_whole and not spaces.outside_bounds(action).any():
                return action[0]
        raise self._fault(n, f"the {TAKEOVER} {value}", f", which is not one of its actions ({spaces})")

    def _number(self, n: int, value: Any, field: str) -> float:
        if type(value) in (float, bool, np.float64):
            return value
        with suppress(TypeError, ValueError):
            return float(np.asarray(value).item())
        raise self._fault(n, f"{field} {value}", ", and one finite number is needed")


def as_success(values: np.ndarray) -> np.ndarray:
    """1, 0, or -1 for a NaN."""
    return np.where(np.isnan(values), -1, values != 0).astype(np.int8)
