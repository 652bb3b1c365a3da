"""Deciding which rounds the workers collect ahead of the learner, and with which policy."""

from dataclasses import replace

from embodied_sac.agents.agent import without_optimizers
from embodied_sac.agents.learner import Learner
from embodied_sac.agents.train_state import TrainState
from embodied_sac.collection.messages import RolloutRequest, RolloutResult
from embodied_sac.collection.pool import WorkerPool
from embodied_sac.sources.state import SourceState
from embodied_sac.system.devices import to_device


class RolloutSchedule:
    """Round k is collected by the policy from before round k - lag. Free-running workers use the newest policy."""

    def __init__(self, learner: Learner, pool: WorkerPool, random_transitions: int) -> None:
        self._config, self._learner, self._pool = learner.config, learner, pool
        self._random_transitions = random_transitions
        self._newest_sent, self._skipped = -1, 0
        remote = self._config.remote
        self._depth = remote.queue_size if remote and remote.free_running else self._config.policy_lag + 1

    def request(self, now: SourceState, state: TrainState, ahead: int = 0) -> RolloutRequest:
        """Return the request for the next round, or for the round that is `ahead` rounds after it."""
        config, env_steps = self._config, now.env_steps + ahead * self._config.env.round_steps
        age = min(config.policy_lag - ahead, len(now.lagging))
        snapshot = None if config.free_running else now.lagging[-age] if age else self._learner.snapshot(state)
        random_left = self._random_transitions - env_steps // config.env.action_repeat
        request = RolloutRequest(now.trajectories + ahead, env_steps, snapshot, random_left)
        if not config.asynchronous:
            return request
        return replace(request, state=replace(state, networks=to_device(without_optimizers(state.networks), "cpu")))

    def collect(self, now: SourceState, state: TrainState) -> RolloutResult:
        """Fill the workers' queues, and wait for the next round."""
        config, pool = self._config, self._pool
        if config.free_running and state.updates > self._newest_sent:
            pool.use(self._learner.snapshot(state))
            self._newest_sent = state.updates
        end, interval = config.runner.total_steps, config.runner.eval_interval
        if config.env.eval_in_place and config.runner.eval_episodes and interval:
            end = min(end, (now.env_steps // interval + 1) * interval)
        for ahead in range(pool.rounds_due, self._depth):
            if now.env_steps + ahead * config.env.round_steps >= end:
                break
            pool.request(self.request(now, state, ahead))
        return pool.take(now.episodes.number.tolist())

    def is_behind(self) -> bool:
        """Tell whether the round that was just taken must go without its updates, because the next one is waiting."""
        is_behind = self._config.free_running and self._pool.has_round() and self._skipped + 1 < self._depth
        self._skipped = self._skipped + 1 if is_behind else 0
        return is_behind
