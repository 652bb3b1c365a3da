"""Opening a run's envs: the crew that trains, and what evaluates."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import Any, NamedTuple

from embodied_sac.collection.crew import Crew
from embodied_sac.collection.evaluation import MAX_ENVS, Played, play
from embodied_sac.collection.placement import Inline, Placement, Processes
from embodied_sac.config.schema import Config, RayConfig
from embodied_sac.envs.making import MakeEnv
from embodied_sac.envs.opening import Opener
from embodied_sac.errors import RunError, require
from embodied_sac.networks.policy import Actor
from embodied_sac.randomness import Stream, reset_seed
from embodied_sac.training.signals import StopRequests


class Staff(NamedTuple):
    crew: Crew
    evaluate: Callable[[Actor], Played] | None
    judge_goals: Callable[..., Any]


def open_envs(config: Config, make_env: MakeEnv | None, seed: int, stop: StopRequests, resources: ExitStack) -> Staff:
    """`seed` is for simulators that are seeded as they are made."""
    opener, runner = Opener(config.env, make_env), config.runner
    crew = resources.enter_context(closing(Crew(config, opener, _placement(config, stop), stop.requested)))
    facts = crew.open(seed)
    require(
        config.algorithm.group_size == 1 or not facts.batched,
        "algorithm.group_size must be 1 for a batched simulator, which seeds its own envs.",
    )
    require(
        config.off_policy or config.algorithm.whole_episodes or not facts.lags,
        "This simulator spends a step on each reset, so its envs drift apart, and an on-policy learner would get old "
        "steps. Use another autoreset mode, or env.batched=null.",
    )

    def in_place(actor: Actor) -> Played:
        try:
            with stop.deferred():
                return crew.call("evaluate", actor)[0]
        except RunError:
            stop.check()
            raise

    if not (facts.simulator and runner.eval_episodes):
        return Staff(crew, in_place if config.env.eval_in_place and runner.eval_episodes else None, crew.judge_goals)
    # A batched simulator may run only one env, as ManiSkill does on a CPU.
    size = min(runner.eval_episodes, config.env.num_envs if facts.batched else MAX_ENVS)
    fleet = opener.fleet(size, reset_seed(config.seed, Stream.EVALUATION), evaluation=True)
    resources.enter_context(closing(fleet))
    facts.spaces.require_same(fleet.facts.spaces, "for training", "with env.eval_kwargs")
    return Staff(
        crew,
        lambda actor: play(actor, fleet, config.env, config.seed, runner.eval_episodes, runner.eval_max_steps),
        fleet.judge_goals if config.remote and not config.env.eval_kwargs else crew.judge_goals,
    )


def _placement(config: Config, stop: StopRequests) -> Placement:
    if isinstance(config.collector, RayConfig):
        from embodied_sac.collection.on_ray import OnRay

        return OnRay(config.collector)
    return Processes() if config.remote else Inline(stop.requested)
