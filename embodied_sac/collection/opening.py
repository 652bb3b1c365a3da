"""Starting the workers where the config places them, and refusing envs that the collector cannot run."""

import signal
from contextlib import ExitStack, closing

from embodied_sac.collection.placement import Inline, Placement, Processes
from embodied_sac.collection.pool import WorkerPool
from embodied_sac.config.agent import Rollouts
from embodied_sac.config.schema import NO_ROBOT_ON_RAY, ONLY_IN_PLACE, Config, RayConfig
from embodied_sac.envs.factory import VectorEnvFactory
from embodied_sac.envs.spec import DECLARE
from embodied_sac.errors import require
from embodied_sac.system.signals import StopRequests


def open_pool(
    config: Config, factory: VectorEnvFactory, seed: int, stop: StopRequests, resources: ExitStack
) -> WorkerPool:
    pool = resources.enter_context(closing(WorkerPool(config, factory, _placement(config, stop), stop.requested)))
    spec = pool.open(seed)
    if spec.simulator:
        require(not config.env.robot_name, "env.robot_name is for a real robot, and can be deleted.")
        require(spec.batched or not config.env.eval_in_place, ONLY_IN_PLACE)
    else:
        require(not isinstance(config.collector, RayConfig), f"{NO_ROBOT_ON_RAY} {DECLARE}")
        require(
            config.env.resets_fully == "auto",
            f"env.resets_fully is for simulators, and this env may be a real robot. {DECLARE}",
        )
        if config.remote:
            # Suspending this process would leave the robot's own process running.
            stop.also_on(signal.SIGTSTP)
    require(
        config.algorithm.group_size == 1 or not spec.batched,
        "algorithm.group_size must be 1 for a batched simulator, which seeds its own envs.",
    )
    require(
        not (spec.has_reset_step and isinstance(config.algorithm.data, Rollouts)),
        "This simulator spends a step on each reset, so its envs drift apart, and an on-policy learner would get old "
        "steps. Use another autoreset mode, or env.batched=null.",
    )
    return pool


def _placement(config: Config, stop: StopRequests) -> Placement:
    if isinstance(config.collector, RayConfig):
        from embodied_sac.collection.on_ray import OnRay

        return OnRay(config.collector)
    return Processes() if config.remote else Inline(stop.requested)
