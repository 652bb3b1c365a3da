import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import embodied_sac
from embodied_sac import InputError
from embodied_sac.envs.spec import spaces_of
from runs import configured, toy, train
from toy_envs import Secret

OPEN = Box(-np.inf, np.inf, (2,))


def narrowed(action, bounds):
    spaces = spaces_of(Box(0, 1), action, None, configured(f"env.action_bounds={bounds}").env.action_bounds)
    return spaces.action_low, spaces.action_high


@pytest.mark.parametrize(
    ("action", "bounds", "expected"),
    [
        (OPEN, "[-1,2]", ((-1, -1), (2, 2))),
        (OPEN, "[[-1,0.5],[3,0.5]]", ((-1, 0.5), (3, 0.5))),
        (Box(0, np.inf, (2, 1)), "[0,[1,2]]", ((0, 0), (1, 2))),
        (Box(-0.7, 0.7, (1,)), "[-0.7,0]", ((np.float32(-0.7),), (0,))),
    ],
)
def test_bounds_are_numbers_or_lists(action, bounds, expected):
    assert narrowed(action, bounds) == expected


@pytest.mark.parametrize(
    ("action", "bounds", "message"),
    [
        (OPEN, "null", r"Give the range to use, as in 'env.action_bounds=\[-1,1\]'"),
        (OPEN, "[1]", r"env.action_bounds .*\[LOW,HIGH\]"),
        (OPEN, "[1,-1]", "LOW must be below HIGH"),
        (OPEN, "[[0,0,0],1]", "one number for each element of the action, which has 2"),
        (Box(-1, 1, (2,)), "[-2,1]", "must lie inside the env's action space"),
        (Discrete(2), "[0,1]", "is for continuous actions"),
    ],
)
def test_bounds_that_cannot_be_used_are_refused(action, bounds, message):
    with pytest.raises(InputError, match=message):
        narrowed(action, bounds)


@pytest.mark.parametrize("batched", ["null", "gymnasium"])
def test_the_env_gets_actions_from_all_of_the_range_and_from_nowhere_else(batched, monkeypatch):
    sent, step = [], Secret.step
    monkeypatch.setattr(Secret, "step", lambda env, action: sent.append(float(action[0])) or step(env, action))
    train("run", *toy("Secret"), "env.action_bounds=[2,5]", f"env.batched={batched}")
    assert 2 <= min(sent) < 2.5
    assert 4.5 < max(sent) <= 5
    assert 2 <= embodied_sac.load_policy("run")(Secret().reset(seed=0)[0]) <= 5
