"""Opening a run's envs: the crew that trains, and what evaluates."""

import signal
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from embodied_sac.collection.crew import Crew
from embodied_sac.collection.evaluation import Played, evaluation_fleet, play
from embodied_sac.collection.placement import Inline, Placement, Processes
from embodied_sac.config.schema import NO_ROBOT_ON_RAY, Config, RayConfig
from embodied_sac.envs.describing import DECLARE
from embodied_sac.envs.filming import Camera, prepare_filming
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
    opener, runner = Opener(config.env, make_env), config.runner
    crew = resources.enter_context(closing(Crew(config, opener, _placement(config, stop), stop.requested)))
    facts = crew.open(seed)
    require(facts.simulator or not isinstance(config.collector, RayConfig), f"{NO_ROBOT_ON_RAY} {DECLARE}")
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
    opener = Opener(replace(config.env, processes=0), make_env) if runner.video else opener
    fleet = resources.enter_context(closing(evaluation_fleet(opener, config, True, facts.batched)))
    facts.spaces.require_same(fleet.facts.spaces, "for training", "with env.eval_kwargs")
    camera = resources.enter_context(closing(Camera(fleet, config.env.action_repeat))) if runner.video else None
    if camera:
        fleet.reset(dict.fromkeys(range(len(fleet)), 0))
        camera.frame()

    def apart(actor: Actor, video: Path | None) -> Played:
        if not (camera and video):
            return play(actor, fleet, config)
        video.parent.mkdir(exist_ok=True)
        with camera.filming(video, warn) as watch:
            return play(actor, fleet, config, watch)

    return Staff(crew, apart, fleet.judge_goals if config.remote and not config.env.eval_kwargs else crew.judge_goals)


def _placement(config: Config, stop: StopRequests) -> Placement:
    if isinstance(config.collector, RayConfig):
        from embodied_sac.collection.on_ray import OnRay

        return OnRay(config.collector)
    return Processes() if config.remote else Inline(stop.requested)
