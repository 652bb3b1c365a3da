"""`metrics.jsonl`."""

import json
import os
from pathlib import Path

Row = dict[str, float]

LONGEST_ROW = 1 << 16


class MetricsFile:
    def __init__(self, path: Path, size: int) -> None:
        """What lies past `size`, the file's length at the checkpoint, is about to be written again, and is cut off."""
        self._file = path.open("a+b")
        size = min(size, path.stat().st_size)
        tail = os.pread(self._file.fileno(), min(size, LONGEST_ROW), max(0, size - LONGEST_ROW))
        self.size = self._file.truncate(size - len(tail.rpartition(b"\n")[2]))

    def write(self, rows: list[Row]) -> None:
        self.size += self._file.write("".join(json.dumps(row) + "\n" for row in rows).encode())
        self._file.flush()

    def sync(self) -> None:
        os.fsync(self._file.fileno())

    def close(self) -> None:
        self._file.close()
