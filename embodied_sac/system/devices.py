"""Moving tensors between the host and a device, and keeping a device's arithmetic repeatable."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree


def moved(tensor: Tensor, device: str | torch.device) -> Tensor:
    """Return `tensor` on `device`. A copy to a GPU is queued from pinned memory, so the host does not wait for it."""
    if tensor.is_cpu and torch.device(device).type == "cuda":
        return tensor.contiguous().pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def to_device(tree: Any, device: str | torch.device) -> Any:
    return pytree.tree_map_only(Tensor, lambda tensor: moved(tensor, device), tree)


@contextmanager
def cudnn_settings(**values: bool) -> Iterator[None]:
    """Set some flags of `torch.backends.cudnn` for the `with` block. `cudnn.flags` would reset all other flags too."""
    with ExitStack() as stack:
        for name, value in values.items():
            stack.callback(setattr, torch.backends.cudnn, name, getattr(torch.backends.cudnn, name))
            setattr(torch.backends.cudnn, name, value)
        yield


@contextmanager
def repeatable_arithmetic() -> Iterator[None]:
    """Make convolutions deterministic, and convolutions and matrix products fully precise, for the `with` block.

    By default cuDNN convolves in TF32, with algorithms whose results vary. The user's script may also have asked for
    less precise matrix products.
    """
    with cudnn_settings(deterministic=True, benchmark=False, allow_tf32=False), ExitStack() as stack:
        if (before := torch.get_float32_matmul_precision()) != "highest":
            stack.callback(torch.set_float32_matmul_precision, before)
            torch.set_float32_matmul_precision("highest")
        yield


@contextmanager
def one_thread() -> Iterator[None]:
    """Let torch compute on the calling thread alone, for the `with` block."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)
