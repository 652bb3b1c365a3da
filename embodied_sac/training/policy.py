"""A trained policy with its critics, and loading one from a run's folder."""

import warnings
from collections.abc import Mapping
from copy import deepcopy
from typing import Any, Literal

import numpy as np
import torch

from embodied_sac.agents.actor import FrameStack, PolicyMemory
from embodied_sac.agents.learner import Learner
from embodied_sac.agents.train_state import TrainState
from embodied_sac.errors import InputError, require
from embodied_sac.networks.execution import Backend
from embodied_sac.randomness import Stream, generator
from embodied_sac.runs.folder import RunFolder
from embodied_sac.runs.trust import read_trusted
from embodied_sac.spaces import Observation, Spaces, as_numpy, copy_observation, parts_for
from embodied_sac.training.checkpoints import Checkpoint, Checkpoints, read_checkpoint

EVERY_ENV = slice(None)


class Policy:
    """A policy takes an observation as the env gives it, or a batch of them, and answers in the env's units."""

    def __init__(self, learner: Learner, state: TrainState, env_steps: int) -> None:
        self.actor, self.spaces = learner.actor(state), learner.spaces
        self._learner, self._state = learner, state
        self._read = self.spaces.only(learner.agent.readers.either)
        self._inputs = self.actor.inputs
        self._rng = generator(learner.config.seed, Stream.LOADED_POLICY, env_steps)
        self._memory: PolicyMemory | None = None
        self._size = 0

    def __call__(self, observation: Any, deterministic: bool = True) -> np.ndarray:
        """Return the action. Unless it is `deterministic`, it is drawn as it would be in training."""
        spaces = self._remembered(observation)
        rows, size, is_batch = self._rows(observation, spaces)
        if self._memory is None or self._memory.is_blank:
            self._memory, self._size = PolicyMemory(self.actor.agent, size, spaces), size
            self._memory.frames.begin(EVERY_ENV, rows)
        else:
            require(
                size == self._size, f"The policy remembers the episodes of {self._size} envs, not {size}: call reset()."
            )
            self._memory.frames.push(EVERY_ENV, rows)
        noise = None if deterministic else self._rng.standard_normal((size, self.actor.agent.noise_size), np.float32)
        actions = self.actor(self._memory, noise)
        return actions if is_batch else actions[0, ...]

    def reset(self, seed: int | None = None) -> None:
        """Forget the episode: its stacked frames, and the agent's carry. A `seed` also restarts the sampled actions."""
        self._memory = None
        if seed is not None:
            self._rng = generator(seed, Stream.LOADED_POLICY)

    def q_values(self, observation: Any, action: Any) -> np.ndarray:
        """Return Q(s, a) of each critic in the env's rewards: `[E]`, or `[B, E]` for a batch."""
        rows, size, is_batch = self._rows(observation, self._read)
        shape, actions = (size,) * is_batch + self.spaces.action_shape, as_numpy(action)
        require(actions.shape == shape, f"The action has the shape {list(actions.shape)}, and {list(shape)} is needed.")
        actions = actions.astype(np.float32).reshape(size, *self.spaces.action_shape)
        is_valid = np.isfinite(actions).all() and not (self.spaces.discrete and (actions % 1).any())
        require(
            is_valid and not self.spaces.outside_bounds(actions).any(),
            f"The policy was given the action {action}, which the env does not have ({self.spaces}).",
        )
        return self._critics(rows, size, is_batch, torch.from_numpy(actions))

    def values(self, observation: Any) -> np.ndarray:
        """Return V(s) of each critic in the env's rewards: `[E]`, or `[B, E]` for a batch."""
        return self._critics(*self._rows(observation, self._read), None)

    def _critics(self, rows: Observation, size: int, is_batch: bool, action: torch.Tensor | None) -> np.ndarray:
        values = self._learner.critic_values(self._state, self._stacked(rows, size), action)
        if values is None:
            asked, other = (
                ("V(s)", "q_values(observation, action)") if action is None else ("Q(s, a)", "values(observation)")
            )
            raise InputError(
                f"{type(self.actor.agent).__name__} has no critic of {asked} in this run. Try policy.{other}."
            )
        return values.T.numpy() if is_batch else values[:, 0].numpy()

    def _stacked(self, rows: Observation, size: int) -> Observation:
        """Stack an observation onto the frames that the policy has acted on, without remembering it."""
        count = self.actor.agent.setup.frames
        if count == 1 or self._memory is None or size != self._size:
            (frames := FrameStack(self._read, size, count)).begin(EVERY_ENV, rows)
            return frames.stacks
        frames = deepcopy(self._memory.frames)
        lacking = ", ".join(name for name in rows if name not in frames.stacks)
        require(
            not lacking, f"The critics need earlier frames of {lacking}, which the policy was not given as it acted."
        )
        if not all(np.array_equal(frames.stacks[name][:, -1], part) for name, part in rows.items()):
            frames.push(EVERY_ENV, rows)
        return frames.stacks

    def _remembered(self, observation: Any) -> Spaces:
        """Return the parts to keep frames of: the actor's, and also the critics' if an episode begins with those."""
        if self.actor.agent.setup.frames == 1:
            return self._inputs
        given = self._memory.frames.stacks if self._memory else parts_for(observation, self._read.observation)
        return self._read if self._read.observation.keys() <= given.keys() else self._inputs

    def _rows(self, observation: Any, spaces: Spaces) -> tuple[Observation, int, bool]:
        """Return the parts in `spaces` as a batch, the size of that batch, and whether they were given as one."""
        name, part = next(iter(spaces.observation.items()))
        if len(spaces.observation) == 1 and not isinstance(observation, Mapping | tuple):
            observation = {name: observation}
        shape = np.shape(parts_for(observation, spaces.observation).get(name, ()))
        is_batch = len(shape) == len(part.shape) + 1
        rows = spaces.empty_observation(size := shape[0] if is_batch else 1)
        try:
            copy_observation(observation, rows if is_batch else {name: row[0, ...] for name, row in rows.items()})
            if flaw := spaces.flaw(rows):
                raise ValueError(flaw[1])
        except ValueError as error:
            raise InputError(f"The policy was given {error} and cannot act on it.") from None
        return rows, size, is_batch


def chosen_checkpoint(folder: RunFolder, which: Literal["final", "best"]) -> Checkpoint:
    checkpoints = Checkpoints(folder.checkpoints)
    if which not in ("final", "best"):
        raise InputError(f"which is {which!r}, but must be one of final, best.")
    if which == "best":
        if not checkpoints.best.exists():
            raise InputError(f"{folder.path} has no best policy: it has not been evaluated.")
        return read_checkpoint(checkpoints.best)
    if checkpoint := checkpoints.newest_sound(warnings.warn):
        return checkpoint
    raise InputError(f"{folder.path} has no sound checkpoint. This rebuilds one: {folder.resume_command}")


def load_policy(folder: RunFolder, which: Literal["final", "best"], trust: bool) -> Policy:
    config, record = read_trusted(folder, "load", trust), folder.read()[1]
    learner = Learner(config, Spaces.from_plain(record.spaces), Backend("cpu", "fp32", compile=False, threads=1))
    checkpoint = chosen_checkpoint(folder, which)
    return Policy(learner, learner.restored(checkpoint.learner), checkpoint.env_steps)
