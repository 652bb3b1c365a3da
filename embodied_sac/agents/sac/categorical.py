"""A critic that gives a distribution over the return, on a fixed support of atoms (Bellemare et al. 2017)."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Categorical:
    """The `atoms` lie evenly from `-limit` to `limit`."""

    atoms: int
    limit: float

    def support(self, like: Tensor) -> Tensor:
        return torch.linspace(-self.limit, self.limit, self.atoms, device=like.device)

    def mean(self, logits: Tensor) -> Tensor:
        return (logits.softmax(-1) * self.support(logits)).sum(-1)

    def aggregated(self, logits: Tensor, how: str) -> Tensor:
        """Reduce the critics `[E, B, atoms]` to probabilities `[B, atoms]`: their mixture, or the lowest critic's."""
        if how == "mean":
            return logits.softmax(-1).mean(0)
        is_lowest = self.mean(logits).argmin(0) == torch.arange(len(logits), device=logits.device)[:, None]
        return (logits.softmax(-1) * is_lowest[..., None]).sum(0)

    def projected(self, values: Tensor, probabilities: Tensor) -> Tensor:
        """Split the probability of each of the `values` `[B, atoms]` between the two nearest atoms (equation 7)."""
        spacing = 2 * self.limit / (self.atoms - 1)
        place = (values.clamp(-self.limit, self.limit) + self.limit) / spacing
        # These are stacked so that compiled code works them out once, and not again for each atom.
        place, probabilities = torch.stack([place, probabilities])
        distance = (place[..., None] - torch.arange(self.atoms, device=place.device).float()).abs()
        return (probabilities[..., None] * (1 - distance).clamp(min=0)).sum(1)


def cross_entropy(logits: Tensor, target: Tensor) -> Tensor:
    """Every critic `[E, B, atoms]` is fitted to the one target distribution `[B, atoms]`."""
    return -(target * logits.log_softmax(-1)).sum(-1).mean()
