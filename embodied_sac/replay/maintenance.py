"""Describing, checking and salvaging a stored buffer, which is only read."""

import shutil
from pathlib import Path

from embodied_sac.errors import InputError
from embodied_sac.files import PARTIAL, publish, readable_size, require_writable
from embodied_sac.replay.buffer import TrajectoryReplayBuffer
from embodied_sac.replay.layout import select, unpack
from embodied_sac.replay.shard import FORMAT_VERSION
from embodied_sac.replay.store import Survey, find_buffer, survey


def info(path: Path) -> str:
    found = survey(find_buffer(path)).require_sound()
    lines = {"buffer": str(found.folder), "format version": str(FORMAT_VERSION), "holds": _contents(found)}
    if found.shards:
        steps = [shard.block["steps"].array for shard in found.shards]
        terminated = sum(int(rows["terminated"].sum()) for rows in steps)
        ended = sum(int((rows["terminated"] | rows["truncated"]).sum()) for rows in steps)
        mean = sum(rows["reward"].sum() for rows in steps) / sum(map(len, steps))
        low, high = min(rows["reward"].min() for rows in steps), max(rows["reward"].max() for rows in steps)
        lines |= {
            "trajectories": f"numbers {found.span[0]} to {found.span[-1]}",
            "episodes": f"{ended:,} ended ({terminated:,} terminated, {ended - terminated:,} truncated)",
            "reward": f"mean {mean:.4g}, from {low:.4g} to {high:.4g}",
            "spaces": str(found.shards[-1].spaces),
        }
    return "\n".join(f"{name:<15} {value}" for name, value in lines.items())


def verify(path: Path) -> str:
    found = survey(find_buffer(path)).require_sound()
    return f"{found.folder} is sound: {_contents(found)}."


def salvage(source: Path, destination: Path) -> str:
    """Copy every sound shard's trajectories into a new buffer. An episode that runs into a gap is cut there."""
    found = survey(find_buffer(source))
    if destination.exists():
        raise InputError(f"{destination} exists already. Name a new folder.")
    if not found.shards:
        raise InputError(f"{found.folder} has no sound shard.")
    partial = destination.with_name(destination.name + PARTIAL)
    require_writable(partial)
    shutil.rmtree(partial, ignore_errors=True)
    try:
        with TrajectoryReplayBuffer(partial, cache_size=0, spaces=found.shards[-1].spaces) as buffer:
            for shard in found.shards:
                for number in shard.span:
                    buffer.add(unpack(select(shard.read, number)))
        publish(partial, destination)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    left_out = [f"  {problem}" for problem in found.problems]
    return "\n".join([f"{destination} holds {_contents(survey(destination))}.", *left_out])


def _contents(found: Survey) -> str:
    transitions = sum(len(shard.block["steps"].array) for shard in found.shards)
    size = readable_size(sum(shard.size for shard in found.shards))
    return f"{len(found.span):,} trajectories, {transitions:,} transitions, {len(found.shards):,} shards, {size}"
