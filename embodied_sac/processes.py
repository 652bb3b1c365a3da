"""An object in a process of its own, which ends when its owner does."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any

import cloudpickle

from embodied_sac.errors import InputError, RunError, in_a_line

GRACE_SECONDS = 10.0
"""How long a child has to close what it holds, before it is killed."""


class Child:
    """`build()` makes the object there, and is the first call whose `result` is due. Calls are answered in order.

    It is a fresh interpreter: a fork would inherit threads and GL contexts, and `spawn` runs the user's script again.
    """

    def __init__(self, name: str, build: Callable[[], Any]) -> None:
        self.name = name
        try:
            pickled = cloudpickle.dumps(build)
        except Exception as error:
            raise InputError(f"The env cannot be sent to {name}, another process: {error}") from error
        self.connection, theirs = Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-m", __name__, str(theirs.fileno()), str(os.getpid())],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env={"OMP_NUM_THREADS": "1"} | os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
                start_new_session=True,
            )
        self._send(pickled)

    def submit(self, method: str, *arguments: Any) -> None:
        self._send(cloudpickle.dumps((method, arguments)))

    def result(self) -> Any:
        try:
            value, error = self.connection.recv()
        except (EOFError, ConnectionError):
            self.close()
            raise RunError(f"{self.name} died, with exit status {self._process.returncode}.") from None
        if error:
            raise error if isinstance(error, InputError) else RunError(f"In {self.name}: {error}")
        return value

    def call(self, method: str, *arguments: Any) -> Any:
        self.submit(method, *arguments)
        return self.result()

    def close(self) -> None:
        self.connection.close()
        try:
            self._process.wait(GRACE_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

    def _send(self, message: bytes) -> None:
        # If it has died, `result` says so.
        with suppress(ConnectionError):
            self.connection.send_bytes(message)


def portable(error: BaseException) -> BaseException:
    """An error that any process can unpickle, with the message of this one."""
    return error if type(error) in (InputError, RunError) else RunError(in_a_line(error))


def _serve(connection: Connection) -> None:
    try:
        served = connection.recv()()
    except Exception as error:
        connection.send((None, portable(error)))
        return
    with closing(served):
        connection.send((None, None))
        while True:
            method, arguments = connection.recv()
            try:
                answer: tuple[Any, Any] = (getattr(served, method)(*arguments), None)
            except Exception as error:
                answer = (None, portable(error))
            connection.send(answer)


def _outlive_briefly(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.2)
    time.sleep(GRACE_SECONDS)
    os._exit(1)


if __name__ == "__main__":
    # A scheduler signals every process of a job, and it is for the owner to stop them in order.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR2):
        signal.signal(number, lambda *_: None)
    threading.Thread(target=_outlive_briefly, args=(int(sys.argv[2]),), daemon=True).start()
    with suppress(EOFError, ConnectionError):
        _serve(Connection(int(sys.argv[1])))
