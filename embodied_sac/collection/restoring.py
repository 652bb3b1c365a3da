"""Putting simulators back where a checkpoint left them, by replaying their stored actions."""

import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from embodied_sac.collection.episodes import EpisodeTracker
from embodied_sac.collection.pool import WorkerPool
from embodied_sac.config.schema import EnvConfig
from embodied_sac.system.display import Display
from embodied_sac.trajectory import Trajectory

QUIET_SECONDS = 2.0
"""A replay that takes longer than this shows its progress."""
ADVICE = "If the env and its wrappers keep nothing across a seeded reset, say env.resets_fully=true"


class StepsToReplay(NamedTuple):
    rounds: range
    since: list[int]
    """Each env's first episode to replay."""
    read: Callable[[int], Trajectory]


def first_to_replay(env: EnvConfig, episodes: EpisodeTracker, oldest: int) -> tuple[int, list[int]]:
    """Return the first round to replay, and each env's first episode. The rounds before `oldest` are gone.

    The open episodes are enough. The user's word that the env resets fully is checked on one more whole episode.
    """
    adds_previous = (env.resets_fully is True) & (episodes.previous_began_in >= oldest)
    first = np.where(adds_previous, episodes.previous_began_in, episodes.began_in).min()
    return int(first), (episodes.number - adds_previous * len(episodes.number)).tolist()


def replay(pool: WorkerPool, env: EnvConfig, steps: StepsToReplay, display: Display) -> bool:
    """Send the envs their stored actions, and tell whether they did what they did before."""
    began, is_announced, total = time.monotonic(), False, len(steps.rounds) * env.round_steps
    for count, number in enumerate(steps.rounds, 1):
        if not all(pool.call("restore", number, steps.read(number), steps.since)):
            return False
        if (seconds := time.monotonic() - began) > QUIET_SECONDS:
            if not is_announced:
                advice = "" if pool.spec.resets_fully else f" {ADVICE} to replay only the latest episodes."
                display.say(f"Replaying {total:,} stored steps to restore the env.{advice}")
                is_announced = True
            done = count * env.round_steps
            display.progress(done, total, done / seconds, {}, "replayed steps")
    display.close()
    return True


def describe_mismatch(env: EnvConfig) -> str:
    doubt = "env.resets_fully is true, but a new instance of " * (env.resets_fully is True)
    return f"{doubt}the env did not repeat its stored steps"
