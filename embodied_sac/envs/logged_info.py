"""Extracting from each step's `info` the numbers that `env.log_info` asks for."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from embodied_sac.envs.info import FINAL_KEYS
from embodied_sac.spaces import as_numpy


class InfoReader:
    """This reader selects the keys of `info` that match its patterns. A nested key is written `outer/inner`."""

    def __init__(self, patterns: Sequence[str]) -> None:
        self._patterns = patterns
        self._is_wanted: dict[str, bool] = {}
        self._found: set[str] = set()
        self._has_checked = False

    def of_each(self, infos: Sequence[Mapping[str, Any]]) -> dict[str, np.ndarray]:
        """Read one `info` for each env. Return `[N]` for each key, with NaN for an env that did not give it."""
        columns: dict[str, np.ndarray] = {}
        for row, info in enumerate(infos):
            for key, value in self.of_batch(info, 1).items():
                columns.setdefault(key, np.full(len(infos), np.nan))[row] = value[0]
        return columns

    def of_batch(self, info: Mapping[str, Any], envs: int) -> dict[str, np.ndarray]:
        """Read the `info` of a batch of envs, in which a mask under `_KEY` may say which envs reported `KEY`."""
        columns = {}
        for key, value, is_given in self._wanted(info, ""):
            with suppress(TypeError, ValueError, RuntimeError):
                numbers = np.broadcast_to(as_numpy(value).astype(float).squeeze(), envs)
                columns[key] = np.where(as_numpy(is_given) & np.isfinite(numbers), numbers, np.nan)
                self._found.add(key)
        return columns

    def warn_of_unmatched_patterns(self) -> None:
        """Warn once about each pattern that has matched no number. Call this when an episode has ended."""
        for pattern in () if self._has_checked else self._patterns:
            if not any(fnmatchcase(key, pattern) for key in self._found):
                warnings.warn(
                    f"env.log_info has {pattern}, but the first episode's info had no single number of that name. "
                    f"Arrays and text are not logged. Its keys were: {', '.join(self._is_wanted) or 'none'}.",
                    stacklevel=1,
                )
        self._has_checked = True

    def _wanted(self, info: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any, Any]]:
        for name, value in info.items():
            key = f"{prefix}{name}"
            if name in ("final_info", *FINAL_KEYS) or (str(name).startswith("_") and name[1:] in info):
                continue
            if isinstance(value, Mapping):
                yield from self._wanted(value, f"{key}/")
                continue
            if key not in self._is_wanted:
                self._is_wanted[key] = any(fnmatchcase(key, pattern) for pattern in self._patterns)
            if self._is_wanted[key]:
                yield key, value, info.get(f"_{name}", True)
