"""A share of a run's envs, and all that is done with them. It is the same code in every placement."""

from collections import deque
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np
import torch

from embodied_sac.agents.actor import Actor, PolicyMemory, Snapshot
from embodied_sac.agents.agent import Agent
from embodied_sac.agents.train_state import observation_moments, rollout_batches
from embodied_sac.collection.collector import Behavior, Collector
from embodied_sac.collection.easing import EaseIn
from embodied_sac.collection.evaluation import Played, episode_cap, play
from embodied_sac.collection.messages import RolloutRequest, RolloutResult, ScheduledCall
from embodied_sac.collection.on_device import DeviceCollector
from embodied_sac.collection.runner import EnvRunner
from embodied_sac.config.agent import Episodes
from embodied_sac.config.schema import Config
from embodied_sac.envs.batched import BatchedVectorEnv
from embodied_sac.envs.calls import EnvCall
from embodied_sac.envs.factory import VectorEnvFactory
from embodied_sac.envs.spec import EnvSpec
from embodied_sac.envs.vector_env import LocalVectorEnv, VectorEnv
from embodied_sac.errors import RunError
from embodied_sac.networks.weights import Tensors
from embodied_sac.randomness import Stream, generator, reset_seed
from embodied_sac.system.devices import one_thread
from embodied_sac.system.processes import keeping_traceback, portable
from embodied_sac.trajectory import Trajectory


class Worker:
    """A worker is opened, then begun, and then collects. The methods from `use` to `compute_reward` are urgent: they
    may be called from another thread, in the middle of a round."""

    def __init__(self, config: Config, factory: VectorEnvFactory, envs: range) -> None:
        self._config, self._factory, self._envs = config, factory, envs
        self._own = slice(envs.start, envs.stop)
        self._vector_env: VectorEnv | None = None
        self._scheduled = deque[ScheduledCall]()
        self._is_interrupted = False
        self.should_stop: Callable[[], bool] = lambda: self._is_interrupted

    @property
    def vector_env(self) -> VectorEnv:
        assert self._vector_env is not None
        return self._vector_env

    def open(self, seed: int) -> EnvSpec:
        if self._config.remote:
            torch.set_num_threads(1)
        envs = self._vector_env = self._factory.open(len(self._envs), seed + self._envs.start, first=self._envs.start)
        if isinstance(envs, LocalVectorEnv) and not envs.spec.simulator and self._config.env.action_repeat > 1:
            envs.envs[0].set_wrapper_attr("should_stop", self.should_stop)
        return envs.spec

    def begin(self, agent: Agent[Any, Any], first_episode: int, ease_in: EaseIn | None) -> None:
        config, first_env = self._config, self._envs.start

        def seed_of(env: int, episode: int) -> int:
            group = (first_env + env) // config.algorithm.group_size
            return reset_seed(config.seed, Stream.EPISODE, group, first_episode + episode)

        self._agent, self._runner = agent, EnvRunner(self.vector_env, agent, ease_in)
        numbering = seed_of, first_episode + first_env, config.env.num_envs, not config.replay
        self._collector, self._on_device = Collector(self._runner, *numbering), None
        if self.vector_env.spec.device and not config.whole_episodes:
            assert isinstance(self.vector_env, BatchedVectorEnv)
            self._on_device = DeviceCollector(self.vector_env, agent, *numbering)

    def collect(self, request: RolloutRequest) -> RolloutResult:
        config, snapshot, error = self._config, request.snapshot or self._newest, None
        if ease_in := self._runner.ease_in:
            ease_in.advance_to(request.env_steps // config.env.action_repeat)
        try:
            self._make_calls(request.number)
            trajectory, error = self._rollout(snapshot, request)
        except BaseException as caught:
            error = caught
            raise
        finally:
            # After a failure, a robot must not go on with the rounds that were requested ahead.
            self._is_interrupted |= error is not None
        error = portable(error) if error and config.remote else error
        result = RolloutResult(trajectory, self._envs.start, self._runner.memory.carry, error=error)
        return result if error or self.should_stop() else self._reduced(result, request)

    def evaluate(self, snapshot: Snapshot) -> Played:
        """Evaluate on the envs that train, whose open episodes are truncated."""

        def watch(_: np.ndarray) -> None:
            if self.should_stop():
                raise RunError("The evaluation was stopped.")

        (self._on_device or self._collector).abandon_episodes()
        return play(Actor(self._agent, snapshot), self.vector_env, self._config, watch, self._runner.ease_in)

    def restore(self, number: int, trajectory: Trajectory, since: Sequence[int]) -> bool:
        """Repeat the stored round with that number, and tell whether the envs did what they did before."""
        self._make_calls(number)
        return self._collector.restore(trajectory.map(lambda column: column[:, self._own]), since[self._own])

    def restore_carry(self, carry: Tensors) -> None:
        self._runner.memory.carry |= {name: rows[self._own] for name, rows in carry.items()}

    def abandon_episodes(self, latest: Sequence[int]) -> None:
        (self._on_device or self._collector).abandon_episodes(latest[self._own])

    def close(self) -> None:
        if vector_env := self._vector_env:
            self._vector_env = None
            vector_env.close()

    def use(self, snapshot: Snapshot) -> None:
        self._newest = snapshot

    def schedule(self, calls: Sequence[ScheduledCall]) -> None:
        self._scheduled.extend(calls)

    def check_call(self, call: EnvCall) -> str | None:
        return self.vector_env.check_call(call)

    def interrupt(self) -> None:
        """Keep every env from taking another step."""
        self._is_interrupted = True

    def compute_reward(self, achieved: np.ndarray, desired: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.vector_env.compute_reward(achieved, desired)

    def _acting_threads(self) -> AbstractContextManager[None]:
        """After each action, torch's other threads would spin on the cores that the envs' subprocesses need.

        So one thread acts wherever subprocesses could be used and acting is cheap. If that depended on whether they are
        used, results might too.
        """
        is_cheap = not (self.vector_env.spec.batched or self._agent.encoder.encoders)
        return one_thread() if is_cheap and len(self.vector_env) > 1 else nullcontext()

    def _users_code(self) -> AbstractContextManager[None]:
        return keeping_traceback() if self._config.remote else nullcontext()

    def _make_calls(self, number: int) -> None:
        while self._scheduled and self._scheduled[0].before_round <= number and not self.should_stop():
            with self._users_code():
                self.vector_env.call(self._scheduled.popleft().call)

    def _rollout(self, snapshot: Snapshot, request: RolloutRequest) -> tuple[Trajectory, BaseException | None]:
        config, steps = self._config, self._config.env.rollout_steps
        rng = generator(config.seed, Stream.EXPLORATION, request.env_steps, self._envs.start)
        random_steps = -(-request.random_transitions // config.env.num_envs)
        with self._users_code():
            parameters = self._agent.exploring_parameters(snapshot.parameters, self._envs, snapshot.updates)
        snapshot = replace(snapshot, parameters=parameters)
        if self._on_device:
            self._on_device.envs.set_progress(request.env_steps // config.env.num_envs)
            return self._on_device.collect(snapshot, int(rng.integers(2**63)), random_steps, steps, self.should_stop)
        behavior = self._behavior(Actor(self._agent, snapshot), rng, random_steps, request.stored_actions)
        if not config.whole_episodes:
            return self._collector.collect(behavior, snapshot.updates, steps, self.should_stop)
        cap = episode_cap(self.vector_env.spec, config)
        return self._collector.episodes(behavior, snapshot.updates, cap, self.should_stop), None

    def _behavior(
        self, actor: Actor, rng: np.random.Generator, random_steps: int, stored_actions: np.ndarray | None
    ) -> Behavior:
        steps, shape = count(), (len(self.vector_env), self._agent.noise_size)

        def behavior(memory: PolicyMemory) -> np.ndarray:
            step = next(steps)
            if step < random_steps:
                action = self._uniform_action(rng)
            else:
                with self._users_code(), self._acting_threads():
                    action = actor(memory, rng.standard_normal(shape, np.float32))
            return action if stored_actions is None else stored_actions[step, self._own]

        return behavior

    def _uniform_action(self, rng: np.random.Generator) -> np.ndarray:
        if ease_in := self._runner.ease_in:
            return np.array([rng.uniform(*ease_in.limits(self.vector_env))], np.float32)
        uniform = rng.uniform(-1, 1, (len(self.vector_env), self._agent.action_size)).astype(np.float32)
        return self._agent.action_units.to_env(torch.from_numpy(uniform)).numpy()

    def _reduced(self, result: RolloutResult, request: RolloutRequest) -> RolloutResult:
        """Drop the observations and the actions, if the learner does not need them."""
        data, trajectory = self._config.algorithm.data, result.trajectory
        if not request.state and (not isinstance(data, Episodes) or data.observations):
            return result
        with self._users_code():
            batches = list(rollout_batches(self._agent, request.state, trajectory, "cpu")) if request.state else None
        bare = replace(trajectory.bare(), action=np.zeros((*trajectory.reward.shape, 0)))
        return replace(
            result, trajectory=bare, moments=(observation_moments(self._agent, trajectory),), batches=batches
        )
