"""Each round's trajectory: from the buffer where an earlier sitting stored it, and otherwise from the workers."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from embodied_sac.algorithms.learner import Learner
from embodied_sac.collection.crew import Crew
from embodied_sac.collection.worker import Order, Version
from embodied_sac.config.schema import Config
from embodied_sac.errors import RunError
from embodied_sac.processes import Lost
from embodied_sac.replay.buffer import TrajectoryReplayBuffer
from embodied_sac.training.checkpoints import Checkpoint
from embodied_sac.training.folder import Record
from embodied_sac.training.signals import StopRequests
from embodied_sac.trajectory import Round, Trajectory

LONGEST_TRAIL = 2000
"""Rounds. An episode that has gone on for longer is not put back."""


class Experience:
    def __init__(
        self,
        config: Config,
        record: Record,
        learner: Learner[Any],
        crew: Crew,
        buffer: TrajectoryReplayBuffer,
        stop: StopRequests,
        not_exact: Callable[[str], None],
    ) -> None:
        self._config, self._record, self._learner, self._crew = config, record, learner, crew
        self._buffer, self._stop, self._not_exact = buffer, stop, not_exact
        self._is_free = bool(config.remote and config.remote.free_running)
        self._lag = config.remote.policy_lag if config.remote and not self._is_free else 0
        self._repeats = crew.facts.simulator and not crew.facts.batched
        """A round that is lost can be collected again."""
        self._replays_last_round = self._repeats and config.algorithm.whole_episodes and not crew.facts.known
        """On a resume, to find out whether the env keeps state across episodes."""
        self._in_place, self._skipped, self._newest_sent = False, 0, -1
        crew.begin(learner.exploration(), record.loaded_episodes, self._note_loss)

    def next(self, now: Checkpoint) -> Round:
        steps = self._config.env.rollout_steps
        if now.trajectories < self._buffer.span.stop:
            trajectory = self._buffer.trajectory(now.trajectories)
            if len(trajectory.reward) < steps:
                self._not_exact("a round was cut short")
            if self._is_free and self._record.exact:
                self._not_exact("what is learned depends on timing")
            return Round(trajectory, was_stored=True)
        if now.env_steps and not self._in_place:
            self._put_envs_back(now)
        self._in_place = True

        with self._stop.deferred():
            try:
                self._order_ahead(now)
                taken, error = self._crew.take(now.episodes.number)
            except Lost:
                # A scheduler's signal may have reached the workers too.
                self._stop.check()
                raise
            is_whole = len(taken.trajectory.reward) == steps
            if is_whole or not self._repeats or isinstance(error, Exception):
                self._store(taken.trajectory)
        if isinstance(error, RunError):
            step = now.env_steps + taken.trajectory.reward.size * self._config.env.action_repeat + 1
            raise RunError(f"{error} That is step {step:,} of the run.") from None
        if error:
            raise error
        self._stop.check()
        if not (self._is_free and self._config.remote):
            return taken
        is_behind = self._crew.has_round() and self._skipped + 1 < self._config.remote.queue_size
        self._skipped = self._skipped + 1 if is_behind else 0
        return taken._replace(is_behind=is_behind)

    def noted(self, before: Checkpoint, now: Checkpoint, trajectory: Trajectory) -> Checkpoint:
        """With what a resume from it needs, besides the buffer, to collect as this sitting would."""
        if self._lag or self._replays_last_round:
            earlier = {"tensors": self._learner.actor(before.learner).tensors, "updates": before.learner["updates"]}
            now = replace(now, lagging=(*before.lagging, earlier)[-(self._lag or 1) :])
        config = self._config
        if self._replays_last_round:
            now = replace(now, trail=(trajectory.bare(),))
        elif self._repeats and not (config.off_policy or config.algorithm.whole_episodes or config.asynchronous):
            length = min(now.trajectories - min(now.episodes.began_in), LONGEST_TRAIL)
            trail = (*before.trail[:-1], *(last.bare() for last in before.trail[-1:]), trajectory)
            now = replace(now, trail=trail[-length:])
        return now

    def close(self) -> None:
        """Stop the envs. What they have done ahead of the learner is stored, unless they can do it again."""
        with suppress(Lost):
            self._crew.interrupt()
            while self._config.remote and self._crew.rounds_due and not self._repeats:
                self._store(self._crew.take(None)[0].trajectory)
            self._crew.close_robot()

    def _store(self, trajectory: Trajectory) -> None:
        if self._config.off_policy and len(trajectory.reward):
            self._buffer.add(trajectory)

    def _order_ahead(self, now: Checkpoint) -> None:
        """Round k is collected by the policy from before round k - lag, or when running free by the newest."""
        config, env = self._config, self._config.env
        current = Version(self._learner.actor(now.learner), now.learner["updates"])
        earlier = [Version(replace(current.actor, tensors=old["tensors"]), old["updates"]) for old in now.lagging]
        if self._is_free and current.updates > self._newest_sent:
            self._crew.use(current)
            self._newest_sent = current.updates
        depth = config.remote.queue_size if self._is_free and config.remote else self._lag + 1
        end, interval = config.runner.total_steps, config.runner.eval_interval
        if env.eval_in_place and config.runner.eval_episodes and interval:
            end = min(end, (now.env_steps // interval + 1) * interval)
        random_steps = config.off_policy.random_steps if config.off_policy else 0
        for ahead in range(self._crew.rounds_due, depth):
            if (env_steps := now.env_steps + ahead * env.round_steps) >= end:
                break
            policy = None if self._is_free else [*earlier, current][max(0, len(earlier) + ahead - self._lag)]
            left = random_steps - self._record.loaded_steps - env_steps // env.action_repeat
            self._crew.order(Order(policy, env_steps, left, self._learner.digest(now.learner)))

    def _note_loss(self, how: str) -> None:
        self._not_exact(f"{how} It is replaced, and its open episodes count as truncated")

    def _put_envs_back(self, now: Checkpoint) -> None:
        """Or, where that cannot be done, cut the open episodes off and start new ones."""
        config, facts = self._config, self._crew.facts
        if self._repeats and not (config.off_policy or facts.plain):
            self._not_exact("a wrapper may keep state across episodes, which this learner does not store")
        if facts.batched:
            problem = "a batched simulator cannot be put back into its episodes"
        elif not facts.simulator:
            problem = "the env is not known to be a simulator, so it is never sent old actions"
        elif config.asynchronous or self._is_free:
            problem = "what is learned depends on timing"
        elif config.algorithm.whole_episodes:
            is_same = not self._replays_last_round or self._plays_as_before(now)
            problem = "" if is_same else "the env did not repeat its last episodes"
        elif not (history := self._history(now)):
            problem = "the steps of the open episodes are not stored"
        elif all(all(self._crew.call("restore", trajectory, history[1])) for trajectory in history[0]):
            return
        else:
            problem = "the env did not repeat its stored steps"
        self._crew.call("abandon_episodes", now.episodes.number)
        if problem:
            self._not_exact(f"{problem}. Open episodes count as truncated")

    def _plays_as_before(self, now: Checkpoint) -> bool:
        (old,), (last,), env = now.lagging, now.trail, self._config.env
        earlier = [number - env.num_envs for number in now.episodes.number]
        self._crew.call("abandon_episodes", earlier)
        policy = Version(replace(self._learner.actor(now.learner), tensors=old["tensors"]), old["updates"])
        self._crew.order(Order(policy, now.env_steps - int(last.taken.sum()) * env.action_repeat, 0, None))
        again = self._crew.take(earlier)[0].trajectory
        self._stop.check()
        return np.array_equal(again.reward, last.reward)

    def _history(self, now: Checkpoint) -> tuple[Iterable[Trajectory], list[int]] | None:
        """The trajectories to repeat, and each env's episode from which on."""
        first, since, stored = min(now.episodes.began_in), now.episodes.number, self._buffer.span
        if not self._config.off_policy:
            return (now.trail, since) if len(now.trail) >= now.trajectories - first else None
        if not (self._crew.facts.known and self._crew.facts.plain):
            # A wrapper may carry state from one episode to the next, and only the whole history brings that back.
            assert self._record.loaded is not None
            if stored.start <= self._record.loaded[1]:
                first, since = self._record.loaded[1], [self._record.loaded_episodes] * len(since)
            else:
                self._not_exact("the env may keep state across episodes, and the disk limit has dropped the first ones")
        if not self._config.off_policy.replay_buffer.auto_save or first < stored.start:
            return None
        return map(self._buffer.trajectory, range(first, stored.stop)), since
