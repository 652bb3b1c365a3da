"""The interface between the trainer and its data, with the collecting that all sources share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from embodied_sac.agents.learner import Learner
from embodied_sac.agents.train_state import TrainState
from embodied_sac.collection.easing import EaseIn
from embodied_sac.collection.episodes import EndedEpisode, EpisodeTracker
from embodied_sac.collection.messages import RolloutResult, ScheduledCall
from embodied_sac.collection.pool import WorkerPool
from embodied_sac.collection.restoring import StepsToReplay, describe_mismatch, replay
from embodied_sac.config.schema import Config
from embodied_sac.envs.calls import EnvCall
from embodied_sac.envs.spec import EnvSpec
from embodied_sac.errors import RunError
from embodied_sac.runs.folder import Record
from embodied_sac.sources.schedule import RolloutSchedule
from embodied_sac.sources.state import SourceState
from embodied_sac.system.display import Display
from embodied_sac.system.processes import Lost
from embodied_sac.system.signals import StopRequests
from embodied_sac.trajectory import Trajectory

NOT_STORED = "the steps of the open episodes are not stored"


@dataclass(frozen=True)
class SourceContext:
    """The parts of a run that every source works with."""

    learner: Learner
    record: Record
    pool: WorkerPool
    ease_in: EaseIn | None
    stop: StopRequests
    display: Display
    not_exact: Callable[[str], None]


def unrepeatable(config: Config, spec: EnvSpec) -> str | None:
    """Say why a run with this env and collector cannot be repeated, even from its start."""
    if spec.batched:
        return "a batched simulator cannot be put back into its episodes"
    if not spec.simulator:
        return "the env is not known to be a simulator, so it is never sent old actions"
    if config.asynchronous or config.free_running:
        return "what is learned depends on timing"
    return None


class Source(ABC):
    """A source gives the trainer each round, and turns it into the batches that the agent asked for.

    Its state is a value, which the trainer passes in and saves with the learner's.
    """

    rounds_between_checkpoints = float("inf")
    """The most rounds that may pass without a checkpoint."""
    episodes_end_together = False
    """Whether the episodes of a round are a fair sample only if all of them are taken."""

    def __init__(self, context: SourceContext, random_transitions: int = 0) -> None:
        self.context, self.config, self.agent = context, context.learner.config, context.learner.agent
        self.pool, self.spec = context.pool, context.pool.spec
        self.is_repeatable = not unrepeatable(self.config, self.spec)
        self.schedule = RolloutSchedule(context.learner, self.pool, random_transitions)
        self._envs_are_in_place, self._calls_sent = False, 0

    @abstractmethod
    def feed(self, now: SourceState, state: TrainState, result: RolloutResult) -> tuple[TrainState, Iterable[Any]]:
        """Count a round into the normalisers. Return the state with those, and the stacks of batches to learn from."""

    @abstractmethod
    def restore_envs(self, now: SourceState) -> bool:
        """Put repeatable envs back into their open episodes, and tell whether that worked."""

    def first_state(self, state: TrainState) -> tuple[SourceState, TrainState]:
        """Return the states before the first round of the run."""
        record = self.context.record
        assert record.loaded is not None
        episodes = EpisodeTracker.none_yet(self.config.env.num_envs, record.loaded_episodes)
        return SourceState(episodes, record.loaded[1]), state

    def restored(self, stored: SourceState) -> SourceState:
        """Make a state from a checkpoint ready for use."""
        return replace(stored, lagging=tuple(map(self.context.learner.restored_snapshot, stored.lagging)))

    def start(self) -> None:
        """Send the agent to the workers."""

        def note_loss(how: str) -> None:
            self.context.not_exact(f"{how} It is replaced, and its open episodes count as truncated")

        context = self.context
        self.pool.begin(context.learner.acting_agent, context.record.loaded_episodes, context.ease_in, note_loss)

    def has_stored_round(self, now: SourceState) -> bool:
        """Tell whether an earlier process has already collected the next round."""
        return False

    def next(self, now: SourceState, state: TrainState) -> RolloutResult:
        """Collect the next round. If an error or a stop cuts it short, store what cannot be repeated, and raise."""
        stop = self.context.stop
        self.prepare_envs(now)
        with stop.deferred():
            try:
                result = self.schedule.collect(now, state)
            except Lost:
                # A scheduler's signal may have reached the workers too.
                stop.check()
                raise
            is_whole = len(result.trajectory.reward) == self.config.env.rollout_steps
            if is_whole or not self.spec.is_replayable or isinstance(result.error, Exception):
                self.store(result.trajectory)
        if isinstance(result.error, RunError):
            step = now.env_steps + result.trajectory.reward.size * self.config.env.action_repeat + 1
            raise RunError(f"{result.error} That is step {step:,} of the run.") from None
        if result.error:
            raise result.error
        stop.check()
        return replace(result, is_behind=True) if self.schedule.is_behind() else result

    def advanced(
        self, now: SourceState, state: TrainState, result: RolloutResult
    ) -> tuple[SourceState, list[EndedEpisode]]:
        """Return the source's state after a round, and the episodes that ended. `state` is from before its updates."""
        trajectory, lag = result.trajectory, self.config.policy_lag
        episodes, ended = now.episodes.after(trajectory, now.trajectories, result.first_env)
        return replace(
            now,
            episodes=episodes,
            trajectories=now.trajectories + 1,
            env_steps=now.env_steps + int(trajectory.taken.sum()) * self.config.env.action_repeat,
            lagging=(*now.lagging, self.context.learner.snapshot(state))[-lag:] if lag else (),
            carry=result.carry if self.is_repeatable else {},
            was_assisted=now.was_assisted or bool(trajectory.intervened.any()),
        ), ended

    def metrics(self, state: TrainState, result: RolloutResult) -> dict[str, float]:
        """Return numbers to log beside the agent's. `state` is from before the round's updates."""
        if not self.config.remote:
            return {}
        return {"policy_age": state.updates - float(result.trajectory.policy_version[0].mean())}

    def advice_for_new_run(self) -> str:
        """Finish the sentence that tells the user what to do about a run that has diverged."""
        return "start a new run with lower ones."

    def check_call(self, call: EnvCall) -> str | None:
        """Return the reason why the envs could not take a call, or None."""
        return self.pool.ask("check_call", call)

    def with_calls(self, now: SourceState, calls: Sequence[EnvCall]) -> SourceState:
        """Schedule calls on the envs, before the first round that the workers cannot have begun yet."""
        number = now.trajectories + (self.config.policy_lag if now.env_steps else 0)
        return replace(now, env_calls=(*now.env_calls, *(ScheduledCall(number, call) for call in calls)))

    def store(self, trajectory: Trajectory) -> None:
        """Keep a trajectory that has just been collected, if the source has somewhere to keep it."""
        return

    def flush(self) -> None:
        """Wait until all that has been stored is durable."""
        return

    def retain(self, oldest: SourceState, now: SourceState) -> None:
        """Keep from deleting the data that a resume from the `oldest` checkpoint would read."""
        return

    def close(self) -> None:
        """Stop the envs. What they have done ahead of the learner is stored, unless they can do it again."""
        with suppress(Lost):
            self.pool.interrupt()
            self.store_rounds_ahead()
            self.pool.close_robot()

    def store_rounds_ahead(self) -> None:
        """Wait for the rounds that were requested ahead of the learner, and store those that cannot be repeated."""
        while self.config.remote and self.pool.rounds_due and not self.spec.is_replayable:
            self.store(self.pool.take(None).trajectory)

    def prepare_envs(self, now: SourceState) -> None:
        """Send the workers any new calls. After a resume, also restore the envs, or else truncate their episodes."""
        calls, self._calls_sent = now.env_calls[self._calls_sent :], len(now.env_calls)
        if not (self._envs_are_in_place or self.spec.simulator):
            # A call may move a robot, so those of the rounds that it has been through are not repeated.
            calls = tuple(ScheduledCall(0, call) for number, call in calls if number >= now.trajectories)
        self.pool.schedule(calls)
        if now.env_steps and not self._envs_are_in_place:
            if self.is_repeatable and self.restore_envs(now):
                self.pool.call("restore_carry", now.carry)
            else:
                self.pool.call("abandon_episodes", now.episodes.number.tolist())
        self._envs_are_in_place = True

    def replayed(self, steps: StepsToReplay | None) -> bool:
        """Replay steps, if they are stored. Tell whether that worked, and otherwise end the run's exactness."""
        if steps and replay(self.pool, self.config.env, steps, self.context.display):
            return True
        self.note_truncation(describe_mismatch(self.config.env) if steps else NOT_STORED)
        return False

    def note_truncation(self, cause: str) -> None:
        self.context.not_exact(f"{cause}. Open episodes count as truncated")
