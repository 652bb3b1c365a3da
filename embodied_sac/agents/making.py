"""Making the agent that a config names, and refusing an env or a model that it cannot use."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from embodied_sac.agents.agent import Agent, Setup
from embodied_sac.config.agent import require_defaults
from embodied_sac.config.agent_types import agent_type
from embodied_sac.config.schema import Config
from embodied_sac.errors import require
from embodied_sac.randomness import Stream, reset_seed
from embodied_sac.spaces import Spaces
from embodied_sac.system.devices import keeping_generators


def make_agent(
    config: Config, spaces: Spaces, hidden_dtype: torch.dtype = torch.float32, loads_weight_files: bool = False
) -> Agent[Any, Any]:
    """Only a new run loads the files that `_weights_` names. A stored run has their content in its own folder."""
    kind, model = agent_type(config.algorithm), config.model
    if not loads_weight_files:
        specs: dict[str, Any] = {name: dict(getattr(model, name)) for name in ("encoder", "actor", "critic")}
        for spec in specs.values():
            spec.pop("_weights_", None)
        model = replace(model, **specs)
    require(
        kind.takes_discrete_actions or not spaces.discrete,
        f"{kind.__name__} needs continuous actions (a Box of floats), and this env has: {spaces}\n"
        "These take Discrete actions: algorithm=a2c, a3c, ppo, ac_lambda, reinforce, qac or es."
        + " An agent of your own says `takes_discrete_actions = True`."
        * bool(config.algorithm._target_),
    )
    require(
        kind.takes_continuous_actions or spaces.discrete,
        f"{kind.__name__} needs Discrete actions, and this env has: {spaces}",
    )
    env, is_warm_start = config.env, bool(config.runner.init_from)
    setup = Setup(model, spaces, env.frame_stack, env.num_envs, config.seed, is_warm_start, hidden_dtype)
    with seeded_globals(reset_seed(config.seed, Stream.WEIGHTS, 0)):
        agent: Agent[Any, Any] = kind(config.algorithm, setup)
    require(
        kind.takes_images or not agent.encoder.encoders,
        f"{kind.__name__} takes no images or encoders. Leave images out with env.observation_keys, or use "
        "algorithm=sac, ddpg, ppo or a2c.",
    )
    if "actor" not in agent.networks_made:
        require_defaults(config, f"with {kind.__name__}, which makes no actor from it", actor={})
    require(
        agent.actor_obeys_keys or len(agent.readers.actor) == len(spaces.observation),
        f"The actor is to read only {', '.join(agent.readers.actor)}, but {kind.__name__} does not make it with "
        "make_actor(outputs), which would leave the other parts out. Say model.actor_keys=null, or drop those parts "
        "with env.observation_keys.",
    )
    if "critic" not in agent.networks_made:
        unset: dict[str, Any] = {
            "critic": {},
            "critic_hidden_sizes": None,
            "critic_activation": None,
            "critic_keys": None,
        }
        why = f"here, because {kind.__name__} has no critic"
        require_defaults(config, why, num_q_heads=1, critic_layer_norm=False, critic_dropout=0.0, **unset)
    return agent


@contextmanager
def seeded_globals(seed: int) -> Iterator[None]:
    """Seed the global generators for a while. An agent may draw its first weights from them, as `torch.nn` does."""
    with keeping_generators():
        torch.default_generator.manual_seed(seed)
        random.seed(seed)
        np.random.seed(seed)
        yield
