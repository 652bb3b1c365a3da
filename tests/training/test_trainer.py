import math
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

import embodied_sac
from embodied_sac import RunError
from runs import (
    checkpoints,
    finish,
    launch,
    learner,
    metrics,
    same_learner,
    sampled_batches,
    slow,
    small,
    stored,
    summary,
    toy,
    train,
    wait_for,
)

QUICK = ["algorithm.critic_optim.lr=0.01", "algorithm.update_epoch=50", "algorithm.tau=0.3", "runner.total_steps=320"]
REPLAY = "algorithm.replay_buffer"


@pytest.mark.parametrize(
    ("env", "bootstrap_type", "q"),
    [
        ({"length": 5}, "standard", 10),
        ({"length": 1, "terminates": True}, "standard", 1),
        ({"length": 1, "terminates": True}, "always", 10),
    ],
)
def test_q_nears_its_true_value(env, bootstrap_type, q):
    alpha = "algorithm.entropy_tuning={alpha_type:fixed_alpha,initial_alpha:0}"
    train(
        "run", *toy("Still", **env), *QUICK, alpha, "algorithm.gamma=0.9", f"algorithm.bootstrap_type={bootstrap_type}"
    )
    assert metrics("run", "train/q")[-1]["train/q"] == pytest.approx(q, rel=0.03)
    evaluation = metrics("run", "eval/q")[-1]
    assert evaluation["eval/q"] == pytest.approx(q, rel=0.05)
    assert evaluation["eval/discounted_return"] == pytest.approx(4.0951 if env["length"] == 5 else 1)


def test_the_policy_learns_and_loads():
    run = train(
        "run", *toy("Aim"), *QUICK, "algorithm.actor_optim.lr=0.005", "algorithm.gamma=0", "runner.eval_episodes=5"
    )
    assert run.summary["eval_success"] == 1
    policy, points = embodied_sac.load_policy(run.dir), np.array([[-0.5], [0.0], [0.5]])
    assert policy(points) == pytest.approx(points, abs=0.15)
    assert policy([0.5]) == policy((0.5,)) == pytest.approx(policy(points)[2], abs=1e-6)
    with pytest.raises(embodied_sac.InputError, match=r"shape \[1\]"):
        policy(np.zeros(4))


def test_random_and_learned_actions_keep_to_uneven_bounds():
    train("run", *toy("Counter", low="[2,-1]", high="[5,0]"), "algorithm.random_steps=1000", "runner.total_steps=1100")
    actions = stored("run")["action"][:, 0]
    assert actions.min(0) == pytest.approx([2, -1], abs=0.03)
    assert actions.max(0) == pytest.approx([5, 0], abs=0.03)
    policy = embodied_sac.load_policy("run")
    assert all(action[0] in (2, 5) and action[1] in (-1, 0) for action in policy([[1e9], [-1e9]]))


def test_random_steps_end_at_their_count_and_do_not_delay_updates():
    train("slow", "algorithm.random_steps=70")
    train("fast", "algorithm.random_steps=70", "algorithm.actor_optim.lr=0.1")
    assert np.flatnonzero(stored("slow")["action"] != stored("fast")["action"])[0] == 70
    assert metrics("slow", "updates")[0]["env_steps"] == 64


@pytest.mark.parametrize(("minimum", "updates"), [(0, 8), (1, 8), (3, 4), (9, 0)])
def test_updates_wait_for_min_buffer_size(minimum, updates, capsys):
    assert train("run", f"{REPLAY}.min_buffer_size={minimum}").summary["updates"] == updates
    assert ("only collects" in capsys.readouterr().out) == (updates == 0)


@pytest.mark.parametrize("window", [3, 4])
def test_a_window_below_what_the_task_keeps_is_pointed_out(window, capsys):
    train("run", f"{REPLAY}.sample_window_size={window}")
    assert ("below the 128 transitions" in capsys.readouterr().out) == (window == 3)


def test_each_update_has_a_batch_of_its_own(monkeypatch):
    drawn = sampled_batches(monkeypatch)
    train("run", "algorithm.update_epoch=40", "runner.total_steps=96")
    batches = [tuple(rewards) for batch in drawn for rewards in batch.reward.tolist()]
    assert len(set(batches)) == len(batches) == 80


@pytest.mark.slow
def test_results_depend_on_the_seed_and_on_no_storage_or_logging_setting():
    train("run")
    for index, override in enumerate(
        [
            "seed=0",
            f"{REPLAY}.enable_cache=false",
            f"{REPLAY}.cache_size=1",
            f"{REPLAY}.cache_bytes=1000",
            f"{REPLAY}.auto_save=false",
            "runner.checkpoint_seconds=0",
            "algorithm.loss_agg_func=seq-mean-token-sum",
        ]
    ):
        torch.manual_seed(index)
        train(f"same{index}", override, *([] if "auto_save" in override else ["runner.checkpoint_seconds=0"]))
        assert same_learner("run", f"same{index}"), override
        assert metrics("run") == metrics(f"same{index}")
    for index, override in enumerate(
        ["seed=1", f"{REPLAY}.sample_window_size=1", "algorithm.n_step=3", "model.activation=silu"]
    ):
        train(f"other{index}", override)
        assert not same_learner("run", f"other{index}"), override


def test_a_cosine_schedule_runs_over_total_steps():
    train("run", "algorithm.critic_optim={lr:0.01,lr_scheduler:cosine}")
    train("constant", "algorithm.critic_optim.lr=0.01")
    rates = [row["train/critic_lr"] for row in metrics("run", "updates")]
    assert rates == pytest.approx([0.005 * (1 + math.cos(math.pi * k / 4)) for k in (1, 2, 3)])
    assert not same_learner("run", "constant")


def test_log_interval_thins_the_learning_metrics():
    train("run", "runner.log_interval=100", "runner.total_steps=250")
    assert [row["env_steps"] for row in metrics("run", "updates")] == [128, 224, 256]


def test_a_run_leaves_a_complete_folder_and_says_what_it_chose(capsys):
    run = train("run", "threads=auto", "runner.checkpoint_seconds=0", "runner.eval_interval=32", "env.num_envs=2")
    output = capsys.readouterr().out
    assert "0.0625 updates per transition" in output
    assert "eager (a short run of 8 updates), cpu, fp32" in output
    assert "128/128 steps" in output
    assert run.summary == summary("run")
    assert {"status": "finished", "env_steps": 128, "updates": 6, "exact": True}.items() <= run.summary.items()
    record = yaml.safe_load(Path("run/config.yaml").read_text())["record"]
    assert record["chosen"] == {"device": "cpu", "precision": "fp32", "compile": False, "threads": 1}
    assert record["versions"]["torch"] == version("torch")
    assert [path.name for path in checkpoints("run")] == ["step-000000000096.pt", "step-000000000128.pt"]
    best = max(metrics("run", "eval/return"), key=lambda row: row["eval/return"])
    assert torch.load("run/checkpoints/best.pt", weights_only=True)["env_steps"] == best["env_steps"]
    assert embodied_sac.load_policy("run", "best")(np.zeros(3)).shape == (1,)


def test_a_diverged_learner_leaves_the_checkpoints_alone():
    with pytest.raises(RunError, match="diverged after 96 steps"):
        train("run", *toy("Faulty", fault="huge", at=100), "runner.checkpoint_seconds=0", "algorithm.update_epoch=30")
    assert checkpoints("run")[-1].name == "step-000000000096.pt"
    assert all(np.isfinite(np.asarray(value)).all() for value in learner("run").values())
    assert summary("run")["status"] == "failed"


@pytest.mark.parametrize(("compiler", "said"), [("absent", "no C++ compiler"), slow("false", "compiling failed")])
def test_without_a_working_compiler_the_update_runs_eagerly_and_says_so(compiler, said):
    arguments = small("run_dir=run", "runner.total_steps=1e7", "runner.checkpoint_seconds=0")
    process = launch("train", *arguments, env={"CXX": compiler, "EMBODIED_SAC_CACHE": "cache"})
    wait_for(lambda: checkpoints("run"), process)
    process.terminate()
    assert said in finish(process)[1]
    assert yaml.safe_load(Path("run/config.yaml").read_text())["record"]["chosen"]["compile"] is False
    assert summary("run")["exact"]
