import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import embodied_sac
import toy_envs
from embodied_sac import InputError, RunError
from runs import metrics, stored, summary, train


class Succeeding(toy_envs.Counter):
    def step(self, action):
        *outcome, _ = super().step(action)
        return *outcome, {"success": outcome[3] and self.length == 3}


def counters(mode):
    return SyncVectorEnv([lambda: Succeeding(3), lambda: Succeeding(5)], autoreset_mode=mode)


class InTorch(gym.vector.VectorWrapper):
    """As ManiSkill does it: tensors in and out, and the final observations as a whole batch."""

    def reset(self, **kwargs):
        observation, info = super().reset(**kwargs)
        return torch.tensor(observation), info

    def step(self, actions):
        *results, info = super().step(actions.numpy())
        if "final_obs" in info:
            finals = [np.full(1, np.nan) if final is None else final for final in info.pop("final_obs")]
            info["final_observation"] = torch.tensor(np.array(finals))
        return *map(torch.tensor, results), info


class WithoutSingleResets(gym.vector.VectorWrapper):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)


@pytest.mark.parametrize(
    "make_env",
    [
        *(lambda mode=mode: counters(mode) for mode in AutoresetMode),
        lambda: InTorch(counters(AutoresetMode.SAME_STEP)),
        lambda: WithoutSingleResets(counters(AutoresetMode.NEXT_STEP)),
    ],
)
def test_no_autoreset_mode_stores_a_reset_or_loses_a_step(make_env):
    train("run", "env.num_envs=2", "env.simulator=true", "runner.eval_episodes=4", make_env=make_env)
    data = stored("run")
    np.testing.assert_array_equal(data["observation.state"][..., 0], np.arange(64)[:, None] % [3, 5])
    np.testing.assert_array_equal(data["next_observation.state"], data["observation.state"] + 1)
    np.testing.assert_array_equal(data["truncated"], data["next_observation.state"][..., 0] == [3, 5])
    assert {(row["train/return"], row["train/success"]) for row in metrics("run", "train/return")} == {(3, 1), (5, 0)}
    assert (summary("run")["eval_return"], summary("run")["eval_success"]) == (4, 0.5)


def test_envpool_trains_and_a_resume_starts_new_episodes(capsys):
    train("run", "env=envpool", "env.id=Hopper-v4", "env.num_envs=4", "runner.total_steps=256")
    embodied_sac.resume("run", overrides=["runner.total_steps=512"])
    assert "a batched simulator cannot be put back" in capsys.readouterr().out
    assert not summary("run")["exact"]
    data = stored("run")
    states, goes_on = data["observation.state"], data["step"][1:] > 0
    assert data["terminated"].sum() > 4
    np.testing.assert_array_equal(states[1:][goes_on], data["next_observation.state"][:-1][goes_on])
    assert (np.abs(states[data["step"] == 0][:, 0] - 1.25) < 0.01).all()
    assert len(np.unique(states.reshape(512, -1), axis=0)) == 512


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("env.num_envs=4", "say env.num_envs=2"),
        ("env.action_repeat=2", "env.action_repeat does not apply"),
        ("env.ignore_terminations=true", "env.ignore_terminations does not apply"),
        ("algorithm.group_size=2", "seeds its own envs"),
    ],
)
def test_a_setting_that_cannot_reach_a_batched_simulator_is_refused(override, message):
    with pytest.raises(InputError, match=message):
        train(
            "run", "env.num_envs=2", "env.simulator=true", override, make_env=lambda: counters(AutoresetMode.SAME_STEP)
        )


def test_final_observations_that_were_overwritten_are_noticed():
    def make_env():
        return gym.vector.AsyncVectorEnv([toy_envs.Counter], autoreset_mode=AutoresetMode.SAME_STEP)

    with pytest.raises(RunError, match="as every final one"):
        train("run", "env.simulator=true", "runner.eval_episodes=0", make_env=make_env)
