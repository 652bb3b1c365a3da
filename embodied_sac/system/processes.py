"""Running an object in a child process, which ends when its parent does."""

import io
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import cached_property, partial
from multiprocessing.connection import Connection, Pipe
from typing import Any

import cloudpickle

from embodied_sac.errors import InputError, RunError, in_a_line
from embodied_sac.system.setup_steps import SetupSteps

GRACE_SECONDS = 10.0
"""A child has this many seconds to close its resources before it is killed."""
ORPHAN_SECONDS = 300.0
"""A child whose parent was killed is interrupted, and then has this many seconds to close its resources. The time is
long because a robot may be slow to park."""

Answer = tuple[Any, BaseException | None]
Reply = Callable[[], Any]
"""Calling a reply waits for the result of a call, and returns the result or raises the call's error."""


class Lost(RunError):
    """The process that was called has died."""


class Call:
    """A call is a method's name with its arguments. It is pickled once, however many processes it is sent to."""

    def __init__(self, method: str, *arguments: Any) -> None:
        self.method, self.arguments = method, arguments

    def on(self, served: Any) -> Any:
        return getattr(served, self.method)(*self.arguments)

    @cached_property
    def pickled(self) -> bytes:
        return packed((self.method, self.arguments))


class Child:
    """A child is a handle for calling an object that `build()` makes in a new process.

    Neither process waits for the other to read a message. If the parent hangs up or dies, the object's `interrupt`
    method is called, if it has one. The child is a fresh interpreter, because a fork would inherit threads and GL
    contexts, and `spawn` would run the user's script again.
    """

    def __init__(self, name: str, build: Callable[[], Any]) -> None:
        self.name, pickled = name, packed_env(name, build)
        (self.connection, theirs), (self._side, their_side) = Pipe(), Pipe()
        with theirs, their_side:
            descriptors = [theirs.fileno(), their_side.fileno()]
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, *map(str, descriptors), str(os.getpid())],
                pass_fds=descriptors,
                env={"OMP_NUM_THREADS": "1"} | os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
                start_new_session=True,
            )
        self.started = self._send(self.connection, pickled)

    def submit(self, call: Call, urgent: bool = False) -> Reply:
        """Queue a call and return its reply. Replies must be read in the order of their calls.

        An `urgent` call skips the queue and runs at once, in another thread of the child.
        """
        return self._send(self._side if urgent else self.connection, call.pickled)

    def insist(self) -> None:
        """Raise a KeyboardInterrupt in the call that the child is running, if there is one."""
        self._process.send_signal(signal.SIGUSR1)

    def hang_up(self) -> None:
        self.connection.close()
        self._side.close()

    def close(self) -> None:
        self.hang_up()
        try:
            self._process.wait(GRACE_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

    def _send(self, connection: Connection, message: bytes) -> Reply:
        # If the process has died, reading the reply reports it.
        with suppress(ConnectionError):
            connection.send_bytes(message)
        return partial(self._answer, connection)

    def _answer(self, connection: Connection) -> Any:
        try:
            return unwrapped(self.name, connection.recv())
        except (EOFError, OSError):
            self.close()
            raise Lost(f"{self.name} died, with exit status {self._process.returncode}.") from None


class _Pickler(cloudpickle.CloudPickler):
    def reducer_override(self, value: Any) -> Any:
        # Pickling a tensor as a NumPy array takes a tenth of the time.
        if (torch := sys.modules.get("torch")) and type(value) is torch.Tensor and value.dtype is not torch.bfloat16:
            return torch.from_numpy, (value.numpy(force=True),)
        return super().reducer_override(value)


def packed(value: Any) -> bytes:
    _Pickler(memory := io.BytesIO()).dump(value)
    return memory.getvalue()


def packed_env(name: str, build: Callable[[], Any]) -> bytes:
    """Pickle `build` together with the setup steps that another process must repeat before calling it."""
    try:
        return packed((SetupSteps.of_this_process(), packed(build)))
    except Exception as error:
        raise InputError(f"The env cannot be sent to {name}, another process: {error}") from error


def built(packed_build: bytes) -> Any:
    """Repeat the setup steps that `packed_env` pickled, then call its `build` function and return the result."""
    steps, build = pickle.loads(packed_build)
    steps.repeat()
    return pickle.loads(build)()


def answer(served: Any, call: bytes) -> Answer:
    try:
        method, arguments = pickle.loads(call)
        return getattr(served, method)(*arguments), None
    except (Exception, KeyboardInterrupt) as error:
        return None, portable(error)


def unwrapped(name: str, answer: Answer) -> Any:
    value, error = answer
    if error:
        raise error if isinstance(error, InputError) else RunError(f"In {name}: {error}")
    return value


def portable(error: BaseException) -> BaseException:
    """Return an error that carries the message of `error` and that any process can unpickle."""
    return error if type(error) in (InputError, RunError) else RunError(in_a_line(error))


@contextmanager
def keeping_traceback() -> Iterator[None]:
    """Put an error's whole traceback into its message, because only the message reaches the parent process."""
    try:
        yield
    except (InputError, RunError):
        raise
    except Exception as error:
        raise RunError(traceback.format_exc().strip()) from error


def _serve(connection: Connection, side: Connection) -> None:
    calls, answers = queue.SimpleQueue[bytes](), queue.SimpleQueue[bytes]()
    hung_up = threading.Event()

    def read() -> None:
        with suppress(EOFError, OSError):
            while True:
                calls.put(connection.recv_bytes())
        hung_up.set()
        calls.put(b"")

    def write() -> None:
        with suppress(OSError):
            while True:
                connection.send_bytes(answers.get())

    def serve_urgent_calls() -> None:
        with suppress(EOFError, OSError):
            while True:
                side.send_bytes(packed(answer(served, side.recv_bytes())))
        getattr(served, "interrupt", bool)()

    def insist(*_: Any) -> None:
        if is_in_a_call:
            raise KeyboardInterrupt

    is_in_a_call = False
    signal.signal(signal.SIGUSR1, insist)
    for work in (read, write):
        threading.Thread(target=work, daemon=True).start()
    try:
        served = built(calls.get())
    except Exception as error:
        connection.send((None, portable(error)))
        return
    with closing(served):
        threading.Thread(target=serve_urgent_calls, daemon=True).start()
        answers.put(packed((None, None)))
        while (call := calls.get()) and not hung_up.is_set():
            is_in_a_call = True
            result = answer(served, call)
            is_in_a_call = False
            answers.put(packed(result))


def _exit_when_orphaned(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.2)
    time.sleep(GRACE_SECONDS)
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGUSR1)
    time.sleep(ORPHAN_SECONDS)
    os._exit(1)


if __name__ == "__main__":
    # A job scheduler signals every process of a job. Children ignore this, so the parent can stop them in order.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, lambda *_: None)
    threading.Thread(target=_exit_when_orphaned, args=(int(sys.argv[3]),), daemon=True).start()
    with suppress(ConnectionError):
        _serve(Connection(int(sys.argv[1])), Connection(int(sys.argv[2])))
