import numpy as np
import pytest

import toy_envs
from embodied_sac import RunError, TrajectoryReplayBuffer
from runs import metrics, stored, summary, toy, train


def test_a_truncated_episode_ends_with_its_true_final_observation():
    train("run", *toy("Counter"), "env.rollout_steps=3", "runner.total_steps=9")
    data = stored("run")
    assert data["observation.state"].ravel().tolist() == [0, 1, 2] * 3
    assert data["next_observation.state"].ravel().tolist() == [1, 2, 3] * 3
    assert data["truncated"].ravel().tolist() == [False, False, True] * 3
    assert not data["terminated"].any()
    assert [(row["env_steps"], row["train/return"]) for row in metrics("run", "train/return")] == [
        (3, 3),
        (6, 3),
        (9, 3),
    ]


def test_envs_of_unequal_length_store_no_reset_as_a_step():
    lengths = iter([3, 5, 4])
    train("run", "env.num_envs=2", "env.simulator=true", make_env=lambda: toy_envs.Counter(next(lengths)))
    data = stored("run")
    np.testing.assert_array_equal(data["observation.state"][..., 0], np.arange(64)[:, None] % [3, 5])
    np.testing.assert_array_equal(data["next_observation.state"], data["observation.state"] + 1)
    np.testing.assert_array_equal(data["step"], data["observation.state"][..., 0])
    assert len(np.unique(data["episode"])) == 22 + 13
    assert data["policy_version"][::16, 0].tolist() == [0, 0, 2, 4]
    assert summary("run")["eval_return"] == 4


def test_groups_share_reset_seeds_and_nothing_else_does():
    for seed in (0, 1):
        train(f"run{seed}", *toy("Aim"), "env.num_envs=4", "algorithm.group_size=2", f"seed={seed}")
    starts = np.concatenate([stored(f"run{seed}")["observation.state"][::7, :, 0] for seed in (0, 1)])
    np.testing.assert_array_equal(starts[:, 0::2], starts[:, 1::2])
    assert len(np.unique(starts)) == starts.size // 2


def test_nested_observations_are_stored_by_name():
    train("run", *toy("Nested"), "model.normalize_observations=true")
    data = stored("run")
    assert data["observation.goal"].shape == (128, 1)
    assert (data["observation.arm/0"] == np.eye(2)).all()
    assert data["observation.arm/1"].dtype == np.uint8


@pytest.mark.parametrize(
    ("fault", "named"), [("observation", "nan in observation 'state', element 0, at"), ("reward", "the reward inf at")]
)
def test_a_nan_stops_the_run_and_what_came_before_it_is_kept(fault, named):
    with pytest.raises(
        RunError, match=rf"env 0 \(toy_envs:Faulty-v0\) returned {named} step 3 of its episode"
    ) as caught:
        train("run", *toy("Faulty", fault=fault))
    assert "step 45 of the run" in str(caught.value)
    assert TrajectoryReplayBuffer("run/buffer").num_transitions == 44
    assert all(np.isfinite(column).all() for column in stored("run").values())
    assert summary("run")["status"] == "failed"


def test_an_error_in_the_env_is_passed_on_and_what_came_before_it_is_kept():
    with pytest.raises(ConnectionError, match="unplugged"):
        train("run", *toy("Faulty", fault="raise"))
    assert TrajectoryReplayBuffer("run/buffer").num_transitions == 44
    assert "unplugged" in summary("run")["error"]
