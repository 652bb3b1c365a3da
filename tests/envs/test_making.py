import sys
import textwrap
from contextlib import closing
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch

import toy_envs
from embodied_sac import InputError, RunError, TrajectoryReplayBuffer
from embodied_sac.envs.factory import VectorEnvFactory
from embodied_sac.envs.spec import spaces_of
from runs import configured, finish, launch, metrics, small, stored, summary, toy, train

PRESETS = {path.stem for path in (Path(__file__).parents[2] / "conf/env").glob("*.yaml")}


BATCHED = ("envpool", "maniskill", "mjlab", "isaaclab", "playground", "metaworld", "torch")


@pytest.mark.parametrize(
    "task", sorted(task for task in PRESETS - {"gym", "real_robot"} if not task.startswith(BATCHED))
)
def test_every_task_preset_opens_a_simulator_that_repeats_itself(task):
    config = configured(f"env={task}").env
    assert task.removeprefix("dmc_").replace("_", "") in config.id.lower().replace("-", "")
    with closing(VectorEnvFactory(config, None).open(2, 0)) as vector_env:
        assert vector_env.spec.simulator
        vector_env.reset({0: 5, 1: 5})
        outcome = vector_env.step(np.zeros((2, *vector_env.spec.spaces.action_shape), np.float32), np.arange(2))
        assert all(np.array_equal(*rows) for rows in [*vector_env.observation.values(), outcome.reward])


def test_kwargs_and_wrappers_reach_the_env():
    wrapper = "env.wrappers=[{_target_:gymnasium.wrappers.ClipReward,max_reward:0.25}]"
    train("run", *toy("Counter", length=5), wrapper)
    assert set(stored("run")["reward"].ravel()) == {0.25}
    assert summary("run")["eval_return"] == 1.25


def test_an_unknown_env_may_be_a_robot_and_is_opened_once(capsys):
    train("run", *toy("Robot", simulator=False, log="log"))
    assert Path("log").read_text().split() == ["open", *["step"] * 128, "close"]
    assert "env.simulator=true" in capsys.readouterr().out
    with pytest.raises(InputError, match="opened only once"):
        train("two", *toy("Robot", simulator=False, log="other"), "env.num_envs=2")
    assert Path("other").read_text().split() == ["open", "close"]


@pytest.mark.parametrize(
    ("attribute", "space", "message"),
    [
        ("action_space", gym.spaces.Box(-np.inf, np.inf, (1,)), "finite action bounds"),
        ("action_space", gym.spaces.Box(0, 3, (1,), int), "continuous actions"),
        ("observation_space", gym.spaces.Dict(mode=gym.spaces.Text(3)), "'mode' is Text"),
        ("observation_space", gym.spaces.Box(0, 1, (0,)), "is empty"),
    ],
)
def test_a_space_that_cannot_be_served_is_refused(attribute, space, message):
    env = toy_envs.Counter()
    setattr(env, attribute, space)
    with pytest.raises(InputError, match=message):
        train("run", make_env=lambda: env)


def test_float64_bounds_are_rounded_inward():
    env = toy_envs.Counter()
    env.action_space = gym.spaces.Box(np.array([-0.1, 0.7, -1]), np.array([0.1, 0.9, 1]), dtype=np.float64)
    spaces = spaces_of(env.observation_space, env.action_space)
    for bound, wanted in ((spaces.action_low, [-0.1, 0.7, -1]), (spaces.action_high, [0.1, 0.9, 1])):
        assert env.action_space.contains(np.array(bound))
        assert bound == pytest.approx(wanted, rel=2e-7)


@pytest.mark.parametrize(("limit", "wrapped"), [(2, True), (9, True), (9, False)])
def test_max_episode_steps_replaces_the_limit_of_a_hand_made_env(limit, wrapped):
    def make_env():
        env = toy_envs.Counter(99)
        env._max_episode_steps = 99
        return gym.wrappers.TimeLimit(env, 5) if wrapped else env

    assert train("run", f"env.max_episode_steps={limit}", make_env=make_env).summary["train_return"] == limit


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        ((1.0, False, {}), r"where Gymnasium has \(observation, reward, terminated, truncated, info\)"),
        ((None, False, False, {}), "the reward None at step 1"),
    ],
)
def test_a_step_of_the_wrong_form_is_named(rest, message):
    env = toy_envs.Counter()
    env.step = lambda _: (np.zeros(1), *rest)
    with pytest.raises(RunError, match=message):
        train("run", make_env=lambda: env)


def test_a_success_that_is_nan_counts_as_unknown():
    env = toy_envs.Counter()
    env.step = lambda _: (np.zeros(1), 1.0, False, True, {"is_success": np.nan})
    assert train("run", make_env=lambda: env).summary["train_return"] == 1


def test_one_env_object_cannot_serve_as_two():
    env = toy_envs.Counter()
    with pytest.raises(InputError, match="same env twice"):
        train("run", "env.simulator=true", make_env=lambda: env)


def test_a_missing_extra_is_named():
    Path("hidden").mkdir()
    Path("hidden/mujoco.py").write_text("raise ImportError('No module named mujoco')")
    status, output = finish(launch("train", *small("env=hopper"), env={"PYTHONPATH": "hidden"}))
    assert status == 2
    assert ".[mujoco]" in output
    assert "Traceback" not in output


def test_a_module_in_the_working_folder_can_be_named(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("my_module.py").write_text("import gymnasium, toy_envs\ngymnasium.register('MyRobot-v0', toy_envs.Counter)")
    assert train("run", "env=gym", "env.id=my_module:MyRobot-v0").summary["train_return"] == 3


@pytest.mark.filterwarnings("ignore:info")
@pytest.mark.parametrize(
    ("success", "logged"), [({"task": True, "grasp": False}, 1), ({"left": True}, None), (np.ones(2), None), ([0], 0)]
)
def test_training_goes_on_whatever_form_success_has_and_with_a_reward_that_requires_grad(success, logged):
    env, weight = toy_envs.Counter(), torch.ones((), requires_grad=True)
    env.step = lambda _: (torch.zeros(1) * weight, 2 * weight, False, True, {"success": success})
    assert train("run", "env.action_repeat=2", make_env=lambda: env).summary["train_return"] == 2
    assert {row.get("train/success") for row in metrics("run", "train/return")} == {logged}


def own_env(source):
    """Write a module with the class `Mine`, and return the overrides that train on it."""
    header = "import argparse, gymnasium, toy_envs\n"
    Path("mine.py").write_text(
        f"{header}{textwrap.dedent(source)}\ngymnasium.register('Mine-v0', Mine, max_episode_steps=9)"
    )
    return small("env=gym", "env.id=mine:Mine-v0", "env.simulator=true", "run_dir=run")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("class Mine(toy_envs.Aim):\n  def reset(self): pass", "mine.Mine.reset must take seed and options"),
        ("class Mine(toy_envs.Aim):\n  def reset(self, seed=None): pass", "mine.Mine.reset must take seed and options"),
        ("class Mine: pass", "An env of the old gym package needs an adapter"),
        ("p = argparse.ArgumentParser(); p.add_argument('port'); p.parse_args()", "If it calls parse_args()"),
    ],
)
def test_an_env_in_an_old_style_gets_a_line_that_says_what_to_change(source, message):
    status, output = finish(launch("train", *own_env(source)))
    assert (status, "Traceback" in output) == (2, False)
    assert message in output.splitlines()[-1]
    assert not Path("run").exists()


def test_an_env_that_parses_the_command_line_gets_its_defaults_in_every_process():
    source = """
        parser = argparse.ArgumentParser()
        parser.add_argument('--length', default=4)
        parser.parse_args()
        def Mine():
            return toy_envs.Counter(parser.parse_args().length)
    """
    status, output = finish(launch("train", *own_env(source), "env.processes=1"))
    assert status == 0, output
    assert summary("run")["train_return"] == 4


def test_a_target_among_a_wrappers_arguments_is_instantiated():
    halved = "{_target_:gymnasium.wrappers.TransformReward,func:{_target_:operator.mul,_partial_:true,_args_:[0.5]}}"
    assert train("run", *toy("Counter"), f"env.wrappers=[{halved}]").summary["train_return"] == 1.5


@pytest.mark.parametrize(
    ("overrides", "make_env", "key"),
    [
        (["env.wrappers=[{_target_:gymnasium.wrappers.NormalizeObservation}]"], None, "model.normalize_observations"),
        ([], lambda: gym.wrappers.NormalizeReward(gym.make("Pendulum-v1")), "algorithm.normalize_rewards"),
        ([], lambda: gym.wrappers.vector.NormalizeObservation(gym.make_vec("Pendulum-v1")), "model.normalize_obs"),
    ],
)
def test_a_wrapper_with_running_statistics_is_refused(overrides, make_env, key):
    with pytest.raises(InputError, match=key):
        train("run", *overrides, make_env=make_env)
    assert not Path("run").exists()


def test_a_stack_of_colour_images_is_refused_rather_than_flattened():
    def make_env():
        env = gym.wrappers.FilterObservation(toy_envs.Lamp(), ["cameras"])
        return gym.wrappers.FrameStackObservation(env, 2)

    with pytest.raises(InputError, match=r"use env\.frame_stack"):
        train("run", "env.observation_keys=[cameras/front]", make_env=make_env)


@pytest.mark.parametrize("batched", [False, True])
def test_a_feature_whose_changes_float32_would_lose_is_named(batched):
    def make_env(scale):
        def one():
            return toy_envs.Aim(scale, 1.7e9)

        return gym.vector.SyncVectorEnv([one]) if batched else one()

    settings = ["env.simulator=true", "algorithm.replay_buffer.min_buffer_size=9"]
    with pytest.raises(InputError, match=r"near 1.7e\+09 in observation 'state', element 0"):
        train("run", *settings, "env.kwargs.scale=0.5", make_env=make_env)
    assert train("wide", *settings, "env.kwargs.scale=1e6", make_env=make_env).summary["status"] == "finished"
    with pytest.raises(InputError, match="too small to survive"):
        TrajectoryReplayBuffer("demos").add_episode(1.7e9 + np.arange(41) / 50, np.zeros(40), np.zeros(40))
