"""Sampled actions and values from a loaded policy."""

import numpy as np
import pytest

import embodied_sac
from embodied_sac import InputError
from runs import toy, train


def test_sampled_actions_spread_around_the_deterministic_one_and_repeat_from_their_seed():
    train("run", *toy("Aim"), "algorithm=td3")
    policy, batch = embodied_sac.load_policy("run"), np.full((4000, 1), 0.5)
    drawn = policy(batch, deterministic=False)
    assert (drawn.mean(), drawn.std()) == pytest.approx((policy([0.5])[0], 0.1), abs=0.01)
    assert not np.array_equal(policy(batch, deterministic=False), drawn)
    np.testing.assert_array_equal(embodied_sac.load_policy("run")(batch, deterministic=False), drawn)
    first, again = (policy.reset(seed=3) or policy([0.5], deterministic=False) for _ in range(2))
    assert first == again


def test_q_values_are_in_the_envs_rewards_and_units():
    """With gamma 0, Q is the reward: 50 less 10 times the miss."""
    settings = ["algorithm=sac_fast", "algorithm.gamma=0", "algorithm.update_epoch=50", "algorithm.random_steps=999"]
    settings += ["algorithm.learning_starts=0"]
    train(
        "run", *toy("Aim", scale=10, offset=50), *settings, "algorithm.critic_optim.lr=0.01", "runner.total_steps=480"
    )
    policy = embodied_sac.load_policy("run")
    assert policy.q_values([55], [-0.3]) == pytest.approx([42, 42], abs=1)
    assert policy.q_values([[55], [45], [50]], [[0.2], [0.5], [-0.6]])[:, 1] == pytest.approx([47, 40, 44], abs=1)
    with pytest.raises(InputError, match="which the env does not have"):
        policy.q_values([55], [3.0])
    with pytest.raises(InputError, match=r"no critic of V\(s\)"):
        policy.values([55])


def test_a_state_value_nears_its_true_value():
    fast = ["algorithm.gamma=0.5", "algorithm.optim.lr=0.02", "env.num_envs=2", "env.rollout_steps=16"]
    train("run", *toy("Still", length=5), "algorithm=ppo", *fast, "runner.total_steps=640", "env.frame_stack=2")
    assert embodied_sac.load_policy("run").values([0.0]) == pytest.approx([2], rel=0.05)
