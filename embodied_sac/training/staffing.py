"""Opening a run's envs: the crew that trains, and what evaluates."""

import signal
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, NamedTuple

from embodied_sac.collection.crew import Crew
from embodied_sac.collection.evaluation import Played
from embodied_sac.collection.evaluator import Evaluator
from embodied_sac.collection.placement import Inline, Placement, Processes
from embodied_sac.config.schema import NO_ROBOT_ON_RAY, Config, RayConfig
from embodied_sac.envs.describing import DECLARE
from embodied_sac.envs.filming import prepare_filming
from embodied_sac.envs.making import MakeEnv
from embodied_sac.envs.opening import Opener
from embodied_sac.errors import RunError, require
from embodied_sac.networks.policy import Actor
from embodied_sac.training.signals import StopRequests


class Staff(NamedTuple):
    crew: Crew
    evaluate: Callable[[Actor, Path | None], Played] | None
    judge_goals: Callable[..., Any]


def open_envs(
    config: Config,
    make_env: MakeEnv | None,
    seed: int,
    stop: StopRequests,
    resources: ExitStack,
    warn: Callable[[str], None],
) -> Staff:
    """`seed` is for simulators that are seeded as they are made."""
    if config.runner.video:
        prepare_filming(".mp4")
    relabels = bool(config.off_policy and config.off_policy.hindsight.ratio)
    opener, runner = Opener(config.env, make_env, relabels), config.runner
    crew = resources.enter_context(closing(Crew(config, opener, _placement(config, stop), stop.requested)))
    facts = crew.open(seed)
    require(facts.simulator or not isinstance(config.collector, RayConfig), f"{NO_ROBOT_ON_RAY} {DECLARE}")
    require(
        not config.env.robot_name if facts.simulator else config.env.resets_fully == "auto",
        "env.robot_name is for a real robot, and can be deleted."
        if facts.simulator
        else f"env.resets_fully is for simulators, and this env may be a real robot. {DECLARE}",
    )
    if config.remote and not facts.simulator:
        # Suspending this process would leave the robot's own running.
        stop.also_on(signal.SIGTSTP)
    require(
        config.algorithm.group_size == 1 or not facts.batched,
        "algorithm.group_size must be 1 for a batched simulator, which seeds its own envs.",
    )
    require(
        config.off_policy or config.algorithm.whole_episodes or not facts.lags,
        "This simulator spends a step on each reset, so its envs drift apart, and an on-policy learner would get old "
        "steps. Use another autoreset mode, or env.batched=null.",
    )

    def in_place(actor: Actor, video: Path | None) -> Played:
        try:
            with stop.deferred():
                return crew.call("evaluate", actor)[0]
        except RunError:
            stop.check()
            raise

    if not (facts.simulator and runner.eval_episodes):
        require(not runner.video, "runner.video films evaluations on a simulator's own envs, and this run has none.")
        return Staff(crew, in_place if config.env.eval_in_place and runner.eval_episodes else None, crew.judge_goals)
    evaluator = resources.enter_context(closing(Evaluator(config, opener, facts, warn)))
    # An env in this process answers sooner than a worker's.
    is_nearer = config.remote and evaluator.keeps_its_envs and not config.env.eval_kwargs
    return Staff(crew, evaluator, evaluator.fleet.judge_goals if is_nearer else crew.judge_goals)


def _placement(config: Config, stop: StopRequests) -> Placement:
    if isinstance(config.collector, RayConfig):
        from embodied_sac.collection.on_ray import OnRay

        return OnRay(config.collector)
    return Processes() if config.remote else Inline(stop.requested)
