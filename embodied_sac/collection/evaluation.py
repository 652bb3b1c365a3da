"""Scoring a deterministic policy on envs and seeds of its own."""

from collections.abc import Callable, Sequence

import gymnasium as gym
import numpy as np

from embodied_sac.envs.making import time_limit
from embodied_sac.envs.stepping import CheckedEnv
from embodied_sac.randomness import Stream, reset_seed
from embodied_sac.spaces import Observation, Spaces

MAX_ENVS = 10
CAP_WITHOUT_TIME_LIMIT = 10_000


def evaluate(
    policy: Callable[[Observation], np.ndarray],
    envs: Sequence[gym.Env],
    name: str,
    spaces: Spaces,
    seed: int,
    episodes: int,
    max_steps: int | None,
) -> dict[str, float]:
    """Every evaluation of a run plays the same episodes, so that two of them differ only by the policy."""
    cap = max_steps or time_limit(envs[0]) or CAP_WITHOUT_TIME_LIMIT
    observation = spaces.empty_observation(len(envs))
    checked = [CheckedEnv(env, f"evaluation env {n} ({name})", observation, n) for n, env in enumerate(envs)]
    returns, lengths = np.zeros(episodes), np.zeros(episodes)
    success_last, success_once, reports_success = np.zeros(episodes, bool), np.zeros(episodes, bool), False

    for first in range(0, episodes, len(envs)):
        playing = dict(zip(range(first, episodes), checked, strict=False))
        for episode, env in playing.items():
            env.reset(reset_seed(seed, Stream.EVALUATION, episode))
        while playing:
            actions = policy(observation)
            for episode, env in list(playing.items()):
                reward, terminated, truncated, success = env.step(actions[episode - first, ...])
                returns[episode] += reward
                success_last[episode] = bool(success)
                success_once[episode] |= bool(success)
                reports_success |= success is not None
                if terminated or truncated or env.steps >= cap:
                    lengths[episode] = playing.pop(episode).steps

    scores = {"return": returns.mean(), "return_std": returns.std(), "length": lengths.mean()}
    if reports_success:
        scores |= {"success": success_last.mean(), "success_once": success_once.mean()}
    return {name: float(score) for name, score in scores.items()}
