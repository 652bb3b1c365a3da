"""Scoring a deterministic policy on envs and seeds of its own."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from embodied_sac.agents.actor import Actor
from embodied_sac.collection.easing import EaseIn
from embodied_sac.collection.runner import EnvRunner
from embodied_sac.config.schema import Config
from embodied_sac.envs.factory import VectorEnvFactory
from embodied_sac.envs.spec import EnvSpec
from embodied_sac.envs.vector_env import VectorEnv
from embodied_sac.randomness import Stream, reset_seed
from embodied_sac.spaces import Observation

MAX_ENVS = 10
CAP_WITHOUT_TIME_LIMIT = 10_000


class Played(NamedTuple):
    """The results of an evaluation, with a row for each episode. Success is -1 where the env did not say."""

    first: Observation
    """This is what the policy saw at the start of each episode."""
    returns: np.ndarray
    discounted: np.ndarray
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


def episode_cap(spec: EnvSpec, config: Config) -> int:
    """Return the most transitions that an evaluation episode, or a whole episode in training, may have."""
    return -(-(config.runner.eval_max_steps or spec.time_limit or CAP_WITHOUT_TIME_LIMIT) // config.env.action_repeat)


def open_evaluation_envs(factory: VectorEnvFactory, config: Config, batched: bool) -> VectorEnv:
    # A batched simulator may run only one env, as ManiSkill does on a CPU.
    size = min(config.runner.eval_episodes, config.env.num_envs if batched else MAX_ENVS)
    return factory.open(size, reset_seed(config.seed, Stream.EVALUATION), evaluation=True)


def play(
    actor: Actor,
    vector_env: VectorEnv,
    config: Config,
    watch: Callable[[np.ndarray], None] | None = None,
    ease_in: EaseIn | None = None,
) -> Played:
    """Play the evaluation episodes. They are the same every time, so that two evaluations differ only by the policy.

    Before each step, `watch` gets the numbers of the episodes that are going on.
    """
    episodes, cap = config.runner.eval_episodes, episode_cap(vector_env.spec, config)
    runner = EnvRunner(vector_env, actor.agent, ease_in)
    starts = runner.memory.frames.spaces.empty_observation(episodes)
    played = Played(starts, *(np.full(episodes, blank) for blank in (0.0, 0.0, 0, -1, -1, False)))
    for first in range(0, episodes, len(vector_env)):
        runner.reset({n: reset_seed(config.seed, Stream.EVALUATION, first + n) for n in range(len(vector_env))})
        which, discount = np.arange(min(len(vector_env), episodes - first)), 1.0
        for name, part in runner.memory.frames.stacks.items():
            played.first[name][first + which] = part[which]
        while len(which):
            rows = first + which
            if watch:
                watch(rows)
            result = runner.step(actor(runner.memory), which)
            played.returns[rows] += result.reward
            played.discounted[rows] += discount * result.reward
            played.lengths[rows] += config.env.action_repeat
            played.success[rows] = result.success
            so_far = played.success_once[rows]
            played.success_once[rows] = np.maximum(so_far, result.success)
            played.assisted[rows] |= result.intervened
            which = which[runner.is_open[which] & (vector_env.steps[which] < cap)]
            discount *= config.algorithm.discount
    return played
