"""The sources of on-policy learners: rollouts of a fixed length, and whole episodes. Neither stores its data."""

from collections.abc import Iterable
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from embodied_sac.agents.train_state import TrainState, count_rewards, observation_moments, rollout_batches
from embodied_sac.collection.episodes import EndedEpisode
from embodied_sac.collection.messages import RolloutRequest, RolloutResult
from embodied_sac.collection.restoring import ADVICE, StepsToReplay, describe_mismatch, first_to_replay
from embodied_sac.sources.source import Source
from embodied_sac.sources.state import SourceState

LONGEST_TRAIL = 2000
"""An episode that has gone on for more rounds than this is not put back after a resume."""


class FreshSource(Source):
    """A round is normalised as the policy that collected it was, and is counted into the normalisers afterwards."""

    def feed(self, now: SourceState, state: TrainState, result: RolloutResult) -> tuple[TrainState, Iterable[Any]]:
        agent, trajectory, device = self.agent, result.trajectory, self.context.learner.backend.device
        stacks = rollout_batches(agent, state, trajectory, device) if result.batches is None else result.batches
        state = reduce(TrainState.with_moments, result.moments or [observation_moments(agent, trajectory)], state)
        return count_rewards(agent, state, trajectory, result.first_env), stacks

    def note_lasting_state(self) -> None:
        if not self.spec.resets_fully:
            self.context.not_exact(
                f"the env may keep state across episodes, which this learner does not store. {ADVICE}"
            )


class RolloutSource(FreshSource):
    """A round is `env.rollout_steps` steps of each env. A checkpoint holds the actions of the open episodes."""

    def advanced(
        self, now: SourceState, state: TrainState, result: RolloutResult
    ) -> tuple[SourceState, list[EndedEpisode]]:
        after, ended = super().advanced(now, state, result)
        if not self.is_repeatable:
            return after, ended
        length = min(after.trajectories - first_to_replay(self.config.env, after.episodes, 0)[0], LONGEST_TRAIL)
        trail = (*now.trail[:-1], *(last.bare() for last in now.trail[-1:]), replace(result.trajectory, info={}))
        return replace(after, trail=trail[-length:]), ended

    def restore_envs(self, now: SourceState) -> bool:
        self.note_lasting_state()
        rounds = range(now.trajectories - len(now.trail), now.trajectories)
        first, since = first_to_replay(self.config.env, now.episodes, max(0, rounds.start))
        steps = StepsToReplay(rounds, since, lambda number: now.trail[number - rounds.start])
        return self.replayed(steps if first >= rounds.start else None)


class EpisodeSource(FreshSource):
    """A round is one whole episode of each env, so no episode is ever open at a checkpoint."""

    episodes_end_together = True

    def advanced(
        self, now: SourceState, state: TrainState, result: RolloutResult
    ) -> tuple[SourceState, list[EndedEpisode]]:
        after, ended = super().advanced(now, state, result)
        # The episodes that end last are the longest, and no fair sample. So all count as ending with their round.
        ended = [episode._replace(offset=int(result.trajectory.taken.sum())) for episode in ended]
        # A resume may check the user's word that the env resets fully, which it does by playing this round again.
        if self.is_repeatable and (self.config.env.resets_fully is True or not self.spec.resets_fully):
            snapshot = self.context.learner.snapshot(state)
            after = replace(after, lagging=(snapshot,), trail=(replace(result.trajectory.bare(), info={}),))
        return after, ended

    def restore_envs(self, now: SourceState) -> bool:
        self.note_lasting_state()
        if self.config.env.resets_fully is True and now.lagging and now.trail and not self._plays_as_before(now):
            self.note_truncation(describe_mismatch(self.config.env))
        return False

    def _plays_as_before(self, now: SourceState) -> bool:
        (snapshot,), (last,), env = now.lagging, now.trail, self.config.env
        earlier = (now.episodes.number - env.num_envs).tolist()
        env_steps = now.env_steps - int(last.taken.sum()) * env.action_repeat
        self.pool.call("abandon_episodes", earlier)
        self.pool.request(RolloutRequest(now.trajectories - 1, env_steps, snapshot))
        again = self.pool.take(earlier).trajectory
        self.context.stop.check()
        return np.array_equal(again.reward, last.reward)
