"""A learner's batches: the run's own transitions and demonstrations, under their own goals or those of hindsight."""

from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from embodied_sac.algorithms.learner import State
from embodied_sac.algorithms.off_policy import OffPolicyLearner, Sample
from embodied_sac.config.schema import Config
from embodied_sac.replay.buffer import TrajectoryReplayBuffer
from embodied_sac.replay.sampling import Hindsight
from embodied_sac.spaces import ACHIEVED
from embodied_sac.training.hindsight import GoalCopies
from embodied_sac.trajectory import Batch, Round, Trajectory


class Replay:
    def __init__(
        self,
        learner: OffPolicyLearner[Any],
        config: Config,
        buffer: TrajectoryReplayBuffer,
        demos: TrajectoryReplayBuffer | None,
        hindsight: Hindsight | None,
    ) -> None:
        self._learner, self._env, self._buffer, self._demos, self._hindsight = (
            learner,
            config.env,
            buffer,
            demos,
            hindsight,
        )
        self._goal_copies = GoalCopies(learner.spaces) if hindsight else None
        for source in (buffer, demos) if demos else (buffer,):
            source.device = learner.backend.device

    def inherit(self, state: State, loaded: int) -> State:
        """Count into the normalisers what can be drawn before the run has collected anything."""
        if state["observations"] or state["rewards"]:
            demos = map(self._demos.trajectory, self._demos.window(self._demos.span.stop)) if self._demos else ()
            for trajectory in chain(demos, map(self._buffer.trajectory, self._buffer.window(loaded))):
                state = self._observed(state, trajectory)
        return state

    def take(self, state: State, taken: Round, number: int) -> tuple[State, Sample | None]:
        """The state after the trajectory with that number has been stored, and the round's batches, if it has any."""
        if self._goal_copies:
            self._goal_copies.check(taken.trajectory)
        state = self._observed(state, taken.trajectory)
        has_none = taken.is_behind or number + 1 < self._learner.config.replay_buffer.min_buffer_size
        return state, None if has_none else partial(self.sample, number + 1)

    def sample(self, stored: int, shape: tuple[int, int], rng: np.random.Generator) -> Batch:
        """`[updates, batch_size]` transitions, as when `stored` trajectories had been added.

        Demonstrations are those that were loaded and the steps at which a person took over, as one pool.
        """
        algorithm, (updates, size) = self._learner.config, shape
        assert self._buffer.spaces is not None
        names = self._buffer.spaces.observation

        def drawn(source: TrajectoryReplayBuffer, count: int, **which: Any) -> Batch:
            batch = source.sample(
                (updates, count),
                n_step=algorithm.n_step,
                gamma=algorithm.gamma,
                frames=self._env.frame_stack,
                hindsight=self._hindsight,
                rng=rng,
                **which,
            )
            return batch._replace(
                observation={name: batch.observation[name] for name in names},
                next_observation={name: batch.next_observation[name] for name in names},
            )

        loaded = self._demos.transitions_in(self._demos.window(self._demos.span.stop)) if self._demos else 0
        takeovers = len(self._buffer.takeovers(stored))
        shown = round(algorithm.demo_buffer.ratio * size)
        # The first few takeovers must not fill half of every batch.
        shown = shown if loaded else min(shown, takeovers)
        own = round(shown * takeovers / (loaded + takeovers)) if shown else 0
        draws: list[tuple[Any, int, dict[str, Any]]] = [
            (self._buffer, size - shown, {"stop": stored}),
            (self._demos, shown - own, {}),
            (self._buffer, own, {"stop": stored, "takeovers": True}),
        ]
        first, *others = (drawn(source, count, **which) for source, count, which in draws if count)
        return pytree.tree_map(lambda *parts: torch.cat(parts, 1), first, *others) if others else first

    def _observed(self, state: State, trajectory: Trajectory) -> State:
        at_goal = None
        if self._hindsight and (state["observations"] or state["rewards"]):
            achieved = np.concatenate(trajectory.next_observation[ACHIEVED])
            at_goal = self._hindsight.action_repeat * self._hindsight.judge(achieved, achieved)[0]
        return self._learner.observe(state, trajectory, at_goal)
