"""Deciding `device`, `precision`, `compile` and `threads`."""

import warnings

import torch

from embodied_sac.config.schema import Config
from embodied_sac.errors import require
from embodied_sac.networks.compiler import has_compiler
from embodied_sac.networks.execution import Backend, has_native_bf16
from embodied_sac.system.machine import usable_cores

WORTH_COMPILING = 10_000
"""From this many updates on, the time that is saved repays a compile with a cold cache."""
RAREST_COMPILED = 64
"""A learner without replay is compiled if it makes at least one update for this many transitions."""
MAX_AUTO_THREADS = 8


def choose_backend(config: Config, earlier: Backend | None, parallel_jobs: int) -> tuple[Backend, str]:
    """Choose a backend, and say why it compiles or not. An `auto` keeps its `earlier` value if this machine can."""
    is_light = _is_light(config)
    if is_light and config.device == "auto":
        device = "cpu"
    elif config.device == "auto":
        device = earlier.device if earlier and not _problem(earlier.device) else "cuda"
        if problem := _problem(device):
            device = "cpu"
            if _usable_gpus():
                warnings.warn(f"The run uses the CPU, because {problem}.", stacklevel=1)
    else:
        device = config.device
        problem = _problem(device)
        require(not problem, f"device is {device}, but {problem}.")

    precision: str = config.precision
    if not config.replay and precision == "auto":
        precision = "fp32"
    elif precision == "auto":
        precision = "bf16" if has_native_bf16(device) and (not earlier or earlier.precision == "bf16") else "fp32"

    is_kept = config.threads == "auto" and earlier and earlier.threads <= usable_cores()
    threads = earlier.threads if earlier and is_kept else learners_cores(config, parallel_jobs)

    if config.whole_episodes:
        return Backend(device, precision, False, threads), "whole episodes differ in length, so they are never compiled"
    per_round = config.algorithm.updates_per_round(config.env.round_transitions)
    updates = config.runner.total_steps * per_round // config.env.round_steps
    if config.compile != "auto":
        require(
            has_compiler() or not config.compile or earlier,
            "compile is true, but there is no C++ compiler. Install g++, point CXX at one, or use compile=auto.",
        )
        compiled, reason = config.compile, "as asked"
    elif earlier:
        compiled, reason = earlier.compile, "as before"
    elif not has_compiler():
        compiled, reason = False, "no C++ compiler was found"
    elif is_light and per_round * RAREST_COMPILED < config.env.round_transitions:
        compiled, reason = False, "its few updates take little of the time"
    else:
        compiled = updates >= WORTH_COMPILING
        reason = f"a {'long' if compiled else 'short'} run of {updates:,} updates"
    return Backend(device, precision, compiled, threads), reason


def learners_cores(config: Config, parallel_jobs: int) -> int:
    """Return the number of cores that the updates may use."""
    if config.threads != "auto":
        return config.threads
    spare = 1 if _is_light(config) else usable_cores() // parallel_jobs - config.local_workers
    return max(1, min(spare, torch.get_num_threads(), MAX_AUTO_THREADS))


def _is_light(config: Config) -> bool:
    """Without replay the updates are small, unless many envs scale them. One thread of a CPU does small ones best."""
    return not config.replay and config.algorithm.hints.scale == 1


def _problem(device: str) -> str | None:
    """Say why the device cannot be used. torch counts a GPU even if it has no kernels for it, so one is tried."""
    if device == "cpu":
        return None
    if int(device.partition(":")[2] or 0) >= _usable_gpus():
        return f"torch sees {_usable_gpus()} usable CUDA devices"
    try:
        ones = torch.ones(2, 2, device=device)
        (ones @ ones).sum().item()
    except (RuntimeError, AssertionError) as error:
        return f"this torch cannot compute on the GPU ({str(error).strip().splitlines()[0]})"
    return None


def _usable_gpus() -> int:
    # The count alone includes GPUs whose driver is too old for this torch.
    return torch.cuda.device_count() if torch.cuda.is_available() else 0
