"""The adapter for Isaac Lab, which needs a GPU. These stand-ins follow the source of its version 3."""

import signal
import sys
from contextlib import contextmanager
from types import ModuleType, SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import torch

import embodied_sac
from embodied_sac import InputError
from runs import edit_config, metrics, stored, train

SETTINGS = ["env=isaaclab_reach", "env.num_envs=2", "runner.eval_interval=64", "env.max_episode_steps=5"]


class Task(gym.Env):
    """It counts its steps. Its extras are one dict that keeps its entries, and its observation is one tensor."""

    def __init__(self, cfg, events, gives_finals):
        events.append("made")
        self.cfg, self.gives_finals, self.extras = cfg, gives_finals, {}
        self.num_envs, self.step_dt = cfg.scene.num_envs, cfg.sim.dt * cfg.decimation
        self.max_episode_length = int(np.ceil(cfg.episode_length_s / self.step_dt))
        self.count, self.episode_length_buf = (
            torch.zeros(self.num_envs, 1),
            torch.zeros(self.num_envs, dtype=torch.long),
        )
        self.common_step_counter = 0
        self.single_action_space = box = gym.spaces.Box(-np.inf, np.inf, (1,))
        self.single_observation_space = gym.spaces.Dict(policy=box, critic=box)

    def reset(self, seed=None, options=None):
        self.episode_length_buf.zero_()
        return {"policy": self.count.zero_(), "critic": -self.count}, self.extras

    def step(self, action):
        self.count += 1
        self.common_step_counter += 1
        ended = self.episode_length_buf.add_(1) == self.max_episode_length
        if ended.any() and self.cfg.compute_final_obs and self.gives_finals:
            self.extras["final_obs"] = {"policy": self.count.clone(), "critic": -self.count}
        self.count[ended], self.episode_length_buf[ended] = 0, 0
        self.extras["log"] = {"counter": self.common_step_counter}
        reward = torch.full((self.num_envs,), self.cfg.rewards.alive.weight)
        return {"policy": self.count, "critic": -self.count}, reward, ended & False, ended, self.extras


@pytest.fixture
def isaac_lab(monkeypatch):
    def resolve_task_config(task, agent, overrides):
        events.append(overrides)
        sim, rewards = SimpleNamespace(dt=1 / 60), SimpleNamespace(alive=SimpleNamespace(weight=1.0))
        return SimpleNamespace(scene=SimpleNamespace(), sim=sim, decimation=2, rewards=rewards), None

    @contextmanager
    def launch_simulation(cfg, launcher_args):
        events.append("launched")
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        yield
        events.append("shut down")

    events, spec = [], gym.envs.registration.EnvSpec("Isaac-Reach-Franka", Task, disable_env_checker=True)
    for name in ("isaaclab", "isaaclab.app", "isaaclab_tasks", "isaaclab_tasks.utils"):
        monkeypatch.setitem(sys.modules, name, ModuleType(name))
    sys.modules["isaaclab.app"].launch_simulation = launch_simulation
    sys.modules["isaaclab_tasks.utils"].resolve_task_config = resolve_task_config
    monkeypatch.setitem(gym.registry, spec.id, spec)

    def install(gives_finals):
        spec.entry_point = lambda cfg: Task(cfg, events, gives_finals)
        return events

    return install


@pytest.mark.parametrize(("gives_finals", "final"), [(True, 5), (False, 4)])
def test_one_simulator_trains_and_evaluates_and_no_step_leads_to_a_reset(gives_finals, final, isaac_lab):
    events = isaac_lab(gives_finals)
    train("run", *SETTINGS, "env.kwargs.overrides=['physics=newton_mjwarp']", "env.kwargs.rewards.alive.weight=2.0")
    assert events == [["physics=newton_mjwarp"], "launched", "made"]
    data = stored("run")
    np.testing.assert_array_equal(data["next_observation.policy"][:10, 0, 0], [1, 2, 3, 4, final] * 2)
    assert set(data["next_observation.critic"][data["truncated"]].ravel()) == {-final}
    assert [row["eval/return"] for row in metrics("run", "eval/return")] == [10, 10]


@pytest.mark.parametrize(
    ("override", "message"), [("env.eval_in_place=false", "one simulator"), ("seed=0", "needs Isaac Lab 3")]
)
def test_what_cannot_work_is_refused(override, message):
    with pytest.raises(InputError, match=message):
        train("run", *SETTINGS, override)


def test_curricula_count_the_steps_of_training_across_evaluations_and_resumes(isaac_lab):
    isaac_lab(True)
    train("run", *SETTINGS, "env.log_info=[log/counter]", "env.max_episode_steps=4")
    embodied_sac.resume("run", overrides=["runner.total_steps=192"])
    rows = metrics("run", "train/return")
    assert [row["train/info/log/counter"] for row in rows] == [row["env_steps"] / 2 - 1.5 for row in rows]
    assert rows[-1]["env_steps"] == 192


def test_many_envs_do_not_time_out_together(isaac_lab):
    isaac_lab(True)
    train("run", *SETTINGS, "env.num_envs=260", "runner.eval_episodes=0", "runner.total_steps=2600")
    assert stored("run")["truncated"].sum(1).tolist() == [52] * 10


def test_our_signal_handlers_outlast_the_launch(isaac_lab):
    class Look(embodied_sac.Callback):
        def on_start(self, run):
            self.is_ignored = signal.getsignal(signal.SIGTERM) == signal.SIG_IGN

    isaac_lab(True)
    train("run", *SETTINGS, callbacks=[look := Look()])
    assert look.is_ignored is False


def test_a_strangers_settings_for_the_simulator_need_trust(isaac_lab):
    isaac_lab(True)
    train("run", *SETTINGS)
    edit_config("run", "env.kwargs", {"rewards": {"alive": {"func": "os:getcwd"}}})
    with pytest.raises(InputError, match="can name functions"):
        embodied_sac.evaluate("run")
