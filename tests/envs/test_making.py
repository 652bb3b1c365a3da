import sys
from contextlib import closing
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import toy_envs
from embodied_sac import InputError, RunError
from embodied_sac.envs.describing import spaces_of
from embodied_sac.envs.opening import Opener
from runs import configured, finish, launch, small, stored, summary, toy, train

PRESETS = {path.stem for path in (Path(__file__).parents[2] / "conf/env").glob("*.yaml")}


@pytest.mark.parametrize("task", sorted(PRESETS - {"gym", "envpool", "maniskill", "real_robot"}))
def test_every_task_preset_opens_a_simulator_that_repeats_itself(task):
    config = configured(f"env={task}").env
    assert task.removeprefix("dmc_").replace("_", "") in config.id.lower().replace("-", "")
    with closing(Opener(config, None).fleet(2, 0)) as fleet:
        assert fleet.facts.simulator
        fleet.reset({0: 5, 1: 5})
        outcome = fleet.step(np.zeros((2, *fleet.facts.spaces.action_shape), np.float32), np.arange(2))
        assert all(np.array_equal(*rows) for rows in [*fleet.observation.values(), outcome.reward])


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
        ((1.0, False, False, {"success": np.ones(2)}), r"the success \[1. 1.\]"),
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
