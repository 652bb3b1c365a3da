"""Where a buffer's sliding window starts."""

from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class Window:
    """Holds the newest `size` trajectories, or all of them if that is 0.

    Trajectories that were `loaded` from elsewhere may be far shorter than a run's own rounds. They stay until the
    window is also full in transitions, at `round_transitions` for each of its places.
    """

    size: int
    loaded: range = range(0)
    loaded_steps: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    """The number of each loaded trajectory's first step, counted back from the end of the last."""
    round_transitions: int = 1

    def start(self, stop: int) -> int:
        """Return the first trajectory of the window when `stop` have been added. It may be below 0."""
        start = stop - self.size if self.size else 0
        if self.loaded.start < start < self.loaded.stop <= stop:
            room = (self.loaded.stop - start) * self.round_transitions
            filling = max(0, int(self.loaded_steps.searchsorted(-room, side="right")) - 1)
            return min(start, self.loaded.start + filling)
        return start
