"""Moving tensors between the host and a device."""

from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree


def moved(tensor: Tensor, device: str | torch.device) -> Tensor:
    """A copy to a GPU is queued from pinned memory, so the host does not wait for it."""
    if tensor.is_cpu and torch.device(device).type == "cuda":
        return tensor.contiguous().pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def to_device(tree: Any, device: str | torch.device) -> Any:
    return pytree.tree_map_only(Tensor, lambda tensor: moved(tensor, device), tree)
