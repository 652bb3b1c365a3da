"""Compiling a function of tensors, including any gradients that it computes.

On a CPU the function becomes a shared library in a cache. Later runs load that library without a C++ compiler, and
without torch's compiler, which takes seconds to import. The library is built in a scratch folder and then renamed into
the cache, so a killed process cannot leave a partial one.
"""

import fcntl
import hashlib
import logging
import os
import shutil
import sys
import tempfile
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
import xxhash
from torch import Tensor

from embodied_sac.system.files import publish, sync

Program = Callable[[list[Tensor]], Sequence[Tensor]]

LIBRARY, CHECKSUM = "update.so", "checksum"
SMALLEST_SHARED = 16_384
"""A loop over fewer numbers than this runs on one thread."""


class CompileError(RuntimeError):
    pass


def has_compiler() -> bool:
    return shutil.which(os.environ.get("CXX", "clang++" if sys.platform == "darwin" else "g++")) is not None


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "embodied-sac"
    return Path(os.environ.get("EMBODIED_SAC_CACHE") or default).absolute()


def compiled(program: Program, example: list[Tensor], identity: str) -> Program:
    """Compile `program` for inputs like `example`: to a cached library on a CPU, or to kernels on a GPU.

    `identity` is the cache key, and must differ between any two programs or machines that should not share a library.
    """
    try:
        with warnings.catch_warnings(action="ignore"):
            if not example[0].is_cpu:
                return kernels(program, example)
            return _library(program, example, identity)
    except Exception as error:
        raise CompileError(str(error).strip().partition("\n")[0]) from error


def kernels(program: Program, example: list[Tensor]) -> Program:
    """Compile `program` to GPU kernels in this process.

    No library is built, because that would need the CUDA toolkit, and a CUDA graph removes the call overhead anyway.
    """
    from torch import _inductor

    # Without `deterministic`, kernels are chosen by timing them, and two processes may round differently.
    function: Any = _inductor.compile(_traced(program, example), list(example), {"deterministic": True})
    function(*example)
    return lambda tensors: function(*tensors)


def _library(program: Program, example: list[Tensor], identity: str) -> Program:
    # This file's source is part of the key, because it holds the compiler's options.
    key = hashlib.sha256(f"{identity} {torch.__version__}".encode() + Path(__file__).read_bytes())
    folder = cache_folder() / key.hexdigest()[:32]
    if not _is_sound(folder):
        folder.parent.mkdir(parents=True, exist_ok=True)
        # When jobs run in parallel, one compiles and the others wait for it.
        with folder.with_suffix(".lock").open("ab") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not _is_sound(folder):
                shutil.rmtree(folder, ignore_errors=True)
                _build(program, example, folder)
    runners: Any = torch._C._aoti
    return runners.AOTIModelContainerRunnerCpu(str(folder / LIBRARY), 1).run


def _is_sound(folder: Path) -> bool:
    """Tell whether the cached library exists and matches its checksum. A truncated one would crash the process."""
    try:
        return (folder / CHECKSUM).read_bytes() == _checksum(folder)
    except OSError:
        return False


def _checksum(folder: Path) -> bytes:
    return xxhash.xxh3_64_hexdigest((folder / LIBRARY).read_bytes()).encode()


def _traced(program: Program, example: list[Tensor]) -> "torch.fx.GraphModule":
    from torch.fx.experimental.proxy_tensor import make_fx

    def contiguous(*tensors: Tensor) -> list[Tensor]:
        return [output.contiguous() for output in program(list(tensors))]

    return make_fx(contiguous, tracing_mode="fake")(*example)


def _build(program: Program, example: list[Tensor], folder: Path) -> None:
    from torch._inductor import aot_compile
    from torch._inductor.runtime.cache_dir_utils import temporary_cache_dir

    # This logger would warn that no CUDA runtime is found, which a library for a CPU does not need.
    logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)
    graph = _traced(program, example)
    for abandoned in folder.parent.glob(f"{folder.name}.build-*"):
        shutil.rmtree(abandoned, ignore_errors=True)
    with tempfile.TemporaryDirectory(prefix=f"{folder.name}.build-", dir=folder.parent) as scratch:
        built = Path(scratch) / "built"
        built.mkdir()
        options = {
            "aot_inductor.output_path": str(built / LIBRARY),
            "aot_inductor.precompile_headers": False,
            "cpp_cache_precompile_headers": False,
            # torch would otherwise compile a trial program for each instruction set that the processor has.
            "cpp.vec_isa_ok": True,
            # The wrapper only calls the kernels, which are optimised in any case.
            "aot_inductor.compile_wrapper_opt_level": "O0",
            "cpp.min_chunk_size": SMALLEST_SHARED // torch.get_num_threads(),
        }
        with temporary_cache_dir(str(Path(scratch) / "inductor")):
            aot_compile(graph, tuple(example), options=options)
        (built / CHECKSUM).write_bytes(_checksum(built))
        for path in built.iterdir():
            sync(path)
        publish(built, folder)
