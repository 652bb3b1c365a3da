"""One process's turn at a run, new or resumed: check, build the parts, run the loop, and leave everything in order."""

import secrets
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from typing import Any

import torch

from embodied_sac import files, machine
from embodied_sac.algorithms.choice import learner_for
from embodied_sac.algorithms.off_policy import OffPolicyLearner
from embodied_sac.config.schema import Config
from embodied_sac.envs.describing import DECLARE, Facts
from embodied_sac.envs.making import MakeEnv
from embodied_sac.errors import RunError, require
from embodied_sac.networks.compiler import CompileError
from embodied_sac.networks.execution import Backend, hardware
from embodied_sac.randomness import Stream, reset_seed
from embodied_sac.spaces import Spaces
from embodied_sac.training import budget
from embodied_sac.training.backend import choose_backend
from embodied_sac.training.checkpoints import Checkpoint, Checkpoints
from embodied_sac.training.display import Display
from embodied_sac.training.experience import Experience
from embodied_sac.training.folder import FORMAT_VERSION, Record, RunFolder
from embodied_sac.training.loop import Diverged, Loop, recent_return, speed
from embodied_sac.training.metrics import MetricsFile
from embodied_sac.training.mirrors import Mirror, mirror_for, require_logger
from embodied_sac.training.origin import Inheritance, open_buffer, open_demos, require_history, starting_point
from embodied_sac.training.replaying import Replay, hindsight_for
from embodied_sac.training.signals import StopRequests
from embodied_sac.training.staffing import open_envs


@dataclass
class Sitting:
    """`config` may differ from the one in the folder only in keys that a resume can change."""

    config: Config
    make_env: MakeEnv | None
    overrides: list[str]
    parallel_jobs: int
    display: Display
    stop: StopRequests
    began: float

    def run(self) -> dict[str, Any]:
        """Returns the summary."""
        self._folder, self._resources = RunFolder(self.config.run_dir), ExitStack()
        self._loop: Loop | None = None
        self._record: Record | None = None
        self._mirror: Mirror | None = None
        self._saved: Checkpoint | None = None
        self._begun = False
        try:
            try:
                if self._folder.has_run() and (summary := self._reopen()):
                    self.display.say(
                        f"{self._folder.path} has finished. To extend it, resume with runner.total_steps=N."
                    )
                    return summary
                self._build().run()
            except BaseException as error:
                if self._begun:
                    self._end(error)
                raise
            return self._end(None)
        except OSError as error:
            if error.errno not in files.NO_ROOM:
                raise
            advice = f"Make room, then: {self._folder.resume_command}" if self._folder.has_run() else "Make room."
            raise RunError(f"The disk is full ({error.strerror}) under {self._folder.path}. {advice}") from error
        finally:
            with self.stop.deferred():
                self._resources.close()

    def _reopen(self) -> dict[str, Any] | None:
        """Take over a stored run, writing nothing yet. Returns its summary if nothing is left to do."""
        self._resources.enter_context(files.lock(self._folder.path))
        stored, record = self._folder.read()
        self._record = record
        if record.loaded is None:
            return None
        self._buffer = open_buffer(self.config, self._folder, Spaces.from_plain(record.spaces))
        self._saved = saved = Checkpoints(self._folder.checkpoints).newest_sound(self.display.say)
        require_history(self.config, record, self._buffer, saved)
        self._demos = open_demos(self.config, self._folder)

        ahead = range(saved.trajectories if saved else record.loaded[1], self._buffer.span.stop)
        steps = (saved.env_steps if saved else 0) + self._buffer.transitions_in(ahead) * stored.env.action_repeat
        total, summary = self.config.runner.total_steps, self._folder.read_summary()
        require(
            total >= min(steps, stored.runner.total_steps),
            f"runner.total_steps is {total:,}, but {self._folder.path} has taken {steps:,} steps already.",
        )
        if total != stored.runner.total_steps:
            record.horizons.append([steps, total])
        if summary.get("status") == "finished" and not ahead and steps >= total:
            return summary
        again = f"; {len(ahead):,} rounds of them will be learned again" if stored.off_policy else ""
        self.display.say(f"resume   {steps:,} steps are stored{again}")
        return None

    def _build(self) -> Loop:
        config, folder, record = self.config, self._folder, self._record
        require_logger(config)
        # A simulator that is seeded only as it is made must not play its first episodes again after a resume.
        stored = self._buffer.span.stop if record and record.loaded else 0
        seed = reset_seed(config.seed, Stream.EPISODE, stored, self._saved.env_steps if self._saved else 0, 0)
        crew, evaluate, judge_goals = open_envs(
            config, self.make_env, seed, self.stop, self._resources, self.display.say
        )
        spaces, simulator = crew.facts.spaces, crew.facts.simulator
        hindsight = hindsight_for(config, crew.facts, judge_goals)
        budget.require_room(config, spaces)
        backend, why = choose_backend(config, Backend(**record.chosen) if record else None, self.parallel_jobs)
        self._resources.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(backend.threads)
        learner = learner_for(config, spaces, backend)

        if record:
            spaces.require_same(Spaces.from_plain(record.spaces), "the env", "the stored run")
        inheritance = None if record and record.loaded else Inheritance.find(config, spaces, learner)
        record = self._begin(backend, crew.facts, inheritance)
        replay = None
        if isinstance(learner, OffPolicyLearner):
            replay = Replay(learner, config, self._buffer, self._demos, hindsight)
        self._announce(backend, why, spaces, record, is_new=inheritance is not None)

        start = starting_point(config, record, folder, learner, replay, self._saved, self._not_exact)
        try:
            learner.prepare(start.learner)
        except CompileError as error:
            self.stop.check()
            if config.compile is True and not config.model.has_own_modules:
                raise RunError(
                    f"Compiling failed: {error}\nTo run eagerly: {folder.resume_command} compile=false"
                ) from error
            self.display.say(f"update   eager after all, because compiling failed: {error}")
            backend = replace(backend, compile=False)
            learner = learner_for(config, spaces, backend)
            self._note_backend(backend)

        metrics = MetricsFile(folder.metrics, start.metrics_bytes)
        if metrics.size < start.metrics_bytes:
            self.display.say(f"{folder.metrics} has been cut short, and lacks rows before step {start.env_steps:,}.")
        self._loop = Loop(
            config=config,
            horizons=record.horizons,
            simulator=simulator,
            learner=learner,
            experience=Experience(config, record, learner, crew, self._buffer, self.stop, self._not_exact),
            buffer=self._buffer,
            replay=replay,
            evaluate=evaluate,
            checkpoints=Checkpoints(folder.checkpoints),
            metrics=metrics,
            mirror=self._mirror,
            display=self.display,
            stop=self.stop,
            wall_seconds=self._wall_seconds,
            now=start,
            saved=self._saved and start,
        )
        return self._loop

    def _begin(self, backend: Backend, facts: Facts, inheritance: Inheritance | None) -> Record:
        """The first writes to the folder. Everything that can be refused has been, by now."""
        config, folder, spaces, simulator = self.config, self._folder, facts.spaces, facts.simulator
        if self._record is None:
            folder.require_free()
            self._resources.enter_context(files.lock(folder.path))
            require(not folder.has_run(), f"{folder.path} is in use: another process has just started a run there.")
            self._record = Record(
                format_version=FORMAT_VERSION,
                run_id=secrets.token_hex(8),
                overrides=self.overrides,
                git_commit=machine.git_commit(),
                versions=machine.package_versions(),
                hardware=hardware(backend.device),
                chosen=asdict(backend),
                simulator=simulator,
                env_class=facts.env_class,
                spaces=spaces.to_plain(),
                horizons=[[0, config.runner.total_steps]],
            )
        record = self._record
        record.simulator = simulator
        with self.stop.deferred():
            folder.summary.unlink(missing_ok=True)
            self._note_backend(backend)
            if inheritance:
                inheritance.copy_into(folder, config)
                self._buffer, self._demos = open_buffer(config, folder, spaces), open_demos(config, folder)
                span = self._buffer.span
                record.loaded, record.loaded_steps = [span.start, span.stop], self._buffer.num_transitions
                record.loaded_episodes = self._buffer.episodes_before(span.stop)
                folder.write(config, record)
            self._mirror = mirror_for(config, record, self._saved.env_steps if self._saved else 0, self.display.say)
            self._begun = True
        self.stop.check()
        return record

    def _note_backend(self, backend: Backend) -> None:
        """Record what this sitting runs on. Any change from what made the stored rounds ends exactness."""
        record = self._record
        assert record is not None
        before = record.chosen | record.versions | {"hardware": record.hardware}
        record.chosen, record.versions = asdict(backend), machine.package_versions()
        record.hardware = hardware(backend.device)
        after = record.chosen | record.versions | {"hardware": record.hardware}
        changes = [
            f"{name} was {old} and is {after[name]}" for name, old in before.items() if after.get(name, old) != old
        ]
        if changes and record.loaded and (self._saved or self._buffer.span.stop > record.loaded[1]):
            self._not_exact("; ".join(changes))
        self._folder.write(self.config, record)

    def _not_exact(self, reason: str) -> None:
        assert self._record is not None
        self.display.say(f"From here the run is not exact: {reason}.")
        self._record.exact = False
        self._folder.write(self.config, self._record)

    def _announce(self, backend: Backend, why: str, spaces: Spaces, record: Record, is_new: bool) -> None:
        how = "compiled" if backend.compile else "eager"
        lines = [
            f"run      {self._folder.path}",
            f"env      {self.config.env.id or 'from make_env'}: {spaces}",
            *budget.describe(self.config, spaces),
            f"update   {how} ({why}), {backend.device}, {backend.precision}, {backend.threads} threads",
        ]
        if record.loaded_steps:
            lines.append(f"loaded   {record.loaded_steps:,} transitions")
        if self._demos and self.config.off_policy:
            share = self.config.off_policy.demo_buffer.ratio
            lines.append(f"demos    {self._demos.num_transitions:,} transitions, for {share:.0%} of each batch")
        lines += budget.surprises(self.config, record.loaded[1] if record.loaded else 0)
        if not record.simulator:
            env = self.config.env
            evaluated = (
                "evaluated in place" if env.eval_in_place and self.config.runner.eval_episodes else "not evaluated"
            )
            robot = f"This env may be a real robot: it is opened once, never sent old actions, and {evaluated}."
            lines.append(f"{robot} {DECLARE}" if is_new and env.simulator == "auto" else robot)
            if self.config.off_policy and not (self.config.remote and self.config.remote.free_running):
                lines.append("It waits for the learner. To let it go on: collector=process collector.free_running=true")
        self.display.say("\n".join(lines))

    def _wall_seconds(self) -> float:
        return (self._saved.wall_seconds if self._saved else 0.0) + time.monotonic() - self.began

    def _end(self, error: BaseException | None) -> dict[str, Any]:
        """Save what can be saved, each part even if the one before it failed."""
        loop = self._loop
        trouble: Exception | None = None
        with self.stop.deferred():
            steps: list[Callable[[], None]] = [self._buffer.close, self.display.close]
            if loop:
                saving = [] if isinstance(error, Diverged) else [loop.save]
                steps = [loop.experience.close, *saving, loop.metrics.close, *steps]
            for step in steps:
                try:
                    step()
                except Exception as caught:
                    trouble = trouble or caught
            summary = self._summary(loop.now if loop else self._saved, trouble or error)
            try:
                self._folder.write_summary(summary)
            except OSError as caught:
                trouble = trouble or caught
            if self._mirror:
                self._mirror.close(summary)
        if trouble:
            raise trouble
        if summary["status"] == "stopped":
            self.display.say(f"Stopped at step {summary['env_steps']:,}. To go on: {self._resume_hint()}")
        elif summary["status"] == "finished":
            score = f", evaluation return {summary['eval_return']:,.1f}" if summary["eval_return"] is not None else ""
            self.display.say(f"Finished {summary['env_steps']:,} steps{score}: {self._folder.path}")
        return summary

    def _resume_hint(self) -> str:
        if self.make_env:
            return f"embodied_sac.resume({str(self._folder.path)!r}, make_env=...)"
        return self._folder.resume_command

    def _summary(self, now: Checkpoint | None, error: BaseException | None) -> dict[str, Any]:
        assert self._record is not None
        status = "finished" if error is None else "stopped" if isinstance(error, KeyboardInterrupt) else "failed"
        return {
            "status": status,
            "env_steps": now.env_steps if now else 0,
            "updates": now.learner["updates"] if now else 0,
            "eval_return": now and now.evaluation.get("return"),
            "eval_success": now and now.evaluation.get("success"),
            "train_return": now and recent_return(now),
            "exact": self._record.exact,
            "wall_seconds": self._wall_seconds(),
            "steps_per_second": now and speed(now),
            "error": f"{type(error).__name__}: {error}" if status == "failed" else None,
        }
