"""Stepping envs with a policy to make trajectories, and putting envs back where stored trajectories left them."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from embodied_sac.collection.history import History
from embodied_sac.collection.tape import Tape
from embodied_sac.envs.fleet import Fleet, Outcome
from embodied_sac.spaces import Observation
from embodied_sac.trajectory import Trajectory

Policy = Callable[[Observation, np.ndarray, np.ndarray], np.ndarray]
"""(stacked observations, the envs that they are of, each one's step in its episode) -> actions in the env's units."""


class Collector:
    """The k-th episode of env n has the number `first_episode + k * N + n`, and the reset seed `seed_of(n, k)`."""

    def __init__(self, fleet: Fleet, frames: int, seed_of: Callable[[int, int], int], first_episode: int = 0) -> None:
        self._fleet, self._seed_of, self._first_episode = fleet, seed_of, first_episode
        self._history = History(fleet.facts.spaces, len(fleet), frames)
        self._tape = Tape(fleet.facts.spaces, len(fleet))
        self.abandon_episodes([first_episode + n - len(fleet) for n in range(len(fleet))])

    def abandon_episodes(self, latest: Sequence[int]) -> None:
        """Each env's next step starts the episode after its `latest`."""
        self._episodes, self._open = np.array(latest), np.zeros(len(self._fleet), bool)

    def collect(
        self, policy: Policy, policy_version: int, steps: int, should_stop: Callable[[], bool]
    ) -> tuple[Trajectory, BaseException | None]:
        """Up to `steps` steps of every env. An error ends it early, and is returned beside the steps before it."""
        error = None
        try:
            while self._tape.lengths.min() < steps and not should_stop():
                self._begin_next(np.flatnonzero(~self._open))
                self._act(policy, policy_version)
        except (Exception, KeyboardInterrupt) as caught:
            error = caught
        return self._tape.take(min(steps, self._tape.lengths.min())), error

    def episodes(self, policy: Policy, policy_version: int, cap: int) -> tuple[Trajectory, np.ndarray]:
        """A new episode of each env, cut off after `cap` steps, and their lengths `[N]`."""
        self._begin_next(np.arange(len(self._fleet)))
        while self._open.any() and self._tape.lengths.max() < cap:
            self._act(policy, policy_version)
        lengths = self._tape.lengths
        trajectory = self._tape.take(lengths.max())
        trajectory.truncated[-1] |= self._open
        return trajectory, lengths

    def restore(self, history: Iterable[Trajectory], since: Sequence[int]) -> bool:
        """Repeat the stored resets and actions of each env from its episode `since` on. False if an env then does
        not do what it did before. Only for simulators."""
        for trajectory in history:
            for t, episodes in enumerate(trajectory.episode):
                which = np.flatnonzero(episodes >= since)
                if not len(which):
                    continue
                starting = which[trajectory.step[t, which] == 0]
                self._episodes[starting] = episodes[starting] - len(self._fleet)
                self._begin_next(starting)
                if not self._open[which].all() or not self._shows(trajectory.observation, t, which):
                    return False
                outcome = self._step(trajectory.action[t, which], which)
                fields = ("reward", "terminated", "truncated")
                if any((getattr(outcome, name) != getattr(trajectory, name)[t, which]).any() for name in fields):
                    return False
                if not self._shows(trajectory.next_observation, t, which):
                    return False
        return True

    def _act(self, policy: Policy, policy_version: int) -> None:
        which = np.flatnonzero(self._open)
        before, step = self._fleet.rows(which), self._fleet.steps[which]
        outcome = self._step(policy(self._history.rows(which), which, step), which)
        steps = Trajectory(
            observation=before,
            next_observation=self._fleet.rows(which),
            episode=self._episodes[which],
            step=step,
            policy_version=np.array(policy_version),
            **outcome._asdict(),
        )
        self._tape.write(which, steps)

    def _step(self, actions: np.ndarray, which: np.ndarray) -> Outcome:
        outcome = self._fleet.step(actions, which)
        self._history.push(which, self._fleet.observation)
        self._open[which] = ~(outcome.terminated | outcome.truncated)
        return outcome

    def _begin_next(self, which: np.ndarray) -> None:
        if len(which):
            counts = (self._episodes - self._first_episode) // len(self._fleet) + 1
            begun = self._fleet.reset({n: self._seed_of(n, int(counts[n])) for n in which.tolist()})
            self._history.begin(begun, self._fleet.observation)
            self._episodes[begun] += len(self._fleet)
            self._open[begun] = True

    def _shows(self, stored: Observation, t: int, which: np.ndarray) -> bool:
        return all(np.array_equal(part, stored[name][t, which]) for name, part in self._fleet.rows(which).items())
