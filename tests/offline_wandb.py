"""Reads back what W&B has stored offline."""

import json
import struct
from pathlib import Path

from wandb.proto.wandb_internal_pb2 import Record

BLOCK, HEADER = 32768, 7


def records(path):
    """A .wandb file is a LevelDB log: after a 7-byte preamble, records in fragments that keep within blocks."""
    content, position, data = path.read_bytes(), HEADER, b""
    while position + HEADER <= len(content):
        if (left := BLOCK - position % BLOCK) < HEADER:
            position += left
            continue
        _, size, kind = struct.unpack_from("<IHB", content, position)
        data += content[position + HEADER : position + HEADER + size]
        position += HEADER + size
        if kind in (1, 4):
            yield Record.FromString(data)
            data = b""


def sittings(folder):
    """For each time that the run in `folder` was started: its W&B id and group, config, rows and exit code."""

    def values(items):
        return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}

    found = []
    for path in sorted(Path(folder).glob("wandb/offline-run-*/*.wandb")):
        sitting = {"rows": []}
        for record in records(path):
            if record.HasField("run"):
                sitting |= {"run": record.run, "config": values(record.run.config.update)}
            elif record.HasField("history"):
                sitting["rows"].append(values(record.history.item))
            elif record.HasField("exit"):
                sitting["exit_code"] = record.exit.exit_code
        found.append(sitting)
    return found
