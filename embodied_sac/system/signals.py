"""Turning SIGINT, SIGTERM and SIGHUP into a `Stopped` exception, raised only where it can do no harm."""

import _thread
import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType
from typing import Any, Self

from embodied_sac.errors import Stopped

INSIST_AFTER_SECONDS = 1.0
"""A second signal interrupts even a deferred section. Within this time of the first, it is ignored as a duplicate."""
REQUEUE_SECONDS = 5.0
"""How long a job that Slurm has stopped with SIGTERM waits to learn that it is being preempted."""


def preemption_signal() -> signal.Signals | None:
    """Return the signal on which submitit requeues this job, if submitit runs it."""
    if type(getattr(signal.getsignal(signal.SIGTERM), "__self__", None)).__module__.startswith("submitit."):
        return signal.Signals["SIG" + os.environ.get("SUBMITIT_PREEMPT_SIGNAL", "USR2")]
    return None


def stop_signals() -> list[signal.Signals]:
    if preemption := preemption_signal():
        return [signal.SIGINT, signal.SIGTERM, preemption]
    # Under nohup, a lost terminal is no reason to stop.
    return [signal.SIGINT, signal.SIGTERM, *[signal.SIGHUP] * (signal.getsignal(signal.SIGHUP) != signal.SIG_IGN)]


@contextmanager
def keeping_handlers(*numbers: signal.Signals) -> Iterator[None]:
    """Restore these signals' handlers after the `with` block. Ray and Isaac Sim install some that exit at once."""
    handlers = {number: signal.getsignal(number) for number in numbers}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            if handler is not None and threading.current_thread() is threading.main_thread():
                signal.signal(number, handler)


class StopRequests:
    """A context in which a stop signal, or the appearance of `stop_file`, raises `Stopped` in the main thread.

    On exit, the signal is passed on to the Python handler that was installed before, if any. That lets submitit requeue
    the job.
    """

    def __init__(self, stop_file: Path | None = None) -> None:
        self.number: int | None = None
        self._stop_file = stop_file
        self._requested_at = 0.0
        self._deferring = 0
        self._previous: dict[int, Any] = {}
        self._left = threading.Event()
        self._preemption = preemption_signal()

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._previous = {number: signal.signal(number, self._handle) for number in stop_signals()}
            if self._stop_file:
                threading.Thread(target=self._watch, args=(self._stop_file,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._left.set()
        deadline = time.monotonic() + REQUEUE_SECONDS
        while self._preemption and self.number == signal.SIGTERM and time.monotonic() < deadline:
            time.sleep(0.05)
        for number, handler in self._previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
        handler = self._previous.get(self.number or 0)
        if callable(handler) and handler is not signal.default_int_handler:
            handler(self.number, None)

    def also_on(self, number: int) -> None:
        if self._previous:
            self._previous[number] = signal.signal(number, self._handle)

    def requested(self) -> bool:
        return self.number is not None

    def check(self) -> None:
        if self.number is not None:
            raise Stopped(self.number)

    @contextmanager
    def deferred(self) -> Iterator[None]:
        """Postpone stopping: a signal that arrives inside this context raises `Stopped` only at the next `check`."""
        self._deferring += 1
        try:
            yield
        finally:
            self._deferring -= 1

    def _handle(self, number: int, _: FrameType | None) -> None:
        if self.number is None:
            self.number, self._requested_at = number, time.monotonic()
            if not self._deferring:
                self.check()
        elif self._preemption and number != signal.SIGINT:
            # Slurm sends both SIGTERM and the preemption signal, in either order. Neither may interrupt saving.
            self.number = number if number == self._preemption else self.number
        elif time.monotonic() - self._requested_at > INSIST_AFTER_SECONDS:
            self.check()

    def _watch(self, stop_file: Path) -> None:
        while not self._left.wait(0.2) and self.number is None:
            if stop_file.exists():
                # A launcher may have blocked the real signal, as Ray does.
                _thread.interrupt_main(signal.SIGINT)
                return
