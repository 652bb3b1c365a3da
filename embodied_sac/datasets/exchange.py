"""Importing a file as a buffer, and exporting a buffer. The source is only read; the result appears whole or not."""

import re
from pathlib import Path

from embodied_sac.datasets import d4rl, minari
from embodied_sac.datasets.source import require_fits
from embodied_sac.errors import InputError, require
from embodied_sac.files import new_folder
from embodied_sac.replay.buffer import TrajectoryReplayBuffer
from embodied_sac.replay.maintenance import holding, new_buffer
from embodied_sac.replay.store import find_buffer
from embodied_sac.spaces import Spaces


def import_dataset(path: Path, destination: Path, env: Spaces | None, time_limit: int | None) -> str:
    """With an `env`, the data must fit its spaces."""
    folder = minari.find(path)
    require(folder or path.is_file(), f"{path} is neither a Minari dataset (with data/metadata.json) nor a D4RL file.")
    try:
        with minari.read(folder) if folder else d4rl.read(path, time_limit) as source:
            spaces = env or source.spaces
            spaces.require_same(source.spaces, "the env", "the file, from its first episode on")
            with new_buffer(destination, spaces, [path]) as buffer:
                for steps in source.pieces:
                    name = f"episode{'_' if folder else ' '}{steps.episode[0, 0]}"
                    require_fits(steps, spaces, name)
                    try:
                        buffer.add(steps)
                    except InputError as error:
                        raise InputError(f"In {name}, {error}") from error
                require(len(buffer), "It has no transitions.")
    except InputError as error:
        raise InputError(f"{path} was not imported. {error}") from error
    return "\n".join([holding(destination), *source.notes])


def export_dataset(path: Path, destination: Path) -> str:
    buffer = TrajectoryReplayBuffer(find_buffer(path), cache_size=0)
    require(len(buffer), f"{buffer.path} is empty.")
    # Minari's ids are of these characters, and end in a version.
    name = re.sub(r"[^-\w]", "_", destination.absolute().name)
    with new_folder(destination, [buffer.path]) as partial:
        minari.write(buffer, partial, name if re.search(r".-v\d+$", name) else f"{name}-v0")
    opening = f"minari.MinariDataset({str(destination / 'data')!r})"
    return f"{destination} holds {buffer.num_transitions:,} steps. To open it: {opening}"
