"""The source of off-policy learners. Every round goes into the buffer, which is also the log that a resume reads."""

import shlex
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from embodied_sac.agents.train_state import TrainState
from embodied_sac.collection.messages import RolloutResult
from embodied_sac.collection.restoring import ADVICE, StepsToReplay, describe_mismatch, first_to_replay
from embodied_sac.replay.sampling import Hindsight
from embodied_sac.sources.batches import ReplayBatches
from embodied_sac.sources.budget import rounds_within_limit
from embodied_sac.sources.hindsight import GoalCopies, require_goal_rewards
from embodied_sac.sources.source import Source, SourceContext
from embodied_sac.sources.state import SourceState
from embodied_sac.sources.stored_data import StoredData
from embodied_sac.trajectory import Trajectory


class ReplaySource(Source):
    def __init__(self, context: SourceContext, data: StoredData, hindsight: Hindsight | None) -> None:
        algorithm, record = context.learner.config.replay, context.record
        assert algorithm is not None and record.loaded is not None
        super().__init__(context, algorithm.random_steps - record.loaded_steps)
        self._settings, self._buffer, self._loaded = algorithm.replay_buffer, data.buffer, range(*record.loaded)
        self._learning_starts = algorithm.learning_starts - record.loaded_steps
        self._batches = ReplayBatches(context.learner, data, hindsight)
        self._hindsight = hindsight
        self._goal_copies = GoalCopies(self.spec.spaces) if hindsight else None
        self._fitting_rounds, self.rounds_between_checkpoints = rounds_within_limit(self.config, self.spec.spaces)
        # The buffer holds neither the policy's carry nor `info`. They come back only if the envs take the steps again.
        self._steps_again = self.is_repeatable and bool(self.agent.initial_carry() or self.config.env.log_info)

    def first_state(self, state: TrainState) -> tuple[SourceState, TrainState]:
        return super().first_state(self._batches.observe_loaded(state, self._loaded.stop))

    def restored(self, stored: SourceState) -> SourceState:
        if self._settings.auto_save:
            return super().restored(stored)
        self.context.not_exact(
            "auto_save is false, so the run's trajectories are gone. The learner goes on, and the buffer refills"
        )
        shift = self._loaded.stop - stored.trajectories
        calls = tuple(call._replace(before_round=call.before_round + shift) for call in stored.env_calls)
        return replace(super().restored(stored), trajectories=self._loaded.stop, env_calls=calls)

    def has_stored_round(self, now: SourceState) -> bool:
        return now.trajectories < self._buffer.span.stop

    def next(self, now: SourceState, state: TrainState) -> RolloutResult:
        if self.has_stored_round(now):
            return self._stored_round(now, state)
        result = super().next(now, state)
        if now.was_assisted and self._buffer.keeps_takeovers and self._buffer.span.start > self._loaded.start:
            self.context.not_exact(
                "the disk limit, which the run did not begin with, drops takeovers that were being sampled"
            )
        return result

    def feed(self, now: SourceState, state: TrainState, result: RolloutResult) -> tuple[TrainState, Iterable[Any]]:
        if self._goal_copies:
            self._goal_copies.check(result.trajectory)
        if self._hindsight and self.spec.batched:
            require_goal_rewards(self._hindsight, result.trajectory)
        state, stored = self._batches.observe(state, result.trajectory), now.trajectories + 1
        transitions = now.env_steps // self.config.env.action_repeat + result.trajectory.reward.size
        has_no_updates = (
            result.is_behind or stored < self._settings.min_buffer_size or transitions < self._learning_starts
        )
        return state, () if has_no_updates else self._batches.stacks(state, stored)

    def advice_for_new_run(self) -> str:
        keeping = f"algorithm.replay_buffer.load_path={shlex.quote(self.config.run_dir)}"
        return f"start a new run with algorithm.normalize_rewards=true, and keep the data with {keeping}"

    def store(self, trajectory: Trajectory) -> None:
        if len(trajectory.reward):
            self._buffer.add(trajectory)

    def flush(self) -> None:
        self._buffer.flush()

    def retain(self, oldest: SourceState, now: SourceState) -> None:
        """An episode that may never end is kept for replaying only while it fits the disk limit."""
        first, began = self._buffer.window(oldest.trajectories).start, int(oldest.episodes.began_in.min())
        is_bounded = self.spec.time_limit or now.trajectories - began <= self._fitting_rounds / 2
        self._buffer.retain_from = min(first, began) if is_bounded and self.is_repeatable else first

    def restore_envs(self, now: SourceState) -> bool:
        if not self._settings.auto_save:
            return self.replayed(None)
        oldest = self._buffer.span.start
        first, since = first_to_replay(self.config.env, now.episodes, oldest)
        # State that the env carries from one episode to the next comes back only with the whole history.
        if not self.spec.resets_fully and oldest <= self._loaded.stop:
            first, since = self._loaded.stop, [self.context.record.loaded_episodes] * len(since)
        elif not self.spec.resets_fully:
            self.context.not_exact(
                f"the env may keep state across episodes, and the disk limit has dropped some. {ADVICE}"
            )
        steps = StepsToReplay(range(first, now.trajectories), since, self._buffer.trajectory)
        return self.replayed(steps if first >= oldest else None)

    def _stored_round(self, now: SourceState, state: TrainState) -> RolloutResult:
        stored = RolloutResult(self._buffer.trajectory(now.trajectories), was_stored=True)
        is_short = len(stored.trajectory.reward) < self.config.env.rollout_steps
        if is_short:
            self.context.not_exact("a round was cut short")
        elif self._steps_again:
            again = self._stepped_again(now, state, stored.trajectory)
            if _agree(again.trajectory, stored.trajectory):
                return replace(
                    stored, trajectory=replace(stored.trajectory, info=again.trajectory.info), carry=again.carry
                )
            self.note_truncation(describe_mismatch(self.config.env))
        self._steps_again = self._envs_are_in_place = False
        return stored

    def _stepped_again(self, now: SourceState, state: TrainState, stored: Trajectory) -> RolloutResult:
        self.prepare_envs(now)
        with self.context.stop.deferred():
            self.pool.request(replace(self.schedule.request(now, state), stored_actions=stored.action))
            again = self.pool.take(now.episodes.number.tolist())
        if again.error:
            raise again.error
        self.context.stop.check()
        return again


def _agree(again: Trajectory, stored: Trajectory) -> bool:
    pairs = [(getattr(again, name), getattr(stored, name)) for name in ("reward", "done", "episode", "step")]
    pairs += [(part, stored.next_observation[name]) for name, part in again.next_observation.items()]
    return all(np.array_equal(*pair) for pair in pairs)
