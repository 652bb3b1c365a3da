import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from gymnasium.envs.classic_control import PendulumEnv

import embodied_sac
import toy_envs
from embodied_sac import InputError, RunError
from embodied_sac.cli import main
from runs import metrics, same_learner, slow, small, summary, toy, train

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


def processes_of(capsys, *overrides):
    assert main(["train", *small(*MANY, *overrides, "run_dir=run")]) == 0
    return re.findall(r"step in (\d+) subprocesses", "".join(capsys.readouterr()))


@pytest.mark.parametrize(
    ("overrides", "processes"),
    [
        (["threads=8", "algorithm.update_epoch=1", "model.hidden_sizes=[2]"], ["4"]),
        slow(["env=dmc_cartpole_balance"], ["2"]),
        (["threads=1"], []),
        (["env.num_envs=8"], []),
        (["env.processes=0"], []),
        (["env.wrappers=[{_target_: gymnasium.wrappers.ClipReward, max_reward: 1}]"], []),
        (["env.id=toy_envs:Aim-v0", "env.simulator=true"], []),
    ],
)
def test_many_envs_of_a_known_simulator_are_shared_out_among_the_learners_cores(overrides, processes, capsys):
    assert processes_of(capsys, *overrides) == processes


def test_sharing_envs_out_changes_no_result(capsys):
    assert processes_of(capsys) == ["2"]
    train("local", *MANY, "env.processes=0")
    assert summary("run")["updates"] > 0
    assert same_learner("run", "local")


def test_a_simulator_that_a_program_has_patched_stays_in_its_process(monkeypatch):
    monkeypatch.setattr(PendulumEnv, "step", lambda env, action: (np.zeros(3), 1.0, True, False, {}))
    train("run", *MANY)
    assert {row["train/return"] for row in metrics("run", "train/return")} == {1}


def test_a_subprocess_need_not_load_torch():
    check = "import sys, embodied_sac.envs.factory; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check], check=False).returncode == 0
