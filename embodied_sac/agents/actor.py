"""Acting: an agent's policy at one moment, and what it remembers within each env's episode."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from embodied_sac.agents.agent import Agent
from embodied_sac.networks.weights import Tensors
from embodied_sac.spaces import Observation, Spaces


@dataclass(frozen=True)
class Snapshot:
    """All that a worker needs in order to act as the agent did after `updates` updates. It is on the CPU."""

    parameters: Any
    scaling: Tensors
    updates: int


class FrameStack:
    """Each env's latest observations, oldest first. Until an episode has that many, its first one is repeated."""

    def __init__(self, spaces: Spaces, envs: int, frames: int) -> None:
        self.count, self.spaces = frames, spaces.stacked(frames)
        self.stacks = self.spaces.empty_observation(envs)
        """With one frame, these have no axis for the frames. They are rewritten in place."""

    def begin(self, which: Any, observation: Observation) -> None:
        """Start the episodes of the envs `which`. `observation` has a row for every env."""
        for name, stack in self.stacks.items():
            stack[which] = observation[name][which, None] if self.count > 1 else observation[name][which]

    def push(self, which: Any, observation: Observation) -> None:
        for name, stack in self.stacks.items():
            if self.count > 1:
                stack[which, :-1] = stack[which, 1:]
            stack[(which, -1) if self.count > 1 else which] = observation[name][which]


class PolicyMemory:
    """The frames and the agent's carry, with a row for each env."""

    def __init__(self, agent: Agent[Any, Any], envs: int, spaces: Spaces | None = None) -> None:
        """The frames are those of the parts in `spaces`, or by default of all parts."""
        self.frames = FrameStack(spaces or agent.setup.spaces, envs, agent.setup.frames)
        self._initial = agent.initial_carry()
        self.carry = batched_carry(self._initial, envs)

    def begin(self, which: Any, observation: Observation) -> None:
        """Forget the last episode of the envs `which`. `observation` has a row for every env."""
        self.frames.begin(which, observation)
        self.carry = {name: rows.clone(memory_format=torch.contiguous_format) for name, rows in self.carry.items()}
        for name, rows in self.carry.items():
            rows[which] = self._initial[name]

    @property
    def is_blank(self) -> bool:
        """Whether the next action depends on the latest observation alone."""
        is_initial = all((rows == self._initial[name]).all() for name, rows in self.carry.items())
        return is_initial and self.frames.count == 1


def batched_carry(carry: Tensors, envs: Any) -> Tensors:
    return {name: value.expand(envs, *value.shape) for name, value in carry.items()}


@dataclass(frozen=True)
class Actor:
    """Maps raw observations `[N, ...]` to actions in the env's units, on the CPU and in fp32."""

    agent: Agent[Any, Any]
    snapshot: Snapshot

    def __call__(self, memory: PolicyMemory, noise: np.ndarray | None = None) -> np.ndarray:
        """Act on the memory's frames, and advance its carry. With noise, the policy explores."""
        with torch.inference_mode():
            parts = {name: torch.from_numpy(part) for name, part in memory.frames.stacks.items()}
            action, carry = self.forward(parts, memory.carry, None if noise is None else torch.from_numpy(noise))
            # The frames are rewritten in place, and the carry may be a view of them.
            memory.carry = {name: rows.clone() for name, rows in carry.items()}
            return action.numpy()

    @property
    def spaces(self) -> Spaces:
        return self.agent.setup.spaces

    @property
    def inputs(self) -> Spaces:
        """These spaces have only the parts that the actor reads."""
        return self.spaces.only(self.agent.readers.actor)

    def forward(
        self, observation: Mapping[str, Tensor], carry: Tensors, noise: Tensor | None = None
    ) -> tuple[Tensor, Tensors]:
        """Only the actor's parts are passed on, so no agent can act on what is meant for its critics."""
        encoder, parts = self.agent.encoder, {name: observation[name] for name in self.agent.readers.actor}
        prepared = encoder.prepared(encoder.with_blanks(parts), self.snapshot.scaling)
        action, carry = self.agent.act(self.snapshot.parameters, carry, prepared, noise)
        return self.agent.action_units.to_env(action), carry
