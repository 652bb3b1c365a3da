"""`metrics.jsonl`."""

import json
import mmap
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from embodied_sac.files import is_shared, replacing

Row = dict[str, float]

BYTES_AT_ONCE = 1 << 24


class MetricsFile:
    def __init__(self, path: Path, size: int, kept: Sequence[Row] = ()) -> None:
        """Cut off what lies past `size`, the file's length at the checkpoint, since it is about to be written again.
        The `kept` rows will not be, so they follow."""
        self.whole_bytes = _whole_lines(path, size)
        """How much of the file was left as it was."""
        if kept or is_shared(path):
            with replacing(path) as partial, partial.open("wb") as new:
                for first in range(0, self.whole_bytes, BYTES_AT_ONCE):
                    with path.open("rb") as old:
                        new.write(os.pread(old.fileno(), min(BYTES_AT_ONCE, self.whole_bytes - first), first))
                new.write(_lines(kept))
        self._file = path.open("a+b")
        self.size = self._file.truncate(self.whole_bytes + len(_lines(kept)))

    def write(self, rows: list[Row]) -> None:
        self.size += self._file.write(_lines(rows))
        self._file.flush()

    def sync(self) -> None:
        os.fsync(self._file.fileno())

    def close(self) -> None:
        self._file.close()


def evaluations_after(path: Path, size: int) -> list[Row]:
    """Return the rows of the evaluations that lie past the first `size` bytes."""
    rows = []
    with suppress(FileNotFoundError), path.open("rb") as file:
        file.seek(size)
        for line in file:
            if b'"eval/return"' in line:
                with suppress(ValueError):
                    rows.append(json.loads(line))
    return rows


def _lines(rows: Sequence[Row]) -> bytes:
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def _whole_lines(path: Path, size: int) -> int:
    """Return the length of the whole lines within the first `size` bytes."""
    if not (size and path.exists() and path.stat().st_size):
        return 0
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.rfind(b"\n", 0, size) + 1
