"""Recording a trained policy's episodes as a buffer."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np

from embodied_sac.collection.collector import Collector
from embodied_sac.collection.evaluation import episode_cap
from embodied_sac.collection.runner import EnvRunner
from embodied_sac.envs.factory import VectorEnvFactory
from embodied_sac.envs.making import MakeEnv
from embodied_sac.errors import require
from embodied_sac.randomness import Stream, reset_seed
from embodied_sac.replay.maintenance import holding, new_buffer
from embodied_sac.runs.folder import RunFolder
from embodied_sac.runs.trust import read_trusted
from embodied_sac.training.policy import load_policy

TRIES_PER_SUCCESS = 20


def record(
    folder: RunFolder,
    destination: Path,
    episodes: int,
    which: Literal["final", "best"],
    successful: bool,
    make_env: MakeEnv | None,
    trust: bool,
) -> str:
    """Store episodes of a run's deterministic policy in a new buffer, and return a description of the result.

    The policy plays in the training env, with seeds that neither training nor evaluation uses.
    """
    require(episodes >= 1, f"The number of episodes is {episodes}, but must be 1 or more.")
    config, actor = read_trusted(folder, "play", trust), load_policy(folder, which, trust).actor
    require(
        config.env.id or make_env, f"{folder.path} was trained with make_env: call embodied_sac.record from Python."
    )
    folder.require_robot_free()
    env = replace(config.env, log_info=())
    env = env if make_env else env.for_one_instance()
    with (
        new_buffer(destination, actor.spaces, []) as buffer,
        closing(VectorEnvFactory(env, make_env).open(1, reset_seed(config.seed, Stream.RECORDING))) as vector_env,
    ):
        actor.spaces.require_same(vector_env.spec.spaces, "the run", "the env")
        collector = Collector(
            EnvRunner(vector_env, actor.agent), lambda _, k: reset_seed(config.seed, Stream.RECORDING, k)
        )
        cap, returns, played = episode_cap(vector_env.spec, config), list[float](), 0
        while len(returns) < episodes:
            require(
                played < TRIES_PER_SUCCESS * episodes,
                f"Only {len(returns)} of {played} episodes ended in success, so nothing was written.",
            )
            trajectory = collector.episodes(actor, -1, cap)
            for n, length in enumerate(trajectory.taken.sum(0)):
                episode = trajectory.map(lambda array, n=n, length=length: array[:length, n, None])
                require(not successful or episode.success[-1, 0] >= 0, "The env does not report success.")
                played += 1
                if len(returns) < episodes and (not successful or episode.success[-1, 0]):
                    buffer.add(episode)
                    returns.append(episode.reward.sum())
    return (
        f"{holding(destination)}\nKept {episodes} of {played} episodes, with a mean return of {np.mean(returns):,.1f}."
    )
