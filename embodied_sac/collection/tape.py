"""Steps as they happen, until they are taken away as a trajectory."""

import numpy as np

from embodied_sac.spaces import Spaces
from embodied_sac.trajectory import Trajectory


class Tape:
    """Each env has a column, and may be further down it than the others."""

    def __init__(self, spaces: Spaces, envs: int) -> None:
        self.lengths = np.zeros(envs, int)
        shape = (1, envs)
        self._columns = Trajectory(
            observation=spaces.empty_observation(*shape),
            action=np.zeros((*shape, *spaces.action_shape), np.float32),
            reward=np.zeros(shape),
            next_observation=spaces.empty_observation(*shape),
            terminated=np.zeros(shape, bool),
            truncated=np.zeros(shape, bool),
            episode=np.zeros(shape, np.int64),
            step=np.zeros(shape, np.int32),
            policy_version=np.zeros(shape, np.int64),
            success=np.zeros(shape, np.int8),
            intervened=np.zeros(shape, bool),
        )

    def write(self, which: np.ndarray, steps: Trajectory) -> None:
        """`steps` has no time axis, and a row for each of the envs `which`."""
        rows = self.lengths[which]
        if rows.max() == len(self._columns.reward):
            self._columns = self._columns.map(lambda column: np.concatenate([column, np.zeros_like(column)]))
        self._columns.map(lambda column, values: column.__setitem__((rows, which), values), steps)
        self.lengths[which] += 1

    def take(self, steps: int) -> Trajectory:
        """The first `steps` rows. Past an env's length they hold nothing of meaning."""
        taken, left = self._columns.map(lambda column: column[:steps].copy()), self.lengths.max() - steps
        if left > 0:
            self._columns.map(lambda column: column.__setitem__(slice(left), column[steps : steps + left]))
        self.lengths = np.maximum(self.lengths - steps, 0)
        return taken
