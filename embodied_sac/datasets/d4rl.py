"""D4RL's files, in which all episodes follow one another in flat datasets."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np

from embodied_sac.datasets import hdf5
from embodied_sac.datasets.source import Source, piece, piece_length
from embodied_sac.errors import require
from embodied_sac.spaces import Part, Spaces
from embodied_sac.trajectory import Trajectory


@contextmanager
def read(path: Path, time_limit: int | None) -> Iterator[Source]:
    """`time_limit` ends episodes in a file that has neither `timeouts` nor `next_observations` to show where."""
    with hdf5.opened(path) as file:
        observations = hdf5.dataset(file, "observations")
        rows, part = len(observations), Part.storing(observations.shape[1:], observations.dtype)
        spaces = Spaces({"state": part}, hdf5.dataset(file, "actions", rows).shape[1:])
        shapes: dict[str, tuple[int, ...]] = {"rewards": (), "terminals": ()}
        shapes |= {name: shape for name, shape in (("timeouts", ()), ("next_observations", part.shape)) if name in file}
        for name, shape in shapes.items():
            hdf5.dataset(file, name, rows, shape)
        has_ends = "timeouts" in file or "next_observations" in file
        source = Source(spaces, iter(()))
        if not (has_ends or time_limit):
            source.notes.append(
                "The file has neither timeouts nor next_observations, so episodes end only at its terminals. If the "
                "env has a time limit, import again with --env ID."
            )
        source.pieces = _pieces(file, source, None if has_ends else time_limit)
        yield source


def _pieces(file: h5py.File, source: Source, time_limit: int | None) -> Iterator[Trajectory]:
    """Without `next_observations`, the last row before a timeout gives only its observation, as the final one."""
    total, length = len(file["rewards"]), piece_length(source.spaces)
    episode = step = dropped = 0
    for first in range(0, total, length):
        # One row more, to see what follows the last.
        with hdf5.reading():
            names = ("observations", "actions", "rewards", "terminals", "timeouts", "next_observations")
            rows = {name: file[name][first : first + length + 1] for name in names if name in file}
        before, count = rows["observations"], len(rows["observations"])
        terminal, timeout = (rows.get(name, np.zeros(count)).reshape(count) for name in ("terminals", "timeouts"))
        require(np.isfinite([terminal, timeout]).all(), f"A NaN is among the flags, from episode {episode} on.")
        terminal, timeout = terminal != 0, timeout != 0
        timeout[-1] |= first + count == total and not terminal[-1]
        if "next_observations" in rows:
            after = rows["next_observations"].reshape(before.shape)
            timeout[:-1] |= (after[:-1] != before[1:]).reshape(count - 1, before[0].size).any(1) & ~terminal[:-1]
        else:
            _mark_time_limits(terminal, timeout, step, time_limit)
            after = np.concatenate([before[1:], before[-1:]])
            after[terminal] = before[terminal]
        unknown = timeout & ~terminal & ("next_observations" not in rows)
        truncated = timeout | (np.append(unknown[1:], False) & ~terminal)

        own = min(count, length)
        stops = sorted({*(np.flatnonzero((terminal | timeout)[:own]) + 1).tolist(), own})
        for start, stop in zip([0, *stops], stops, strict=False):
            kept = slice(start, stop - unknown[stop - 1])
            if kept.stop > start:
                columns = (rows["actions"], rows["rewards"].reshape(count), terminal, truncated)
                yield piece(episode, step, {"state": before[kept]}, {"state": after[kept]}, *(c[kept] for c in columns))
            dropped += unknown[stop - 1]
            episode, step = (episode + 1, 0) if (terminal | timeout)[stop - 1] else (episode, step + stop - start)
    if "next_observations" not in file:
        source.notes.append(
            f"The file has no next_observations: the last actions of {dropped:,} timed-out episodes are left out, and "
            "a terminal step's next observation is its own."
        )


def _mark_time_limits(terminal: np.ndarray, timeout: np.ndarray, step: int, limit: int | None) -> None:
    for row in range(len(terminal)) if limit else ():
        timeout[row] |= step + 1 == limit and not terminal[row]
        step = 0 if terminal[row] or timeout[row] else step + 1
