"""The learner that a config names."""

from typing import Any

from embodied_sac.algorithms.actor_critic import ActorCritic
from embodied_sac.algorithms.ddpg import DdpgLearner
from embodied_sac.algorithms.evolution import Evolution
from embodied_sac.algorithms.learner import Learner
from embodied_sac.algorithms.sac import SacLearner
from embodied_sac.config.schema import Config
from embodied_sac.networks.execution import Backend
from embodied_sac.spaces import Spaces

LEARNERS: dict[str, type[Learner[Any]]] = {
    "embodied_sac": SacLearner,
    "ddpg": DdpgLearner,
    "actor_critic": ActorCritic,
    "evolution": Evolution,
}


def learner_for(config: Config, spaces: Spaces, backend: Backend) -> Learner[Any]:
    kind = LEARNERS[config.algorithm.loss_type]
    learner = kind(config.algorithm, config.model, spaces, config.env.frame_stack, backend, config.seed)
    learner.starts_trained = bool(config.runner.init_from)
    return learner
