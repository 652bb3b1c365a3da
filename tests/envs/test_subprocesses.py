from pathlib import Path

import pytest

import embodied_sac
import toy_envs
from embodied_sac import InputError, RunError
from embodied_sac.envs import subprocesses
from embodied_sac.system.processes import Child
from runs import metrics, same_learner, summary, toy, train

GOALS = [*toy("Goal", episodic=True), "env.num_envs=3", "algorithm.hindsight.ratio=0.5"]
MANY = ["env=pendulum", "env.num_envs=32", "threads=2", "runner.total_steps=512", "runner.eval_episodes=1"]


@pytest.mark.slow
def test_processes_change_no_result_even_across_a_resume():
    train("whole", *GOALS, "runner.total_steps=264")
    train("run", *GOALS, "env.processes=2")
    embodied_sac.resume("run", overrides=["runner.total_steps=264"])
    assert same_learner("whole", "run")
    assert metrics("whole", "train/return") == metrics("run", "train/return")
    assert summary("run")["exact"]
    assert summary("run")["eval_return"] == summary("whole")["eval_return"]


@pytest.mark.parametrize(
    ("fault", "message"),
    [("raise", "In env process 0: ConnectionError: the arm is unplugged"), ("crash", "died, with exit status 9")],
)
def test_a_failure_in_a_process_is_reported(fault, message):
    with pytest.raises(RunError, match=message):
        train("run", *toy("Faulty", fault=fault), "env.processes=1", "runner.eval_episodes=0")
    assert summary("run")["env_steps"] == 32


def test_a_robot_is_opened_once_and_closed():
    with pytest.raises(InputError, match="opened only once"):
        train("run", "env.num_envs=2", "env.processes=2", make_env=lambda: toy_envs.Robot("log"))
    assert Path("log").read_text().split() == ["open", "close"]


@pytest.mark.parametrize(
    ("overrides", "children"),
    [
        ([], 2),
        (["threads=8"], 4),
        (["threads=1"], 0),
        (["env.num_envs=8"], 0),
        (["env.processes=0"], 0),
        (["env.wrappers=[{_target_: gymnasium.wrappers.ClipReward, max_reward: 1}]"], 0),
        (["env.id=toy_envs:Aim-v0", "env.simulator=true"], 0),
    ],
)
def test_many_envs_of_a_known_simulator_are_shared_out_among_the_learners_cores(overrides, children, monkeypatch):
    started = []

    def child(name, build):
        started.append(name)
        return Child(name, build)

    monkeypatch.setattr(subprocesses, "Child", child)
    train("run", *MANY, *overrides)
    assert started == [f"env process {number}" for number in range(children)]


def test_sharing_envs_out_changes_no_result():
    train("shared", *MANY)
    train("local", *MANY, "env.processes=0")
    assert summary("shared")["updates"] > 0
    assert same_learner("shared", "local")
