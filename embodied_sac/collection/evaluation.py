"""Scoring a deterministic policy on envs and seeds of its own."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from embodied_sac.collection.history import History
from embodied_sac.config.schema import EnvConfig
from embodied_sac.envs.describing import Facts
from embodied_sac.envs.fleet import Fleet
from embodied_sac.randomness import Stream, reset_seed
from embodied_sac.spaces import Observation

MAX_ENVS = 10
CAP_WITHOUT_TIME_LIMIT = 10_000


class Played(NamedTuple):
    """A row for each episode. Success is -1 where the env did not say."""

    returns: np.ndarray
    lengths: np.ndarray
    success: np.ndarray
    success_once: np.ndarray
    assisted: np.ndarray

    def scores(self) -> dict[str, float]:
        scores = {"return": self.returns.mean(), "return_std": self.returns.std(), "length": self.lengths.mean()}
        if (self.success_once >= 0).any():
            scores |= {"success": (self.success > 0).mean(), "success_once": (self.success_once > 0).mean()}
            if self.assisted.any():
                scores["unassisted_success"] = ((self.success > 0) & ~self.assisted).mean()
        return {name: float(score) for name, score in scores.items()}


def episode_cap(facts: Facts, config: EnvConfig, max_steps: int | None) -> int:
    """In transitions."""
    return -(-(max_steps or facts.time_limit or CAP_WITHOUT_TIME_LIMIT) // config.action_repeat)


def play(
    policy: Callable[[Observation], np.ndarray],
    fleet: Fleet,
    config: EnvConfig,
    seed: int,
    episodes: int,
    max_steps: int | None,
    watch: Callable[[np.ndarray], None] = lambda _: None,
) -> Played:
    """Every evaluation of a run plays the same episodes, so that two of them differ only by the policy.

    Before each step, `watch` gets the numbers of the episodes that are going on.
    """
    cap, history = (
        episode_cap(fleet.facts, config, max_steps),
        History(fleet.facts.spaces, len(fleet), config.frame_stack),
    )
    played = Played(*(np.full(episodes, start) for start in (0.0, 0, -1, -1, False)))
    for first in range(0, episodes, len(fleet)):
        seeds = {n: reset_seed(seed, Stream.EVALUATION, first + n) for n in range(len(fleet))}
        history.begin(fleet.reset(seeds), fleet.observation)
        which = np.arange(min(len(fleet), episodes - first))
        while len(which):
            watch(first + which)
            # The whole batch acts, so that an episode's numbers do not depend on when the others end.
            outcome, rows = fleet.step(policy(history.rows(slice(None)))[which], which), first + which
            history.push(which, fleet.observation)
            played.returns[rows] += outcome.reward
            played.lengths[rows] += config.action_repeat
            played.success[rows] = outcome.success
            played.success_once[rows] = np.maximum(played.success_once[rows], outcome.success)
            played.assisted[rows] |= outcome.intervened
            which = which[~(outcome.terminated | outcome.truncated) & (fleet.steps[which] < cap)]
    return played
