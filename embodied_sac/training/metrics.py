"""`metrics.jsonl`, and its mirror in Weights & Biases."""

import json
import os
import queue
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from embodied_sac.config.schema import WandbConfig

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


class WandbMirror:
    """Talks to W&B from a thread, so that neither its start-up nor its failures hold up training."""

    def __init__(
        self, config: WandbConfig, folder: Path, run_id: str, run_config: dict[str, Any], warn: Callable[[str], None]
    ) -> None:
        self._config, self._folder, self._run_id, self._run_config, self._warn = (
            config,
            folder,
            run_id,
            run_config,
            warn,
        )
        self._queue: queue.SimpleQueue[Row | None] = queue.SimpleQueue()
        self._summary: dict[str, Any] = {}
        self._thread = threading.Thread(target=self._work, name="wandb", daemon=True)
        self._failed = False

    def write(self, rows: list[Row]) -> None:
        if self._thread.ident is None:
            self._thread.start()
        if not self._failed:
            for row in rows:
                self._queue.put(row)

    def close(self, summary: dict[str, Any]) -> None:
        if self._thread.ident is None and summary["status"] == "stopped":
            return
        self.write([])
        self._summary = summary
        self._queue.put(None)
        self._thread.join(timeout=10 if summary["status"] == "stopped" else 120)

    def _work(self) -> None:
        try:
            run = self._start()
            try:
                run.define_metric("*", step_metric="env_steps")
                while (row := self._queue.get()) is not None:
                    run.log(row)
                run.summary.update(self._summary)
            finally:
                run.finish(exit_code=int(self._summary.get("status", "failed") == "failed"))
        except Exception as error:
            self._failed = True
            self._warn(f"W&B logging has stopped ({error}). Training goes on, and metrics.jsonl has everything.")

    def _start(self) -> Any:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        import wandb

        config, offline = self._config, self._config.mode == "offline"
        return wandb.init(
            mode=config.mode,
            project=config.project,
            entity=config.entity,
            group=config.group,
            name=config.name or "/".join(self._folder.parts[-2:]),
            tags=config.tags,
            id=self._run_id,
            resume=None if offline else "allow",
            reinit="create_new",
            dir=self._folder,
            config=self._run_config,
            # The system monitor asks cloud metadata services about the machine.
            settings=wandb.Settings(console="off", silent=offline, x_disable_stats=offline, x_disable_meta=offline),
        )
