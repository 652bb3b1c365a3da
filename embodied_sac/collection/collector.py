"""Stepping envs with a policy to make trajectories, and putting envs back where stored trajectories left them."""

from collections.abc import Callable, Iterable, Sequence

import gymnasium as gym
import numpy as np

from embodied_sac.envs.stepping import CheckedEnv
from embodied_sac.randomness import Stream, reset_seed
from embodied_sac.spaces import Observation, Spaces
from embodied_sac.trajectory import Trajectory

Policy = Callable[[Observation, int], np.ndarray]
"""(observations `[N, ...]`, step within the round) -> actions `[N, ...]` in the env's units."""


class Collector:
    """The k-th episode of env n has the number `first_episode + k * N + n`, and a reset seed derived from k and from
    n's group. An env is reset only when its next step is due, so no step is ever a reset."""

    def __init__(
        self, envs: Sequence[gym.Env], name: str, spaces: Spaces, seed: int, group_size: int, first_episode: int
    ) -> None:
        self._spaces, self._seed, self._group_size, self._first_episode = spaces, seed, group_size, first_episode
        self._observation = spaces.empty_observation(len(envs))
        self._envs = [CheckedEnv(env, f"env {n} ({name})", self._observation, n) for n, env in enumerate(envs)]
        self.abandon_episodes([first_episode + n - len(envs) for n in range(len(envs))])

    def abandon_episodes(self, latest: Sequence[int]) -> None:
        """Each env's next step starts the episode after its `latest`."""
        self._episodes, self._open = list(latest), [False] * len(self._envs)

    def collect(
        self, policy: Policy, policy_version: int, steps: int, should_stop: Callable[[], bool]
    ) -> tuple[Trajectory, BaseException | None]:
        """Up to `steps` steps of every env. An error ends it early, and is returned beside the steps before it."""
        shape = (steps, len(self._envs))
        trajectory = Trajectory(
            observation=self._spaces.empty_observation(*shape),
            action=np.zeros((*shape, *self._spaces.action_shape), np.float32),
            reward=np.zeros(shape),
            next_observation=self._spaces.empty_observation(*shape),
            terminated=np.zeros(shape, bool),
            truncated=np.zeros(shape, bool),
            episode=np.zeros(shape, np.int64),
            step=np.zeros(shape, np.int32),
            policy_version=np.full(shape, policy_version),
        )
        for t in range(steps):
            if should_stop():
                return trajectory.head(t), None
            try:
                self._step(policy, trajectory, t)
            except (Exception, KeyboardInterrupt) as error:
                return trajectory.head(t), error
        return trajectory, None

    def restore(self, history: Iterable[Trajectory], since: Sequence[int]) -> bool:
        """Repeat the stored resets and actions of each env from its episode `since` on. False if an env then does
        not do what it did before. Only for simulators."""
        for trajectory in history:
            for t, n in np.ndindex(trajectory.reward.shape):
                if trajectory.episode[t, n] < since[n]:
                    continue
                if trajectory.step[t, n] == 0:
                    self._begin(n, int(trajectory.episode[t, n]))
                if not self._open[n] or not self._shows(trajectory.observation, t, n):
                    return False
                outcome = self._envs[n].step(trajectory.action[t, n, ...])
                stored = (trajectory.reward[t, n], trajectory.terminated[t, n], trajectory.truncated[t, n])
                if outcome[:3] != stored or not self._shows(trajectory.next_observation, t, n):
                    return False
                self._open[n] = not (outcome.terminated or outcome.truncated)
        return True

    def _step(self, policy: Policy, trajectory: Trajectory, t: int) -> None:
        for n, is_open in enumerate(self._open):
            if not is_open:
                self._begin(n, self._episodes[n] + len(self._envs))
        for name, part in self._observation.items():
            trajectory.observation[name][t] = part
        trajectory.action[t], trajectory.episode[t] = policy(self._observation, t), self._episodes
        for n, env in enumerate(self._envs):
            trajectory.step[t, n] = env.steps
            reward, terminated, truncated, _ = env.step(trajectory.action[t, n, ...])
            trajectory.reward[t, n] = reward
            trajectory.terminated[t, n], trajectory.truncated[t, n] = terminated, truncated
            self._open[n] = not (terminated or truncated)
        for name, part in self._observation.items():
            trajectory.next_observation[name][t] = part

    def _begin(self, n: int, episode: int) -> None:
        count = (episode - self._first_episode) // len(self._envs)
        self._envs[n].reset(reset_seed(self._seed, Stream.EPISODE, n // self._group_size, self._first_episode + count))
        self._episodes[n], self._open[n] = episode, True

    def _shows(self, stored: Observation, t: int, n: int) -> bool:
        return all(np.array_equal(part[n], stored[name][t, n]) for name, part in self._observation.items())
