"""Moving tensors between the host and a device, and keeping a device's arithmetic repeatable."""

import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree


def moved(tensor: Tensor, device: str | torch.device) -> Tensor:
    """Return `tensor` on `device`. A copy to a GPU is queued from pinned memory, so the host does not wait for it."""
    if tensor.is_cpu and torch.device(device).type == "cuda":
        return tensor.contiguous().pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def to_device(tree: Any, device: str | torch.device) -> Any:
    return pytree.tree_map_only(Tensor, lambda tensor: moved(tensor, device), tree)


def copied_to[T](value: T, device: torch.device) -> T:
    """Return a deep copy of any object, in which the tensors that were on the host are on `device`."""

    class Moving(TorchFunctionMode):
        def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            if function is Tensor.__deepcopy__ and args[0].is_cpu:
                return args[0].to(device)
            return function(*args, **kwargs or {})

    with Moving():
        return deepcopy(value)


def simulator_device(device: str) -> str:
    """Spell out a `device` key for a simulator, which may need the number of its GPU."""
    if device == "auto":
        return "cuda:0" if torch.cuda.is_available() else "cpu"
    return "cuda:0" if device == "cuda" else device


def where_rows(mask: Tensor, chosen: Tensor, other: Tensor) -> Tensor:
    """Take the rows of `chosen` where `mask` `[N]` is true. Indexing by the mask would wait for the device."""
    return torch.where(mask.reshape(-1, *[1] * (other.ndim - 1)), chosen, other)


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


@contextmanager
def keeping_generators() -> Iterator[None]:
    """Put the global generators of Python, NumPy and torch back as they were, after the `with` block."""
    of_python, of_numpy = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)):
            yield
    finally:
        random.setstate(of_python)
        np.random.set_state(of_numpy)
