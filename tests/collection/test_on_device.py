"""Collecting from a simulator that works in torch."""

from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

import embodied_sac
from embodied_sac import InputError, RunError
from embodied_sac.collection.on_device import DeviceCollector
from embodied_sac.envs.torch_reacher import TorchReacher
from embodied_sac.sources import fresh
from pretend_device import PretendDevice
from runs import configured, learner, metrics, needs_gpu, sampled_batches, slow, stored, summary, train
from torch_envs import Counters, Goals

THREE = ["env=gym", "env.simulator=true", "env.num_envs=3", "env.rollout_steps=4", "runner.total_steps=180"]
LENGTHS = np.array([3, 4, 5])
TIME = np.arange(60)[:, None]


@pytest.mark.parametrize("flaw", [None, "listed", "no final_info"])
def test_every_step_is_stored_with_its_true_final_observation(flaw, capsys):
    train("run", *THREE, "env.log_info=[count]", make_env=partial(Counters, flaw=flaw))
    assert "the envs are tensors on cpu" in capsys.readouterr().out
    data, ended = stored("run"), TIME % LENGTHS == LENGTHS - 1
    np.testing.assert_array_equal(data["observation.state"][..., 0], TIME % LENGTHS)
    np.testing.assert_array_equal(data["next_observation.state"][..., 0], TIME % LENGTHS + 1)
    np.testing.assert_array_equal(data["step"], TIME % LENGTHS)
    np.testing.assert_array_equal(data["episode"], 3 * (TIME // LENGTHS) + np.arange(3))
    np.testing.assert_array_equal(data["terminated"], ended & [True, False, True])
    np.testing.assert_array_equal(data["truncated"], ended & [False, True, False])
    np.testing.assert_array_equal(data["success"], data["terminated"])
    np.testing.assert_array_equal(data["reward"], 10 * data["action"][..., 0])
    assert 1.5 < np.abs(data["action"]).max() <= 2
    assert len(np.unique(data["action"])) == 180
    episodes = {(row["train/length"], row["train/info/count"]) for row in metrics("run", "train/return")}
    assert episodes == {(3, 2), (4, 2.5), (5, 3)}


def test_a_resume_keeps_the_learner_and_the_window_and_numbers_new_episodes():
    train("run", *THREE, "runner.total_steps=84", make_env=Counters)
    before, updates = stored("run"), summary("run")["updates"]
    embodied_sac.resume("run", make_env=Counters, overrides=["runner.total_steps=96"])
    data = stored("run")
    assert summary("run")["updates"] == updates + 2
    np.testing.assert_array_equal(data["action"][:28], before["action"])
    np.testing.assert_array_equal(data["episode"][28], before["episode"][-1] + 3)
    assert not data["step"][28].any()


def test_an_on_policy_learner_gets_the_frames_that_its_policy_saw(monkeypatch):
    rounds, batches = [], fresh.rollout_batches
    monkeypatch.setattr(fresh, "rollout_batches", lambda *given: rounds.append(given[2]) or batches(*given))
    train("run", *THREE, "algorithm=ppo", "env.frame_stack=2", make_env=Counters)
    before, after = (
        np.concatenate([getattr(r, side)["state"] for r in rounds]) for side in ("observation", "next_observation")
    )
    count = TIME % LENGTHS
    np.testing.assert_array_equal(before[..., 0], np.stack([np.maximum(count - 1, 0), count], -1))
    np.testing.assert_array_equal(after[..., 0], np.stack([count, count + 1], -1))


def test_the_carry_begins_anew_with_each_episode():
    noise = ["algorithm.noise.type=ou", "algorithm.noise.mu=0", "algorithm.noise.theta=0", "algorithm.noise.sigma=0.01"]
    settings = [*noise, "algorithm.random_steps=0", "algorithm.learning_starts=10000", "env.num_envs=3000"]
    train("run", *THREE, "algorithm=ddpg", *settings, "runner.total_steps=24000", make_env=partial(Counters, 3000))
    spread = stored("run")["action"][:, ::3, 0].std(1)
    np.testing.assert_allclose(spread, 2 * 0.01 * np.sqrt(np.arange(8) % 3 + 1), rtol=0.1)


@pytest.mark.parametrize(
    ("flaw", "message", "steps"),
    [
        ("reward", r"env 2 .* the reward nan at step 5 of its episode.* step 58 of the run", 19),
        ("count", r"env 2 .* nan in observation 'state', element 0, at its reset.* step 61 of the run", 20),
        ("no finals", "no final_obs", 2),
        ("overwritten", "as every final one", None),
    ],
)
def test_a_faulty_simulator_is_named_and_the_steps_before_the_fault_are_kept(flaw, message, steps):
    with pytest.raises(RunError, match=message):
        train("run", *THREE, make_env=partial(Counters, flaw=flaw))
    assert steps in (None, len(stored("run")["reward"]))


@pytest.mark.parametrize(
    "settings",
    [
        ["algorithm=sac_parallel", "algorithm.noise_hold=4", "env.frame_stack=2", "algorithm.learning_starts=0"],
        slow(["algorithm=ddpg"]),
        slow(["algorithm=ppo", "env.frame_stack=2"]),
    ],
)
def test_no_step_reads_a_value_back_from_the_device(settings, monkeypatch):
    device = PretendDevice()
    for name in ("_action", "_step"):
        method = getattr(DeviceCollector, name)
        monkeypatch.setattr(
            DeviceCollector, name, lambda *given, m=method: device.recorded(lambda _: m(*given), ())(())
        )
    with device:
        train("device", *THREE, *settings, "runner.total_steps=84", make_env=partial(Counters, device="meta"))
    train("cpu", *THREE, *settings, "runner.total_steps=84", make_env=Counters)
    assert device.recorded_operations
    torch.testing.assert_close(learner("device"), learner("cpu"))


def test_evaluations_in_place_open_no_second_simulator():
    made = []
    settings = ["env.eval_in_place=true", "runner.eval_interval=84", "runner.eval_episodes=3"]
    train("run", *THREE, *settings, make_env=lambda: made.append(Counters()) or made[-1])
    assert len(made) == 1
    assert [row["eval/length"] for row in metrics("run", "eval/return")] == [4] * 3
    data = stored("run")
    assert not data["step"][28].any()
    np.testing.assert_array_equal(data["episode"][28], data["episode"][27] + 3)


class StopsEarly(embodied_sac.Callback):
    def on_round(self, run):
        if run.env_steps == 48:
            run.stop()


@pytest.mark.slow
def test_a_run_that_stops_while_a_worker_is_ahead_is_evaluated_in_place():
    settings = ["env.eval_in_place=true", "collector=process", "runner.eval_episodes=3"]
    train("run", *THREE, *settings, make_env=Counters, callbacks=[StopsEarly()])
    assert [row["eval/length"] for row in metrics("run", "eval/return")] == [4]
    assert stored("run")["reward"].size == 60


def test_an_evaluation_that_seeds_torch_does_not_make_training_repeat_itself():
    class Seeding(Goals):
        def reset(self, *, seed=None, options=None):
            if seed is not None:
                torch.manual_seed(seed)
            return super().reset()

    train("run", "env=gym", "env.simulator=true", "env.num_envs=4", "runner.eval_interval=32", make_env=Seeding)
    assert len(np.unique(stored("run")["observation.desired_goal"])) == 32


def test_hindsight_relabels_with_the_batchs_own_reward(monkeypatch):
    settings = ["env=gym", "env.simulator=true", "env.num_envs=4", "algorithm.hindsight.ratio=0.8"]
    batches = sampled_batches(monkeypatch)
    train("run", *settings, make_env=Goals)
    after, reward = batches[-1].next_observation, batches[-1].reward
    assert torch.equal(reward, -((after["achieved_goal"] - after["desired_goal"]).abs()[..., 0] > 0.1).to(reward))
    assert (reward == 0).float().mean() > 0.25
    with pytest.raises(InputError, match="from compute_reward alone"):
        train("bonus", *settings, make_env=partial(Goals, bonus=0.5))


def test_many_envs_log_the_means_of_their_episodes_and_keep_to_a_disk_limit(capsys):
    settings = ["algorithm=sac_parallel", "env.num_envs=300", "algorithm.replay_buffer.sample_window_size=2"]
    train("run", *THREE, *settings, "runner.total_steps=48000", make_env=partial(Counters, 300))
    first = metrics("run", "train/return")[0]
    assert (first["env_steps"], first["train/ended_episodes"], first["train/length"]) == (2400, 500, 3.8)
    assert sum(row["train/ended_episodes"] for row in metrics("run", "train/return")) == 100 * (53 + 40 + 32)
    assert "limited to" in capsys.readouterr().out
    assert len(stored("run")["reward"]) <= 60
    embodied_sac.report(["run"], out="report.html")
    assert "ended_episodes" in Path("report.curves.csv").read_text()


@pytest.mark.parametrize(
    ("algorithm", "envs", "steps", "batch", "updates"),
    [
        ("sac_parallel", 8, 32, 256, 16),
        ("sac_parallel", 32, 8, 256, 16),
        ("sac_parallel", 4096, 4, 8192, 32),
        ("ppo", 8, 256, 64, 320),
        ("ppo", 4096, 32, 4096, 320),
    ],
)
def test_batches_grow_with_the_number_of_envs(algorithm, envs, steps, batch, updates):
    config = configured(f"algorithm={algorithm}", f"env.num_envs={envs}")
    assert (config.env.rollout_steps, config.algorithm.batch_size) == (steps, batch)
    assert config.algorithm.updates_per_round(config.env.round_transitions) == updates
    assert not config.replay or config.replay.replay_buffer.sample_window_size * steps >= 512


@pytest.mark.parametrize("env", ["mjlab_go1", "isaaclab_go2", "torch_reacher"])
@pytest.mark.parametrize(("algorithm", "envs"), [("sac_parallel", 4096), ("ppo", 4096), ("sac", 32)])
def test_only_the_learners_that_scale_take_thousands_of_envs_on_a_gpu_simulator(env, algorithm, envs):
    assert configured(f"env={env}", f"algorithm={algorithm}").env.num_envs == envs


def test_a_reacher_moves_as_worked_out_by_hand():
    env = TorchReacher(1, "cpu", max_episode_steps=1)
    env.reset(seed=0)
    env._angles, env._target = torch.zeros(1, 2), torch.tensor([[np.cos(0.05), np.sin(0.05)]], dtype=torch.float32)
    _, reward, _, truncated, info = env.step(torch.tensor([[1.0, 0.0]]))
    expected = [np.cos(0.05), 1, np.sin(0.05), 0, 1, 0, 0, 0]
    np.testing.assert_allclose(info["final_obs"][0], expected, atol=1e-6)
    assert truncated and info["final_info"]["success"] and abs(reward) < 1e-6


@needs_gpu
@pytest.mark.parametrize("algorithm", ["sac_parallel", "ppo"])
def test_no_step_waits_for_a_real_gpu(algorithm, monkeypatch):
    def strictly(method, *given):
        torch.cuda.set_sync_debug_mode("error")
        try:
            return method(*given)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    for name in ("_action", "_step"):
        method = getattr(DeviceCollector, name)
        monkeypatch.setattr(DeviceCollector, name, lambda *given, method=method: strictly(method, *given))
    train("run", "env=torch_reacher", f"algorithm={algorithm}", "device=cuda", "runner.total_steps=500_000")
    assert metrics("run", "train/ended_episodes")[0]["train/ended_episodes"] == 4096
