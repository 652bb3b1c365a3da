"""Writes that survive a kill or a power cut, and locks that end with their process."""

import fcntl
import os
import time
from pathlib import Path
from typing import BinaryIO

from embodied_sac.errors import InputError

PARTIAL = ".partial"
LOCK = ".lock"


def write_atomically(path: Path, content: bytes | memoryview) -> None:
    """Afterwards `path` holds `content` durably. Interrupted anywhere, it holds what it held before."""
    partial = path.with_name(path.name + PARTIAL)
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        publish(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def publish(partial: Path, path: Path) -> None:
    """Rename, durably."""
    partial.replace(path)
    sync(path.parent)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def lock(folder: Path) -> BinaryIO:
    """Become the only writer of `folder`, until the returned file is closed or the process ends."""
    folder.mkdir(parents=True, exist_ok=True)
    file = (folder / LOCK).open("ab")
    # `is_locked` holds the lock for an instant, which must not turn a writer away.
    for _ in range(5):
        if _acquire(file, fcntl.LOCK_EX):
            return file
        time.sleep(0.02)
    file.close()
    raise InputError(f"{folder} is in use: another process, or another object in this one, is writing to it.")


def is_locked(folder: Path) -> bool:
    if not (folder / LOCK).exists():
        return False
    with (folder / LOCK).open("rb") as file:
        return not _acquire(file, fcntl.LOCK_SH)


def _acquire(file: BinaryIO, mode: int) -> bool:
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def readable_size(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:.3g} TB"
