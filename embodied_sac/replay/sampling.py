"""From the numbers of steps to a batch of n-step transitions."""

import numpy as np
import torch

from embodied_sac.replay.mirror import Mirror
from embodied_sac.replay.table import Table
from embodied_sac.trajectory import Batch


def transitions(
    steps: Table, observations: Table | Mirror, numbers: np.ndarray, stop: int, n_step: int, gamma: float
) -> Batch:
    """Follow each step for up to `n_step` steps: to the end of its episode, and never to row `stop` or beyond."""
    first = steps.gather(numbers)
    reward, discount = first["reward"], np.full(numbers.shape, gamma, np.float32)
    last = first
    for _ in range(n_step - 1):
        following = numbers + last["envs"]
        candidate = steps.gather(np.minimum(following, stop - 1))
        goes_on = (following < stop) & (candidate["observation"] == last["next_observation"])
        reward = np.where(goes_on, reward + discount * candidate["reward"], reward)
        discount = np.where(goes_on, discount * gamma, discount)
        numbers = np.where(goes_on, following, numbers)
        last = steps.gather(numbers)

    parts = observations.fields(np.array((first["observation"], last["next_observation"])))
    return Batch(
        observation={name: part[0] for name, part in parts.items()},
        action=torch.from_numpy(first["action"].copy()),
        reward=torch.from_numpy(reward.astype(np.float32)),
        next_observation={name: part[1] for name, part in parts.items()},
        terminated=torch.from_numpy(last["terminated"].copy()),
        truncated=torch.from_numpy(last["truncated"].copy()),
        discount=torch.from_numpy(discount),
    )
