import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from PIL import Image

import embodied_sac
import toy_envs
from embodied_sac import InputError, RunError
from runs import configured, finish, launch, metrics, sampled_batches, stored, summary, train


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


def test_the_quadruped_is_evaluated_with_the_tasks_own_reward():
    import envpool

    config = configured("env=playground_go1").env
    assert config.kwargs.keys() == config.eval_kwargs.keys()
    assert config.eval_kwargs.items() <= envpool.make_spec(config.id).config._asdict().items()


def test_the_quadruped_of_playground_is_exported_without_its_privileged_state():
    train("run", "env=playground_go1", "env.log_info=[reward_tracking_*]", "env.max_episode_steps=8")
    assert "train/info/reward_tracking_lin_vel" in metrics("run", "train/return")[0]
    assert list(embodied_sac.load_policy("run").actor.inputs.observation) == ["state"]


def test_the_arm_of_playground_has_the_time_limit_of_its_preset():
    train("run", "env=playground_pick_cube", "runner.eval_max_steps=null")
    assert (
        metrics("run", "eval/return")[0]["eval/length"]
        == configured("env=playground_pick_cube").env.hints.episode_steps
    )


@pytest.mark.parametrize("task", ["metaworld_reach", "metaworld_pick_place"])
def test_a_preset_of_metaworld_shows_each_env_its_own_goal(task):
    train("run", f"env={task}")
    # Meta-World's observation ends with the goal.
    assert len(np.unique(stored("run")["observation.state"][0, :, -3:], axis=0)) > 1


@pytest.mark.parametrize("settings", [["env.batched=gymnasium"], ["env=envpool", "env.id=Hopper-v4"]])
def test_a_batched_simulator_is_filmed(settings):
    train("run", *settings, "env.num_envs=2")
    assert finish(launch("eval", "run", "--video", "run.gif"))[0] == 0
    assert Image.open("run.gif").n_frames > 1


def test_hindsight_works_on_a_batch_of_gymnasiums(monkeypatch):
    batches = sampled_batches(monkeypatch)
    train("run", "env=fetch_reach", "env.batched=gymnasium", "env.num_envs=2")
    after = batches[-1].next_observation
    is_far = (after["achieved_goal"] - after["desired_goal"]).norm(dim=-1) > 0.05
    assert torch.equal(batches[-1].reward != 0, is_far) and not is_far.all()
