"""Making trajectories of a simulator that works in torch, with the policy on the simulator's device."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from embodied_sac.agents.actor import Actor, Snapshot, batched_carry
from embodied_sac.agents.agent import Agent
from embodied_sac.collection.storage import RolloutStorage
from embodied_sac.config.schema import MANY_ENVS
from embodied_sac.envs.batched import BatchedVectorEnv
from embodied_sac.envs.on_device import DeviceEnvs, DeviceStep, stacked
from embodied_sac.networks.products import fastest_products
from embodied_sac.networks.weights import Tensors
from embodied_sac.system.devices import copied_to, to_device, where_rows
from embodied_sac.trajectory import Trajectory


class DeviceCollector:
    """The host waits for the device only at the end of a round. The arguments mean what they do for a `Collector`."""

    def __init__(
        self,
        batch: BatchedVectorEnv,
        agent: Agent[Any, Any],
        seed_of: Callable[[int, int], int],
        first_episode: int,
        stride: int,
        on_policy: bool,
    ) -> None:
        self.envs, self._size, self._spaces = DeviceEnvs(batch), len(batch), batch.spec.spaces
        self._device, self._frames = self.envs.device, agent.setup.frames
        self._agent = agent if self._device.type == "cpu" else copied_to(agent, self._device)
        self._seed_of, self._stride = seed_of, stride
        self._stores_stacks = on_policy and self._frames > 1
        self._initial_carry = batched_carry(to_device(agent.initial_carry(), self._device), self._size)
        self._first_numbers = first_episode + np.arange(self._size)
        self._counts, self._lengths = np.full(self._size, -1), np.zeros(self._size, int)
        """Each env has taken `_lengths` steps of the episode that is its own number `_counts`."""
        self._is_open = False

    def abandon_episodes(self, latest: Sequence[int] | None = None) -> None:
        """Make each env's next step start the episode that follows its `latest` one."""
        if latest is not None:
            self._counts = (np.array(latest) - self._first_numbers) // self._stride
        elif self._is_open:
            self._counts = self._counts - (self._lengths == 0)
        self._is_open = False

    def collect(
        self, snapshot: Snapshot, seed: int, random_steps: int, steps: int, should_stop: Callable[[], bool]
    ) -> tuple[Trajectory, BaseException | None]:
        """Take up to `steps` steps of every env, the first `random_steps` with uniform actions.

        `seed` decides the noise. An error ends the round early, and is returned beside the steps before it.
        """
        parameters, scaling = to_device((snapshot.parameters, snapshot.scaling), self._device)
        actor = Actor(self._agent, Snapshot(parameters, scaling, snapshot.updates))
        generator = torch.Generator(self._device if self._device.type == "cuda" else "cpu").manual_seed(seed)
        taken: list[tuple[DeviceStep, Tensors, Tensors]] = []
        error: BaseException | None = None
        try:
            if not (self._is_open or should_stop()):
                self._begin()
            while len(taken) < steps and not should_stop():
                taken.append(self._step(self._action(actor, generator, len(taken) < random_steps)))
        except (Exception, KeyboardInterrupt) as caught:
            error = caught
        if not taken:
            return RolloutStorage(self._spaces, self._size).take(0), error
        trajectory, fault = self._trajectory(taken, snapshot.updates)
        return trajectory, fault or error

    def _begin(self) -> None:
        self._counts, self._lengths = self._counts + 1, np.zeros(self._size, int)
        self.envs.reset(self._seed_of(0, int(self._counts[0])))
        self._stacks, self._carry, self._is_open = self._first_frames(), self._initial_carry, True

    @torch.no_grad()
    def _action(self, actor: Actor, generator: torch.Generator, is_random: bool) -> Tensor:
        agent = self._agent
        if is_random:
            uniform = torch.rand((self._size, agent.action_size), generator=generator, device=self._device)
            return agent.action_units.to_env(2 * uniform - 1)
        noise = torch.randn((self._size, agent.noise_size), generator=generator, device=self._device)
        with fastest_products() if self._size >= MANY_ENVS else nullcontext():
            action, self._carry = actor.forward(self._stacks, self._carry, noise)
        return action

    def _step(self, action: Tensor) -> tuple[DeviceStep, Tensors, Tensors]:
        """Step the envs, and return the step with the policy's frames before and after it."""
        step, before = self.envs.step(action), self._stacks
        ended, after, self._stacks = step.terminated | step.truncated, {}, self._first_frames()
        if self._frames > 1:
            newest = self._as_read(step.next_observation)
            after = {name: torch.cat([stack[:, 1:], newest[name][:, None]], 1) for name, stack in before.items()}
            self._stacks = {name: where_rows(ended, self._stacks[name], stack) for name, stack in after.items()}
        self._carry = {name: where_rows(ended, self._initial_carry[name], rows) for name, rows in self._carry.items()}
        return (step, before, after) if self._stores_stacks else (step, {}, {})

    def _first_frames(self) -> Tensors:
        """Return the frames that each env would have if its current observation began an episode."""
        parts = self._as_read(self.envs.observation)
        if self._frames == 1:
            return parts
        return {name: part[:, None].expand(-1, self._frames, *part.shape[1:]) for name, part in parts.items()}

    def _as_read(self, observation: Tensors) -> Tensors:
        return {
            name: observation[name].to(getattr(torch, part.dtype)) for name, part in self._spaces.observation.items()
        }

    def _trajectory(
        self, taken: Sequence[tuple[DeviceStep, Tensors, Tensors]], policy_version: int
    ) -> tuple[Trajectory, BaseException | None]:
        steps, before, after = zip(*taken, strict=True)
        trajectory, fault = self.envs.to_host(steps, self._counts, self._lengths)
        if length := len(trajectory.reward):
            ended = trajectory.done[-1]
            self._counts, self._lengths = trajectory.episode[-1] + ended, (trajectory.step[-1] + 1) * ~ended
        if self._stores_stacks and length:
            trajectory = replace(
                trajectory, observation=stacked(before[:length]), next_observation=stacked(after[:length])
            )
        return replace(
            trajectory,
            episode=self._first_numbers + self._stride * trajectory.episode,
            policy_version=np.full(trajectory.reward.shape, policy_version),
        ), fault
