"""The first weights of a run, which may come from another run or from a user's files."""

from embodied_sac.agents.learner import Learner
from embodied_sac.agents.train_state import TrainState
from embodied_sac.collection.episodes import EpisodeTracker
from embodied_sac.config.schema import Config
from embodied_sac.errors import blamed_on, require
from embodied_sac.networks.readers import Readers
from embodied_sac.runs.folder import RunFolder, differences
from embodied_sac.sources.state import SourceState
from embodied_sac.spaces import Spaces
from embodied_sac.training.checkpoints import Checkpoint, read_checkpoint, write_checkpoint
from embodied_sac.training.policy import chosen_checkpoint

DEFINING_KEYS = (
    "env.frame_stack",
    "model.activation",
    "model.critic_activation",
    "model.num_q_heads",
    "model.critic_layer_norm",
    "model.block_expansion",
    "model.normalize_observations",
)
"""These keys give weights their meaning, as do the agent's own `defining_keys`."""


def find_weights(learner: Learner) -> TrainState | None:
    """Return the first state of a new run, if it comes from outside the run."""
    config = learner.config
    if not config.runner.init_from:
        return learner.initial_state() if _stores_weights(config) else None
    with blamed_on("runner.init_from"):
        folder = RunFolder(config.runner.init_from)
        other, record = folder.read()
        learner.spaces.require_same(Spaces.from_plain(record.spaces), "the env", "that run")
        defining = {*DEFINING_KEYS, *(f"algorithm.{key}" for key in config.algorithm.defining_keys)}
        changed = sorted(differences(other, config).items(), key=lambda item: not item[0].endswith("loss_type"))
        for key, (theirs, ours) in changed:
            require(key not in defining, f"Its model differs: {key} is {theirs} there, {ours} here.")
        for side, theirs, ours in zip(
            Readers._fields, Readers.of(other.model, learner.spaces), learner.agent.readers, strict=True
        ):
            require(theirs == ours, f"Its model differs: the parts for the {side} are {theirs} there, {ours} here.")
        return learner.warm_started(chosen_checkpoint(folder, "final").learner, other.to_plain()["algorithm"])


def store_weights(folder: RunFolder, state: TrainState | None) -> None:
    """Keep the first state in the run's folder, so that the run never needs its source again."""
    if state:
        write_checkpoint(folder.initial, Checkpoint(state, SourceState(EpisodeTracker.none_yet(0), 0)))


def first_state(learner: Learner, folder: RunFolder) -> TrainState:
    is_stored = _stores_weights(learner.config)
    return learner.restored(read_checkpoint(folder.initial).learner if is_stored else learner.initial_state())


def _stores_weights(config: Config) -> bool:
    return bool(config.runner.init_from) or config.model.has_own_modules
