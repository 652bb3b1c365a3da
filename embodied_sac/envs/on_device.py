"""Stepping a batched simulator on its own device, without ever waiting for a result.

A step only queues work. What the steps gave is brought to the host afterwards, all at once, and is checked there.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from embodied_sac.config.schema import MANY_ENVS
from embodied_sac.envs.batched import BatchedVectorEnv
from embodied_sac.envs.info import FINAL_KEYS, by_name, final_observations, is_one_for_each_env
from embodied_sac.envs.labs import LabEnv
from embodied_sac.envs.layers import layers
from embodied_sac.envs.vector_env import LARGEST, NOT_A_NUMBER
from embodied_sac.errors import InputError, RunError
from embodied_sac.resolution import ResolutionCheck
from embodied_sac.spaces import Observation, as_numpy, named_parts
from embodied_sac.system.devices import where_rows
from embodied_sac.trajectory import Trajectory

Parts = dict[str, Tensor]


class DeviceStep(NamedTuple):
    """One step of every env, in tensors `[N, ...]` that the simulator will not write to again."""

    observation: Parts
    action: Tensor
    reward: Tensor
    next_observation: Parts
    """Where an episode has ended, this is its final observation."""
    terminated: Tensor
    truncated: Tensor
    has_finals: bool
    info: dict[str, Any]


class DeviceEnvs:
    """The envs of a batch whose `spec.device` is set. Observations keep the simulator's dtype while they are there."""

    def __init__(self, batch: BatchedVectorEnv) -> None:
        assert batch.spec.device is not None
        self.device, self._batch, self._spaces = torch.device(batch.spec.device), batch, batch.spec.spaces
        self._action_dtype = getattr(torch, np.dtype(batch.env.single_action_space.dtype).name)
        self._lab = next((layer for layer in layers(batch.env) if isinstance(layer, LabEnv)), None)
        self._resolution = ResolutionCheck()
        self.observation: Parts = {}
        """Each env acts on this next. After the end of an episode, it is the first observation of the next one."""

    def reset(self, seed: int) -> None:
        self.observation = self._copied(self._batch.env.reset(seed=seed % 2**30)[0])
        if self._lab and len(self._batch) >= MANY_ENVS:
            self._lab.stagger()

    def set_progress(self, steps: int) -> None:
        """Tell a simulator that has curricula how many steps of training each env has taken."""
        if self._lab:
            self._lab.set_progress(steps)

    def step(self, action: Tensor) -> DeviceStep:
        observation, *results, info = self._batch.env.step(action.to(self._action_dtype, copy=True))
        reward, terminated, truncated = (self._own(result).reshape(len(self._batch)) for result in results)
        terminated, truncated, info = terminated.bool(), truncated.bool(), by_name(info)
        before, self.observation = self.observation, self._copied(observation)
        after, finals = self.observation, final_observations(info)
        if finals is not None:
            ended, finals = terminated | truncated, self._as_batch(finals)
            after = {name: where_rows(ended, finals[name], part) for name, part in after.items()}
        return DeviceStep(before, action, reward, after, terminated, truncated, finals is not None, _kept(info))

    def to_host(
        self, steps: Sequence[DeviceStep], episodes: np.ndarray, lengths: np.ndarray
    ) -> tuple[Trajectory, RunError | None]:
        """Return the latest steps as a trajectory. If one is faulty, return those before it, and the error.

        At the first step, the envs were in the `episodes` with these numbers, and had taken `lengths` steps of them.
        The numbers of the episodes that follow go up by one.
        """
        given, given_next = stacked([step.observation for step in steps]), stacked([s.next_observation for s in steps])
        fields = ("action", "reward", "terminated", "truncated")
        action, reward, terminated, truncated = stacked([{f: getattr(s, f) for f in fields} for s in steps]).values()
        ended, time = terminated | truncated, np.arange(len(steps))[:, None]
        successes, logged = zip(*map(self._batch.read_info, (step.info for step in steps), ended), strict=True)
        if self._batch.info_reader and ended.any():
            self._batch.info_reader.warn_of_unmatched_patterns()
        begins = np.concatenate([np.zeros_like(ended[:1]), ended[:-1]])
        absent = np.full(len(self._batch), np.nan)
        trajectory = Trajectory(
            observation=self._as_stored(given),
            action=action.astype(np.float32, copy=False),
            reward=reward.astype(float),
            next_observation=self._as_stored(given_next),
            terminated=terminated,
            truncated=truncated,
            episode=episodes + begins.cumsum(0),
            step=(time - np.maximum.accumulate(np.where(begins, time, -lengths))).astype(np.int32),
            policy_version=np.zeros(ended.shape, np.int64),
            success=np.stack(successes),
            intervened=np.zeros_like(ended),
            info={key: np.stack([row.get(key, absent) for row in logged]) for key in sorted(set().union(*logged))},
        )
        for name, part in given.items():
            pair = (values.reshape(ended.size, -1) for values in (part, given_next[name]))
            if flaw := self._resolution.flaw(name, *pair):
                raise InputError(f"{self._batch.names[0]} returns {flaw}.")
        error = None
        while len(trajectory.reward) and (fault := self._fault(trajectory, steps)):
            trajectory, error = trajectory.rows(fault[0]), fault[1]
        if not error:
            self._require_true_finals(trajectory)
        return trajectory, error

    def _fault(self, trajectory: Trajectory, steps: Sequence[DeviceStep]) -> tuple[int, RunError] | None:
        """Find a step that cannot be learned from. Its inputs are looked at before its results, which they spoil."""
        batch, shape = self._batch, trajectory.reward.shape

        def in_observation(observation: Observation, later: int) -> tuple[int, RunError] | None:
            rows = {name: part.reshape(-1, *part.shape[2:]) for name, part in observation.items()}
            if not (flaw := self._spaces.flaw(rows)):
                return None
            t, n = divmod(flaw[0], len(batch))
            return t, batch.fault(n, flaw[1], step=trajectory.step[t, n] + later)

        if fault := in_observation(trajectory.observation, 0):
            return fault
        if not np.isfinite(trajectory.action).all():
            t, n, *_ = np.argwhere(~np.isfinite(trajectory.action))[0]
            return int(t), RunError(f"The learner diverged: it chose the action {trajectory.action[t, n]}.")
        if not (is_finite := np.abs(trajectory.reward) < LARGEST).all():
            t, n = np.unravel_index(is_finite.argmin(), shape)
            what = f"the reward {trajectory.reward[t, n]}"
            return int(t), batch.fault(int(n), what, NOT_A_NUMBER, trajectory.step[t, n] + 1)
        lacking = [t for t in np.flatnonzero(trajectory.done.any(1)).tolist() if not steps[t].has_finals]
        return (lacking[0], batch.lacks_finals()) if lacking else in_observation(trajectory.next_observation, 1)

    def _require_true_finals(self, trajectory: Trajectory) -> None:
        for t in np.flatnonzero(trajectory.done.any(1)):
            ended, is_last = trajectory.done[t], t + 1 == len(trajectory.reward)
            before, finals, firsts = (
                {name: part[row][ended] for name, part in observation.items()}
                for observation, row in (
                    (trajectory.observation, t),
                    (trajectory.next_observation, t),
                    (self._as_stored(stacked([self.observation])), 0) if is_last else (trajectory.observation, t + 1),
                )
            )
            self._batch.require_true_finals(before, finals, firsts)

    def _own(self, values: Any) -> Tensor:
        """Simulators write their next results over the last ones, so what is to be kept must be copied."""
        return torch.as_tensor(values, device=self.device).detach().clone()

    def _copied(self, observation: Any) -> Parts:
        parts = named_parts(observation)
        return {name: self._own(parts[name]) for name in self._spaces.observation}

    def _as_batch(self, finals: Any) -> Parts:
        if not is_one_for_each_env(finals):
            return self._copied(finals)
        rows = {name: part.clone() for name, part in self.observation.items()}
        for n, final in enumerate(finals):
            for name, part in {} if final is None else self._copied(final).items():
                rows[name][n] = part
        return rows

    def _as_stored(self, observation: Observation) -> Observation:
        return {
            name: observation[name].astype(part.dtype, copy=False) for name, part in self._spaces.observation.items()
        }


def stacked(rows: Sequence[Parts]) -> Observation:
    """Bring named tensors `[N, ...]`, one set for each step, to the host as arrays `[T, N, ...]`."""
    return {name: as_numpy(torch.stack([row[name] for row in rows])) for name in rows[0]}


def _kept(info: Mapping[str, Any]) -> dict[str, Any]:
    """Copy an `info` for later reading, without its final observations."""
    rest = {key: value for key, value in info.items() if key not in FINAL_KEYS}
    return tree_map_only(
        (Tensor, np.ndarray), lambda value: value.clone() if torch.is_tensor(value) else value.copy(), rest
    )
