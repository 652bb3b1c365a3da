"""Trajectories in which every field of a step follows from one id, with a plain list of the same steps."""

from itertools import count

import numpy as np

from embodied_sac import Trajectory


class Stamper:
    def __init__(self, rng):
        self.rng, self.ids, self.rows, self.envs, self.latest = rng, count(), [], 1, [None]

    def next(self, length, envs):
        if envs != self.envs:
            self.envs, self.latest = envs, [None] * envs
        for _, n in np.ndindex(length, envs):
            last, end = self.latest[n], self.rng.random()
            if last is None or last["terminated"] or last["truncated"]:
                last = {"next": next(self.ids), "step": -1, "episode": object()}
            self.latest[n] = {
                "observation": last["next"],
                "next": next(self.ids),
                "reward": last["next"] % 64,
                "terminated": end < 0.1,
                "truncated": 0.08 < end < 0.2,
                "step": last["step"] + 1,
                "episode": last["episode"],
            }
            self.rows.append(self.latest[n])

        def column(name):
            return np.array([row[name] for row in self.rows[-length * envs :]]).reshape(length, envs)

        def observation(ids):
            return {"id": ids.astype(float), "pixels": np.tile(ids.astype(np.uint8)[..., None], 3)}

        return Trajectory(
            observation=observation(column("observation")),
            action=np.stack([column("observation")] * 2, -1),
            reward=column("reward"),
            next_observation=observation(column("next")),
            terminated=column("terminated"),
            truncated=column("truncated"),
        )


def add_each_in_a_shard(buffer, stamper, trajectories):
    for _ in range(trajectories):
        buffer.add(stamper.next(3, 2))
        buffer.flush()
