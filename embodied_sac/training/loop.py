"""The one loop of rounds: take a trajectory, learn, now and then evaluate, log and checkpoint.

A round changes nothing until it ends by replacing `now`. So it may be stopped anywhere, and `now` can be saved.
"""

import math
import shlex
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean

from embodied_sac.algorithms.learner import Learner, read_back
from embodied_sac.algorithms.optim import learning_rate
from embodied_sac.algorithms.sac import State
from embodied_sac.config.schema import Config
from embodied_sac.errors import RunError
from embodied_sac.networks.policy import Actor
from embodied_sac.replay.buffer import TrajectoryReplayBuffer
from embodied_sac.training.checkpoints import Checkpoint, Checkpoints, write_checkpoint
from embodied_sac.training.display import Display
from embodied_sac.training.experience import Experience
from embodied_sac.training.metrics import MetricsFile, Row, WandbMirror
from embodied_sac.training.replaying import Replay
from embodied_sac.training.signals import StopRequests

RECENT_EPISODES = 10


class Diverged(RunError):
    pass


@dataclass
class Loop:
    config: Config
    horizons: list[list[int]]
    learner: Learner
    experience: Experience
    buffer: TrajectoryReplayBuffer
    replay: Replay
    evaluate: Callable[[Actor], dict[str, float]] | None
    checkpoints: Checkpoints
    metrics: MetricsFile
    mirror: WandbMirror | None
    display: Display
    stop: StopRequests
    wall_seconds: Callable[[], float]
    now: Checkpoint
    saved: Checkpoint | None

    def run(self) -> None:
        runner = self.config.runner
        self._older: Checkpoint | None = None
        saved_at = self._timed_until = time.monotonic()
        while self.now.env_steps < runner.total_steps:
            self.stop.check()
            self._round()
            returns = {"return": recent_return(self.now), "evaluation": self.now.evaluation.get("return")}
            self.display.progress(self.now.env_steps, runner.total_steps, speed(self.now), returns)
            if time.monotonic() - saved_at >= runner.checkpoint_seconds:
                self.save()
                saved_at = time.monotonic()
        if self.now.evaluated_at != self.now.env_steps:
            self._commit(*self._evaluated(self.now))

    def save(self) -> None:
        """A checkpoint appears only after the trajectories and the metrics that it covers are durable."""
        if self.now is self.saved or not self.now.env_steps:
            return
        with self.stop.deferred():
            self.buffer.flush()
            self.metrics.sync()
            if self.saved and self.saved.env_steps < self.now.env_steps:
                self._older = self.saved
            self.checkpoints.save(self.now, self._older)
            self.saved = self.now
            oldest = self._older or self.now
            self.buffer.retain_from = min(self.buffer.window(oldest.trajectories).start, *oldest.episodes.began_in)

    def _round(self) -> None:
        before, runner = self.now, self.config.runner
        trajectory = self.experience.next(before, lambda: self.learner.actor(before.learner))
        self.replay.check(trajectory)
        episodes, ended = before.episodes.after(trajectory, before.trajectories)
        state, measured = self._learn(self.learner.observe(before.learner, trajectory), before)
        repeat = self.config.env.action_repeat
        steps = trajectory.reward.size * repeat

        began, self._timed_until = self._timed_until, time.monotonic()
        now = replace(
            before,
            learner=state,
            episodes=episodes,
            trajectories=before.trajectories + 1,
            env_steps=before.env_steps + steps,
            recent_returns=[*before.recent_returns, *(episode.total_reward for episode in ended)][-RECENT_EPISODES:],
            learning_seconds=before.learning_seconds + (self._timed_until - began if measured else 0),
            learning_steps=before.learning_steps + (steps if measured else 0),
        )
        rows: list[Row] = [
            {"env_steps": before.env_steps + offset * repeat, "train/return": total, "train/length": length * repeat}
            | ({"train/success": success} if success >= 0 else {})
            for offset, total, length, success in ended
        ]

        def passed(interval: int) -> bool:
            return now.env_steps // interval > before.env_steps // interval

        if measured and (passed(runner.log_interval or 1) or now.env_steps >= runner.total_steps):
            rows.append(
                {"env_steps": now.env_steps, "updates": state["updates"]}
                | {f"train/{name}": value for name, value in measured.items()}
                | {"time/steps_per_second": speed(now) or 0.0, "time/wall_seconds": self.wall_seconds()}
            )
        if runner.eval_interval and passed(runner.eval_interval):
            now, eval_rows = self._evaluated(now)
            rows += eval_rows
        self._commit(now, rows)

    def _learn(self, state: State, before: Checkpoint) -> tuple[State, dict[str, float]]:
        algorithm, stored = self.config.algorithm, before.trajectories + 1
        if stored < algorithm.replay_buffer.min_buffer_size:
            return state, {}

        horizon = [length for start, length in self.horizons if start <= before.env_steps][-1]
        progress = before.env_steps / horizon
        state, metrics = self.learner.learn(state, partial(self.replay.sample, stored), progress)
        measured, is_finite = read_back(state, metrics)
        broken = [name for name, value in measured.items() if not math.isfinite(value)]
        if broken or not is_finite:
            raise Diverged(
                f"The learner diverged after {before.env_steps:,} steps: {(broken or ['a weight'])[0]} is not finite. "
                "The checkpoints and the buffer are untouched, and a resume would diverge again. Start a new run with "
                "lower learning rates or algorithm.normalize_rewards=true, and keep the data with "
                f"algorithm.replay_buffer.load_path={shlex.quote(self.config.run_dir)}"
            )
        return state, measured | {
            "target_entropy": self.learner.target_entropy,
            "critic_lr": learning_rate(algorithm.critic_optim, progress),
            "actor_lr": learning_rate(algorithm.actor_optim, progress),
        }

    def _evaluated(self, now: Checkpoint) -> tuple[Checkpoint, list[Row]]:
        if self.evaluate is None:
            return now, []
        began = time.monotonic()
        scores = self.evaluate(self.learner.actor(now.learner))
        now = replace(now, evaluation=scores, evaluated_at=now.env_steps)
        if now.best_return is None or scores["return"] > now.best_return:
            now = replace(now, best_return=scores["return"])
            write_checkpoint(self.checkpoints.best, now)
        self._timed_until = time.monotonic()
        now = replace(now, eval_seconds=now.eval_seconds + self._timed_until - began)
        times = {"time/wall_seconds": self.wall_seconds(), "time/eval_seconds": now.eval_seconds}
        return now, [{"env_steps": now.env_steps} | {f"eval/{name}": score for name, score in scores.items()} | times]

    def _commit(self, now: Checkpoint, rows: list[Row]) -> None:
        with self.stop.deferred():
            if rows:
                self.metrics.write(rows)
                if self.mirror:
                    self.mirror.write(rows)
            self.now = replace(now, metrics_bytes=self.metrics.size, wall_seconds=self.wall_seconds())


def speed(now: Checkpoint) -> float | None:
    return now.learning_steps / now.learning_seconds if now.learning_steps else None


def recent_return(now: Checkpoint) -> float | None:
    return fmean(now.recent_returns) if now.recent_returns else None
