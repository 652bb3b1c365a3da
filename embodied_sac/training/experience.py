"""Each round's trajectory: from the buffer where an earlier sitting stored it, and otherwise from the envs."""

from collections.abc import Callable

import numpy as np

from embodied_sac.collection.collector import Collector, Policy
from embodied_sac.config.schema import Config
from embodied_sac.envs.fleet import Fleet
from embodied_sac.errors import RunError
from embodied_sac.networks.policy import Actor
from embodied_sac.randomness import Stream, generator, reset_seed
from embodied_sac.replay.buffer import TrajectoryReplayBuffer
from embodied_sac.spaces import Observation
from embodied_sac.training.checkpoints import Checkpoint
from embodied_sac.training.folder import Record
from embodied_sac.training.signals import StopRequests
from embodied_sac.trajectory import Trajectory


class Experience:
    def __init__(
        self,
        config: Config,
        record: Record,
        fleet: Fleet,
        buffer: TrajectoryReplayBuffer,
        stop: StopRequests,
        not_exact: Callable[[str], None],
    ) -> None:
        self._config, self._buffer, self._stop, self._not_exact = config, buffer, stop, not_exact
        self._simulator, self._forgetful = (
            fleet.facts.simulator and not fleet.facts.batched,
            fleet.facts.known and fleet.facts.plain,
        )
        assert record.loaded is not None
        self._own_from = record.loaded[1]
        self._loaded_steps, self._first_episode = record.loaded_steps, record.loaded_episodes
        self._batched = fleet.facts.batched
        self._collector = Collector(fleet, config.env.frame_stack, self._reset_seed, self._first_episode)
        self._in_place = False

    def next(self, now: Checkpoint, actor: Callable[[], Actor]) -> Trajectory:
        steps = self._config.env.rollout_steps
        if now.trajectories < self._buffer.span.stop:
            trajectory = self._buffer.trajectory(now.trajectories)
            if len(trajectory.reward) < steps:
                self._not_exact("a round was cut short")
            return trajectory
        if now.env_steps and not self._in_place:
            self._put_envs_back(now)
        self._in_place = True

        with self._stop.deferred():
            policy = self._exploring(actor(), now.env_steps)
            trajectory, error = self._collector.collect(policy, now.learner["updates"], steps, self._stop.requested)
            # A simulator will give the same steps again, in a whole round. Nothing else can be asked twice.
            repeatable = len(trajectory.reward) < steps and self._simulator and not isinstance(error, Exception)
            if len(trajectory.reward) and not repeatable:
                self._buffer.add(trajectory)
        if isinstance(error, RunError):
            step = now.env_steps + trajectory.reward.size * self._config.env.action_repeat + 1
            raise RunError(f"{error} That is step {step:,} of the run.") from None
        if error:
            raise error
        self._stop.check()
        return trajectory

    def _reset_seed(self, env: int, episode: int) -> int:
        group = env // self._config.algorithm.group_size
        return reset_seed(self._config.seed, Stream.EPISODE, group, self._first_episode + episode)

    def _exploring(self, actor: Actor, env_steps: int) -> Policy:
        rng = generator(self._config.seed, Stream.EXPLORATION, env_steps)
        taken = self._loaded_steps + env_steps // self._config.env.action_repeat

        def policy(observation: Observation, which: np.ndarray, _: np.ndarray) -> np.ndarray:
            nonlocal taken
            is_random, taken = taken < self._config.algorithm.random_steps, taken + len(which)
            if is_random:
                return actor.bounds.to_env(
                    rng.uniform(-1, 1, (len(which), actor.spaces.action_size)).astype(np.float32)
                )
            return actor(observation, rng)

        return policy

    def _put_envs_back(self, now: Checkpoint) -> None:
        """Or, where that cannot be done, cut the open episodes off and start new ones."""
        latest, stored = now.episodes.number, self._buffer.span
        first, since = min(now.episodes.began_in), latest
        if self._simulator and not self._forgetful:
            # A wrapper may carry state from one episode to the next, and only the whole history brings that back.
            if stored.start <= self._own_from:
                first, since = self._own_from, [self._first_episode] * len(latest)
            else:
                self._not_exact("the env may keep state across episodes, and the disk limit has dropped the first ones")

        if self._batched:
            problem = "a batched simulator cannot be put back into its episodes"
        elif not self._simulator:
            problem = "the env is not known to be a simulator, so it is never sent old actions"
        elif not self._config.algorithm.replay_buffer.auto_save or first < stored.start:
            problem = "the steps of the open episodes are not stored"
        elif not self._collector.restore(map(self._buffer.trajectory, range(first, stored.stop)), since):
            problem = "the env did not repeat its stored steps"
        else:
            return
        self._collector.abandon_episodes(latest)
        self._not_exact(f"{problem}. Open episodes count as truncated")
