"""Falling back to one thread while other processes compete for the cores.

The threads of an update wait for each other dozens of times a millisecond. If one of them must share its core, the
update is several times slower than it would be on a single thread.
"""

import time
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from embodied_sac.networks.compiler import CompileError
from embodied_sac.networks.execution import Scan
from embodied_sac.system.devices import one_thread

WINDOW_SECONDS = 0.5
LOST_CORES = 0.35
"""The threads count as disturbed if they get this much less than a core each, in all, over a window."""
TOLERATED_WINDOWS = 4
"""A disturbance of fewer windows in a row, such as the start of a logger's process, is ignored."""
PATIENCE = 20
"""One thread is used for as long as the disturbance has lasted, but at most this many windows. Then all are tried."""
COMPARED_UPDATES = 32

Result = tuple[Any, dict[str, Tensor]]


@dataclass
class _Window:
    """The seconds that some updates took, on the clock and on all cores together."""

    updates: int = 0
    wall: float = 0.0
    cpu: float = 0.0

    @property
    def seconds_an_update(self) -> float:
        return self.wall / max(self.updates, 1)

    @contextmanager
    def counting(self, updates: int) -> Iterator[None]:
        wall, cpu = time.perf_counter(), time.process_time()
        yield
        self.updates += updates
        self.wall += time.perf_counter() - wall
        self.cpu += time.process_time() - cpu


class YieldingScan:
    """A `Scan` on several threads that gives way to one on a single thread, without changing any result.

    Libraries divide their work by its shapes alone, but some then add up in another order. So the first updates of each
    variant are made both ways, and the single thread is given up for good unless every bit agrees.
    """

    def __init__(self, many: Scan, single: Scan, threads: int) -> None:
        self._many, self._threads = many, threads
        self._single: Scan | None = single
        self._compared = Counter[Hashable]()
        self._window, self._single_window = _Window(), _Window()
        self._disturbed_windows, self._single_seconds = 0, 0.0

    def prepare(self, state: Any, inputs: Any, variant: Hashable) -> str:
        """Compile for all threads. The single thread's library is compiled when it is first needed."""
        return self._many.prepare(state, inputs, variant)

    def __call__(self, state: Any, inputs: Any, variants: Sequence[Hashable]) -> Result:
        if self._window.wall >= WINDOW_SECONDS:
            self._choose()
        if not self._single or self._single_window.wall >= self._single_seconds:
            with self._window.counting(len(variants)):
                return self._many(state, inputs, variants)
        if any(self._compared[variant] < COMPARED_UPDATES for variant in variants):
            return self._on_both(self._single, state, inputs, variants)
        with self._single_window.counting(len(variants)), one_thread():
            return self._single(state, inputs, variants)

    def _choose(self) -> None:
        window, self._window = self._window, _Window()
        is_disturbed = window.cpu / window.wall < self._threads - LOST_CORES
        self._disturbed_windows = self._disturbed_windows + 1 if is_disturbed else 0
        is_slower = window.seconds_an_update > self._single_window.seconds_an_update
        if self._disturbed_windows >= TOLERATED_WINDOWS and is_slower:
            self._single_seconds, self._single_window = min(self._disturbed_windows, PATIENCE) * window.wall, _Window()
            self._disturbed_windows += min(self._disturbed_windows, PATIENCE)

    def _on_both(self, single: Scan, state: Any, inputs: Any, variants: Sequence[Hashable]) -> Result:
        result, agree = self._many(state, inputs, variants), False
        with suppress(CompileError), one_thread():
            pairs = zip(pytree.tree_leaves(result), pytree.tree_leaves(single(state, inputs, variants)), strict=True)
            agree = all(torch.equal(*pair) for pair in pairs)
        self._compared.update(variants)
        self._single = single if agree else None
        return result
