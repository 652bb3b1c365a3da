"""Which parts of an observation the actor reads, and which the critics read."""

from typing import NamedTuple, Self

from embodied_sac.config.schema import ModelConfig
from embodied_sac.errors import require
from embodied_sac.spaces import Spaces, is_privileged, parts_under


class Readers(NamedTuple):
    """The names of the parts that each side reads, in the observation's order."""

    actor: list[str]
    critics: list[str]

    @classmethod
    def of(cls, model: ModelConfig, spaces: Spaces) -> Self:
        names = list(spaces.observation)
        if model.actor_keys == "auto":
            actor = [name for name in names if not is_privileged(name)]
            require(
                actor,
                "The actor would read nothing, because the observation has only the critics' parts: "
                f"{', '.join(names)}. To let it read those, say model.actor_keys=null.",
            )
        else:
            actor = parts_under(model.actor_keys, names, "model.actor_keys") if model.actor_keys else names
        return cls(actor, parts_under(model.critic_keys, names, "model.critic_keys") if model.critic_keys else names)

    @property
    def either(self) -> set[str]:
        return {*self.actor, *self.critics}
