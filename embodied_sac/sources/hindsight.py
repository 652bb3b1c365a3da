"""Setting up hindsight relabelling for a run, and refusing envs whose relabelled transitions would be wrong."""

from collections.abc import Callable
from typing import Any

import numpy as np

from embodied_sac.config.schema import Config
from embodied_sac.envs.goals import HINDSIGHT, TOLERANCE
from embodied_sac.envs.spec import EnvSpec
from embodied_sac.errors import InputError, require
from embodied_sac.replay.sampling import Hindsight
from embodied_sac.spaces import ACHIEVED, DESIRED, Spaces
from embodied_sac.trajectory import Trajectory


def hindsight_for(config: Config, spec: EnvSpec, compute_reward: Callable[..., Any]) -> Hindsight | None:
    if not (config.replay and (settings := config.replay.hindsight).ratio):
        return None
    parts = spec.spaces.observation
    require(
        {ACHIEVED, DESIRED} <= parts.keys() and spec.has_goals,
        f"{HINDSIGHT} is {settings.ratio}, which needs an env that has compute_reward, and observes {ACHIEVED} "
        f"and {DESIRED}. This one has: {spec.spaces}"
        + "\nA batch must also be without vector wrappers, and in this process."
        * spec.batched,
    )
    images = [name for name, part in parts.items() if part.is_image and name not in (ACHIEVED, DESIRED)]
    require(
        not images or settings.images_hide_goal,
        f"{HINDSIGHT} changes only {DESIRED}, so an image that shows the goal would show another one. If "
        f"{' and '.join(images)} cannot show it, say algorithm.hindsight.images_hide_goal=true. Otherwise set the "
        "ratio to 0.",
    )

    def judge(achieved: np.ndarray, desired: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        reward, terminated = compute_reward(achieved, desired)
        return reward, terminated & (not config.env.ignore_terminations)

    nowhere = spec.spaces.empty_observation(1)
    judge(nowhere[ACHIEVED], nowhere[DESIRED])
    return Hindsight(settings.ratio, judge, keeps_penalties=True, action_repeat=config.env.action_repeat)


def require_goal_rewards(hindsight: Hindsight, trajectory: Trajectory) -> None:
    """Refuse a batched simulator whose rewards are not those of its `compute_reward`.

    A single env is followed step by step, and may add penalties of its own. In a batch, those could not be told from
    amounts that depend on the goal.
    """
    before, after = trajectory.observation, trajectory.next_observation
    # An env that switches goals during a step shows the new goal, but gives the reward for the earlier one.
    keeps_goal = (before[DESIRED] == after[DESIRED]).reshape(*trajectory.reward.shape, -1).all(-1)
    if not keeps_goal.any():
        return
    given = trajectory.reward[keeps_goal]
    computed, _ = hindsight.judge(after[ACHIEVED][keeps_goal], after[DESIRED][keeps_goal])
    # Rounding to float32 may carry a goal that was only just reached across the threshold.
    if len(wrong := np.flatnonzero(~np.isclose(given, computed, **TOLERANCE))) > 1 + len(given) // 1000:
        raise InputError(
            f"{HINDSIGHT} needs the rewards of a batched simulator to come from compute_reward alone, but that gives "
            f"{computed[wrong[0]]:g} where a step gave {given[wrong[0]]:g}. Move all of the reward into "
            "compute_reward, or set the ratio to 0."
        )


class GoalCopies:
    """A check for observation columns that repeat the goal, or its offset or distance from the achieved goal.

    Relabelling would leave such columns unchanged, so the learner would see two different goals.
    """

    def __init__(self, spaces: Spaces) -> None:
        self._parts = [
            name
            for name, part in spaces.observation.items()
            if name not in (ACHIEVED, DESIRED) and not (part.is_image or part.choices)
        ]
        self._matches: dict[str, np.ndarray] = {}
        """For each observation part, whether a column has equalled a goal quantity at every step so far, as
        `[kind, column, goal element]`. The kinds are the goal, the offset, the negated offset and the distance."""
        self._first: np.ndarray | None = None
        self._has_changed: Any = False

    def check(self, trajectory: Trajectory) -> None:
        """Compare one more trajectory's observations with its goals, and raise an error if a copy is found.

        A column is a copy if it has always matched a goal quantity, and that quantity has changed. If the goal never
        changes, columns are copies only if together they hold the whole goal.
        """
        if not self._parts:
            return
        rows = {
            name: trajectory.observation[name].reshape(trajectory.reward.size, -1).astype(np.float32)
            for name in (ACHIEVED, DESIRED, *self._parts)
        }
        goal, offset = rows[DESIRED], rows[DESIRED] - rows[ACHIEVED]
        distance = np.broadcast_to(np.linalg.norm(offset, axis=1, keepdims=True), goal.shape)
        copies = np.stack([goal, offset, -offset, distance], 1)[:, :, None]
        self._first = copies[0] if self._first is None else self._first
        self._has_changed |= ~np.isclose(copies, self._first, atol=1e-3).all(0)
        # Skip goal elements that are 0 or always reached, where a copy of the achieved goal would match too.
        is_telling = (np.abs(offset) > 1e-3).any(0) & (np.abs(goal) > 1e-3).any(0)
        is_no_flag = goal.shape[1] > 1 or goal[0, 0] != goal[0, 0].round()
        for name in list(self._parts):
            matches = self._matches.get(name, np.array(True))
            for columns, copy in zip(rows[name], copies, strict=True):
                if not (matches := matches & np.isclose(columns[:, None], copy, atol=1e-6)).any():
                    self._parts.remove(name)
                    break
            self._matches[name] = matches
            is_whole = is_no_flag and matches[0].any(0).all() and is_telling.any()
            found = (matches & is_telling & self._has_changed).any((0, 2)) | (is_whole & matches[0].any(1))
            if found.any():
                raise InputError(
                    f"{HINDSIGHT} changes only {DESIRED}, but columns {np.flatnonzero(found).tolist()} of the "
                    f"observation {name!r} also hold the goal, or its offset or distance from the achieved goal. Take "
                    "them out, or set the ratio to 0."
                )
