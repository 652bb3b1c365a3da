"""A learner's batches: the run's own transitions and demonstrations, under their own goals or those of hindsight."""

from collections.abc import Iterator

import numpy as np
import torch
from torch.utils import _pytree as pytree

from embodied_sac.config.schema import Config, require
from embodied_sac.envs.fleet import Fleet
from embodied_sac.replay.buffer import TrajectoryReplayBuffer
from embodied_sac.replay.sampling import ACHIEVED, DESIRED, Hindsight
from embodied_sac.trajectory import Batch, Trajectory

HINDSIGHT = "algorithm.hindsight.ratio"


def hindsight_for(config: Config, fleet: Fleet) -> Hindsight | None:
    ratio, spaces = config.algorithm.hindsight.ratio, fleet.facts.spaces
    if not ratio:
        return None
    require(
        {ACHIEVED, DESIRED} <= spaces.observation.keys() and fleet.facts.has_goals,
        f"{HINDSIGHT} is {ratio}, which needs an env that is not batched, has compute_reward, and observes {ACHIEVED} "
        f"and {DESIRED}. This one has: {spaces}",
    )

    def judge(achieved: np.ndarray, desired: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        reward, terminated = fleet.judge_goals(achieved, desired)
        return reward * config.env.action_repeat, terminated

    nowhere = spaces.empty_observation(1)
    judge(nowhere[ACHIEVED], nowhere[DESIRED])
    return Hindsight(ratio, judge)


class Replay:
    def __init__(
        self,
        config: Config,
        buffer: TrajectoryReplayBuffer,
        demos: TrajectoryReplayBuffer | None,
        hindsight: Hindsight | None,
        device: str,
    ) -> None:
        self._config, self._buffer, self._demos, self._hindsight = config, buffer, demos, hindsight
        self._is_checked = not hindsight or config.env.action_repeat > 1
        for source in (buffer, demos) if demos else (buffer,):
            source.device = device

    def inherited(self, loaded: int) -> Iterator[Trajectory]:
        """What can be drawn before the run has collected anything, when `loaded` trajectories precede its own."""
        if self._demos:
            yield from map(self._demos.trajectory, self._demos.window(self._demos.span.stop))
        yield from map(self._buffer.trajectory, self._buffer.window(loaded))

    def check(self, trajectory: Trajectory) -> None:
        """Once: rewards from hindsight must be of a kind with the env's own. Rounding may flip a few."""
        if self._hindsight and not self._is_checked:
            goals = (np.concatenate(trajectory.next_observation[name]) for name in (ACHIEVED, DESIRED))
            computed, given = self._hindsight.judge(*goals)[0], trajectory.reward.ravel()
            differs = ~np.isclose(computed, given, rtol=1e-3, atol=1e-4)
            require(
                differs.sum() <= max(1, len(differs) // 2),
                f"{HINDSIGHT} needs rewards that come from compute_reward, but it gives {computed[differs.argmax()]:g} "
                f"where a step gave {given[differs.argmax()]:g}. A wrapper that changes rewards must define it too.",
            )
            self._is_checked = True

    def sample(self, stored: int, shape: tuple[int, int], rng: np.random.Generator) -> Batch:
        """`[updates, batch_size]` transitions, as when `stored` trajectories had been added."""
        algorithm, (updates, size) = self._config.algorithm, shape

        def drawn(source: TrajectoryReplayBuffer, count: int, stop: int | None) -> Batch:
            return source.sample(
                (updates, count),
                n_step=algorithm.n_step,
                gamma=algorithm.gamma,
                frames=self._config.env.frame_stack,
                hindsight=self._hindsight,
                rng=rng,
                stop=stop,
            )

        shown = round(algorithm.demo_buffer.ratio * size)
        if not (self._demos and shown):
            return drawn(self._buffer, size, stored)
        demos = drawn(self._demos, shown, None)
        assert self._buffer.spaces is not None
        names = self._buffer.spaces.observation
        demos = demos._replace(
            observation={name: demos.observation[name] for name in names},
            next_observation={name: demos.next_observation[name] for name in names},
        )
        if shown == size:
            return demos
        return pytree.tree_map(lambda *pair: torch.cat(pair, 1), drawn(self._buffer, size - shown, stored), demos)
