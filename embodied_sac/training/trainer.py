"""The one loop of rounds: take data, learn, log, and now and then evaluate and save.

A round changes nothing until it is committed, which replaces `now`. So it may be stopped anywhere, and `now` saved.
"""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from embodied_sac.agents.learner import Learner, read_back
from embodied_sac.agents.train_state import TrainState
from embodied_sac.collection.episodes import EndedEpisode
from embodied_sac.collection.messages import RolloutResult
from embodied_sac.config.schema import Config
from embodied_sac.errors import RunError
from embodied_sac.sources.source import Source
from embodied_sac.system.display import Display
from embodied_sac.system.signals import StopRequests
from embodied_sac.training.callbacks import Callbacks
from embodied_sac.training.checkpoints import Checkpoint
from embodied_sac.training.evaluations import Evaluations
from embodied_sac.training.loggers import Logger
from embodied_sac.training.metrics import MetricsFile
from embodied_sac.training.rows import Row, episode_row, evaluation_row, mean_row, update_row, with_rows
from embodied_sac.training.saving import Saver

RECENT_EPISODES = 10


class Diverged(RunError):
    pass


@dataclass
class Trainer:
    config: Config
    learner: Learner
    source: Source
    evaluations: Evaluations | None
    callbacks: Callbacks
    saver: Saver
    metrics: MetricsFile
    logger: Logger | None
    display: Display
    stop: StopRequests
    horizons: list[list[int]]
    wall_seconds: Callable[[], float]
    now: Checkpoint
    _timed_until: float = field(default_factory=time.monotonic)
    _owes_row: bool = False
    """Whether a row of metrics fell due in a round that had no time for updates."""

    def run(self) -> None:
        while self.now.env_steps < self.config.runner.total_steps and not self.now.is_stopped(self.config):
            self.stop.check()
            if self.callbacks.start_is_due(self.now):
                self._commit(*self.callbacks.on_start(self.now))
                continue
            before = self.now
            result = self.source.next(before.source, before.learner)
            collected_at = time.monotonic()
            state, measured = self._learn(before, result)
            source, ended = self.source.advanced(before.source, before.learner, result)
            now = self._counted(before, replace(before, learner=state, source=source), ended, collected_at)
            now, rows = self._episode_rows(before, now, ended)
            rows += self._update_rows(before, now, measured, result.is_behind)
            now, own_rows = self.callbacks.on_round(now, ended)
            now, eval_rows = self._evaluated(now) if self._evaluation_is_due(before, now, result) else (now, [])
            self._commit(now, rows + own_rows + eval_rows)
            self._show_progress()
            self.saver.save_if_due(self.now)
        if self.now.evaluated_at != self.now.env_steps:
            self._evaluate_at_the_end()

    def _learn(self, before: Checkpoint, result: RolloutResult) -> tuple[TrainState, dict[str, float]]:
        horizon = [length for start, length in self.horizons if start <= before.env_steps][-1]
        progress = before.env_steps / horizon
        state, metrics = self.learner.learn(*self.source.feed(before.source, before.learner, result), progress)
        if state.updates == before.learner.updates:
            return state, {}
        measured, is_finite = read_back(state, metrics)
        broken = [name for name, value in measured.items() if not math.isfinite(value)]
        if broken or not is_finite:
            raise Diverged(
                f"The learner diverged after {before.env_steps:,} steps: {(broken or ['a weight'])[0]} is not finite. "
                f"What is stored is untouched. Resume with lower learning rates, or {self.source.advice_for_new_run()}"
            )
        return state, measured | self.source.metrics(before.learner, result) | self.learner.agent.logged_settings(
            progress
        )

    def _counted(
        self, before: Checkpoint, now: Checkpoint, ended: list[EndedEpisode], collected_at: float
    ) -> Checkpoint:
        """Count in a round's returns and its time. The rounds before the first update are not timed."""
        began, self._timed_until, is_timed = self._timed_until, time.monotonic(), now.learner.updates > 0
        together = len(ended) if self.source.episodes_end_together else 1
        recent = together * math.ceil(RECENT_EPISODES / together)
        # Among many envs, the last few episodes to end would mostly be the short ones.
        recent = self.config.env.num_envs if self.config.env.has_many_envs else recent
        return replace(
            now,
            recent_returns=[*now.recent_returns, *(episode.total_reward for episode in ended)][-recent:],
            learning_seconds=now.learning_seconds + is_timed * (self._timed_until - began),
            collecting_seconds=now.collecting_seconds + is_timed * (collected_at - began),
            learning_steps=now.learning_steps + is_timed * (now.env_steps - before.env_steps),
        )

    def _episode_rows(
        self, before: Checkpoint, now: Checkpoint, ended: list[EndedEpisode]
    ) -> tuple[Checkpoint, list[Row]]:
        """Return a row for each episode. With many envs, return the means of as many episodes as there are envs."""
        env, shows_takeovers = self.config.env, now.source.was_assisted or not self.source.spec.simulator
        rows = [episode_row(before.env_steps, episode, self.config, shows_takeovers) for episode in ended]
        if not env.has_many_envs:
            return now, rows
        totals = with_rows(now.episode_totals, rows)
        if totals and (totals["train/return"][1] >= env.num_envs or now.env_steps >= self.config.runner.total_steps):
            return replace(now, episode_totals={}), [mean_row(now.env_steps, totals)]
        return replace(now, episode_totals=totals), []

    def _update_rows(
        self, before: Checkpoint, now: Checkpoint, measured: dict[str, float], is_behind: bool
    ) -> list[Row]:
        runner = self.config.runner
        is_due = _passed(before, now, runner.log_interval or 1) or now.env_steps >= runner.total_steps or self._owes_row
        self._owes_row = is_due and is_behind
        has_learned = now.learner.updates > before.learner.updates
        return [update_row(now, measured, self.wall_seconds())] if has_learned and is_due else []

    def _evaluation_is_due(self, before: Checkpoint, now: Checkpoint, result: RolloutResult) -> bool:
        interval = self.config.runner.eval_interval
        # A robot is not made to show what an old policy would do.
        return interval > 0 and _passed(before, now, interval) and (self.source.spec.simulator or not result.was_stored)

    def _evaluated(self, now: Checkpoint) -> tuple[Checkpoint, list[Row]]:
        if self.evaluations is None:
            return now, []
        now, own_rows = self.callbacks.on_evaluation(self.evaluations(now))
        self._timed_until = time.monotonic()
        return now, [evaluation_row(now, self.wall_seconds()), *own_rows]

    def _evaluate_at_the_end(self) -> None:
        if self.evaluations and self.config.env.eval_in_place:
            self.source.store_rounds_ahead()
        before, (now, rows) = self.now, self._evaluated(self.now)
        reacted = now.callbacks != before.callbacks or len(now.source.env_calls) > len(before.source.env_calls)
        self._commit(replace(now, callbacks_saw_extra_evaluation=now.callbacks_saw_extra_evaluation or reacted), rows)

    def _commit(self, now: Checkpoint, rows: list[Row]) -> None:
        with self.stop.deferred():
            if rows:
                self.metrics.write(rows)
                if self.logger:
                    self.logger.write(rows)
            self.now = replace(now, metrics_bytes=self.metrics.size, wall_seconds=self.wall_seconds())

    def _show_progress(self) -> None:
        now = self.now
        returns = {"return": now.recent_return, "evaluation": now.evaluation.get("return")}
        self.display.progress(now.env_steps, self.config.runner.total_steps, now.steps_per_second, returns)


def _passed(before: Checkpoint, now: Checkpoint, interval: int) -> bool:
    return now.env_steps // interval > before.env_steps // interval
