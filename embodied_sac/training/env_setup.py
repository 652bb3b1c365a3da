"""Opening a run's envs: the workers that train, and the envs that evaluate."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from embodied_sac.agents.actor import Actor
from embodied_sac.collection.evaluation import Played
from embodied_sac.collection.evaluator import Evaluator
from embodied_sac.collection.opening import open_pool
from embodied_sac.collection.pool import WorkerPool
from embodied_sac.config.schema import Config
from embodied_sac.envs.factory import VectorEnvFactory
from embodied_sac.envs.filming import prepare_filming
from embodied_sac.envs.making import MakeEnv
from embodied_sac.envs.spec import DECLARE
from embodied_sac.errors import RunError, require
from embodied_sac.system.signals import StopRequests
from embodied_sac.training.evaluations import Evaluate


class OpenEnvs(NamedTuple):
    pool: WorkerPool
    evaluate: Evaluate | None
    compute_reward: Callable[..., Any]


def open_envs(
    config: Config,
    make_env: MakeEnv | None,
    seed: int,
    cores: int,
    stop: StopRequests,
    resources: ExitStack,
    warn: Callable[[str], None],
) -> OpenEnvs:
    """`seed` is for simulators that are seeded as they are made. An inline collector may use the learner's `cores`."""
    runner, relabels = config.runner, bool(config.replay and config.replay.hindsight.ratio)
    if runner.video:
        prepare_filming(".mp4")
    factory = VectorEnvFactory(config.env, make_env, relabels)
    pool = open_pool(config, factory if config.remote else factory.sharing_out_among(cores), seed, stop, resources)
    spec, compute_reward = pool.spec, partial(pool.ask, "compute_reward")

    def in_place(actor: Actor, video: Path | None) -> Played:
        try:
            with stop.deferred():
                return pool.call("evaluate", actor.snapshot)[0]
        except RunError:
            stop.check()
            raise

    if config.env.eval_in_place or not (spec.simulator and runner.eval_episodes):
        is_evaluated = config.env.eval_in_place and runner.eval_episodes
        require(not runner.video, "runner.video films evaluations on a simulator's own envs, and this run has none.")
        require(
            is_evaluated or (runner.stop_at_return is None and runner.stop_at_success is None),
            "runner.stop_at_return and stop_at_success are judged at evaluations. This env may be a real robot, which "
            f"is evaluated only with env.simulator=false env.eval_in_place=true. {DECLARE}",
        )
        return OpenEnvs(pool, in_place if is_evaluated else None, compute_reward)
    evaluator = resources.enter_context(closing(Evaluator(config, factory, spec, warn)))
    # An env in this process answers sooner than a worker's.
    is_nearer = not pool.is_inline and evaluator.keeps_its_envs and not config.env.eval_kwargs
    return OpenEnvs(pool, evaluator, evaluator.vector_env.compute_reward if is_nearer else compute_reward)
