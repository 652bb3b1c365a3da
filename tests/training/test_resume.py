import multiprocessing
import os
import shutil
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

import embodied_sac
import toy_envs
from embodied_sac import InputError, TrajectoryReplayBuffer
from embodied_sac.cli import main
from embodied_sac.system import files
from runs import (
    checkpoints,
    configured,
    contents,
    flip_a_byte,
    learner,
    metrics,
    needs_gpu,
    same_learner,
    sampled_batches,
    stored,
    summary,
    toy,
    train,
)

LONG = "runner.total_steps=256"
OFTEN = "runner.checkpoint_seconds=0"
REPLAY = "algorithm.replay_buffer"


def extend(folder="run", *changes):
    return embodied_sac.resume(folder, overrides=[LONG, *changes])


def assert_same_as_whole(folder="run"):
    assert same_learner("whole", folder)
    assert metrics("whole", "updates") == metrics(folder, "updates")
    assert metrics("whole", "train/return") == metrics(folder, "train/return")
    assert summary(folder)["exact"]


@pytest.mark.parametrize(
    "overrides",
    [
        [],
        ["env=hopper", "env.num_envs=4", "algorithm=sac_fast"],
        ["algorithm=sac_parallel", "env.num_envs=8", "env.rollout_steps=4"],
        ["algorithm=crossq", "model.critic_hidden_sizes=[8]", "model.renorm_warmup=4"],
        ["algorithm=droq", "algorithm.update_epoch=7"],
        [
            "algorithm=redq",
            "algorithm.update_epoch=7",
            f"{REPLAY}.enable_cache=false",
            f"{REPLAY}.sample_window_size=2",
        ],
        [*toy("Aim", length=50), "env.wrappers=[{_target_:toy_envs.EpisodeBonus}]"],
        ["algorithm=td3", "env.num_envs=2"],
        [*toy("Assisted"), "algorithm.critic_warmup=3", f"{REPLAY}.sample_window_size=2", "algorithm.n_step=2"],
        ["env=cartpole", "algorithm=qac", "env.num_envs=2", "env.rollout_steps=8", "env.frame_stack=2"],
        [*toy("Aim", length=50), "algorithm=a2c", "env.num_envs=2", "env.rollout_steps=8", "env.resets_fully=true"],
        pytest.param(["device=cuda", "algorithm=sac_fast"], marks=needs_gpu),
        pytest.param(["device=cuda", "compile=true", "precision=bf16"], marks=needs_gpu),
    ],
)
def test_an_extended_run_equals_a_long_one_from_any_checkpoint_or_none(overrides):
    train("whole", *overrides, LONG)
    train("run", *overrides, OFTEN)
    extend()
    assert_same_as_whole()
    checkpoints("run")[-1].unlink()
    extend()
    assert_same_as_whole()
    shutil.rmtree("run/checkpoints")
    extend()
    assert_same_as_whole()
    assert metrics("run") == metrics("whole")


def test_a_damaged_checkpoint_falls_back_to_the_one_before(capsys):
    train("whole", LONG)
    train("run", OFTEN)
    flip_a_byte(checkpoints("run")[-1], 0.5)
    assert extend().summary["updates"] == 14
    assert "step-000000000128.pt is missing or damaged" in capsys.readouterr().out
    assert_same_as_whole()


def test_a_checkpoint_is_never_unpickled():
    class Trap:
        def __reduce__(self):
            return os.mkdir, ("sprung",)

    train("run")
    torch.save(Trap(), checkpoints("run")[-1])
    with pytest.warns(UserWarning, match="more than tensors"), pytest.raises(InputError, match="no sound checkpoint"):
        embodied_sac.load_policy("run")
    assert not Path("sprung").exists()


@pytest.mark.parametrize("what", ["checkpoint", "config"])
def test_a_newer_format_is_refused(what):
    train("run")
    if what == "checkpoint":
        torch.save({"format_version": 9}, checkpoints("run")[-1])
    else:
        config = Path("run/config.yaml")
        config.write_text(config.read_text().replace("format_version: 2", "format_version: 9"))
    with pytest.raises(InputError, match="format version 9"):
        extend()


def test_a_copied_run_resumes_without_the_original():
    train("whole", LONG)
    train("run")
    shutil.copytree("run", "copy")
    shutil.rmtree("run")
    assert main(["resume", "copy", LONG]) == 0
    assert_same_as_whole("copy")
    assert not Path("run").exists()


@pytest.mark.parametrize("lost", ["*.h5", "*"])
def test_missing_shards_are_named_and_nothing_is_touched(lost):
    train("run")
    for path in Path("run/buffer").glob(lost):
        path.unlink()
    before = contents("run")
    with pytest.raises(InputError, match="missing: the shards with trajectories 0-3"):
        extend()
    assert contents("run") == before


@pytest.mark.parametrize("simulator", [True, False])
def test_a_run_stopped_inside_an_episode_stores_none_too_long_and_repeats_none(simulator):
    train("run", *toy("Robot", simulator, log="log"), "env.rollout_steps=5", "runner.total_steps=10")
    Path("log").unlink()
    run = embodied_sac.resume("run", overrides=["runner.total_steps=30"])
    data = stored("run")
    assert np.bincount(data["episode"].ravel()).tolist() == ([7, 7, 7, 7, 2] if simulator else [7, 3, 7, 7, 6])
    assert len(np.unique(data["observation.state"])) == 30
    assert {row["train/length"] for row in metrics("run", "train/return")} == {7}
    assert run.summary["exact"] == simulator
    if not simulator:
        assert Path("log").read_text().split() == ["open", *["step"] * 20, "close"]


def test_a_simulator_that_does_not_repeat_itself_is_found_out(capsys):
    train("run", *toy("Unseeded"))
    assert not extend().summary["exact"]
    assert "did not repeat its stored steps" in capsys.readouterr().out
    assert np.bincount(stored("run")["episode"].ravel()).max() == 7


def test_without_auto_save_the_learner_goes_on_and_the_run_says_that_its_data_is_gone(capsys):
    train("run", f"{REPLAY}.auto_save=false")
    assert not Path("run/buffer").exists()
    result = extend().summary
    assert (result["env_steps"], result["updates"], result["exact"]) == (256, 12, False)
    assert "trajectories are gone" in capsys.readouterr().out


def test_training_again_resumes_and_another_config_is_refused_untouched():
    with pytest.raises(KeyboardInterrupt):
        train("run", *toy("Faulty", fault="interrupt", at=100), "runner.eval_episodes=0")
    before = contents("run")
    with pytest.raises(InputError, match=r"(?s)seed is 0 there and 1 here.*algorithm.tau is 0.01 there and 0.5 here"):
        train("run", *toy("Faulty", fault="interrupt", at=100), "runner.eval_episodes=0", "algorithm.tau=0.5", "seed=1")
    assert contents("run") == before

    train("done")
    before = contents("done")
    assert train("done").summary["status"] == "finished"
    assert contents("done") == before


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("algorithm.tau=0.5", "cannot change algorithm.tau"),
        ("runner.total_steps=50", "has taken 128 steps"),
        ("runner.total_step=500", "Did you mean runner.total_steps"),
        ("env=hopper", "only key=value"),
    ],
)
def test_a_resume_refuses_what_it_cannot_change(change, message):
    train("run")
    before = contents("run")
    with pytest.raises(InputError, match=message):
        embodied_sac.resume("run", overrides=[change])
    assert contents("run") == before


def test_a_folder_with_other_data_is_not_taken_over():
    Path("run/buffer").mkdir(parents=True)
    with pytest.raises(InputError, match="holds buffer"):
        train("run")


def test_a_run_has_one_writer():
    train("run")
    with files.lock(Path("run")), pytest.raises(InputError, match="in use"):
        extend()


@pytest.mark.parametrize("change", ["precision", "hardware"])
def test_another_precision_or_machine_ends_exactness_for_good(change, capsys):
    train("run")
    if change == "hardware":
        plain = yaml.safe_load(Path("run/config.yaml").read_text())
        plain["record"]["hardware"] = "an abacus"
        Path("run/config.yaml").write_text(yaml.safe_dump(plain))
    assert not extend("run", *(["precision=bf16"] if change == "precision" else [])).summary["exact"]
    assert f"not exact: {change} was" in capsys.readouterr().out
    assert not embodied_sac.resume("run", overrides=["runner.total_steps=300"]).summary["exact"]


def test_extending_a_cosine_schedule_leaves_its_past_alone():
    train("run", "algorithm.critic_optim.lr_scheduler=cosine")
    past = metrics("run", "updates")
    extend()
    shutil.copytree("run", "whole")
    shutil.rmtree("run/checkpoints")
    extend()
    assert_same_as_whole()
    assert metrics("run", "updates")[:3] == past
    assert metrics("run", "updates")[3]["train/critic_lr"] == pytest.approx(1.5e-4)


def test_a_run_with_make_env_needs_it_again():
    options = {"make_env": toy_envs.Aim}
    train("whole", "env.simulator=true", LONG, **options)
    train("run", "env.simulator=true", **options)
    with pytest.raises(InputError, match="make_env"):
        extend()
    embodied_sac.resume("run", overrides=[LONG], **options)
    assert_same_as_whole()


def test_the_disk_limit_keeps_what_the_older_checkpoint_and_the_open_episode_need():
    overrides = [f"{REPLAY}.sample_window_size=2", OFTEN, "runner.total_steps=384"]
    train("whole", *overrides, "runner.total_steps=448")
    train("run", *overrides, f"{REPLAY}.max_disk_bytes=5000")
    assert TrajectoryReplayBuffer("run/buffer").span == range(200 // 32, 12)
    shutil.copytree("run", "ruined")
    checkpoints("run")[-1].unlink()
    embodied_sac.resume("run", overrides=["runner.total_steps=448"])
    assert_same_as_whole()
    shutil.rmtree("ruined/checkpoints")
    with pytest.raises(InputError, match="dropped by the disk limit"):
        embodied_sac.resume("ruined")


def test_a_run_starts_from_another_buffer_and_then_needs_it_no_more():
    train("source", "seed=5")
    before = contents("source")
    overrides = [f"{REPLAY}.load_path=source", "algorithm.tau=0.1", "algorithm=sac_fast", OFTEN]
    train("whole", *overrides, LONG)
    assert train("run", *overrides).summary["updates"] == 8
    assert contents("source") == before
    np.testing.assert_array_equal(stored("run")["action"][:128], stored("source")["action"])
    assert stored("run")["episode"][127:129, 0].tolist() == [0, 1]
    assert learner("run")["observations.count"] == 256
    shutil.rmtree("source")
    shutil.rmtree("run/checkpoints")
    extend()
    assert_same_as_whole()


def test_a_run_starts_from_another_runs_networks_alpha_and_normalisers():
    train("source", "algorithm=sac_fast", "algorithm.entropy_tuning.initial_alpha=0.5")
    overrides = ["algorithm=sac_fast", "runner.init_from=source", "algorithm.entropy_tuning.alpha_type=exp", "seed=9"]
    train("run", *overrides, f"{REPLAY}.min_buffer_size=9")
    theirs, ours = learner("source"), learner("run")
    for name in ("networks.actor.weights.weight0", "networks.critics.weights.bias1", "networks.targets.weight2"):
        assert torch.equal(ours[name], theirs[name])
    parameter = "networks.temperature.weights.parameter"
    assert ours[parameter].exp() == pytest.approx(torch.nn.functional.softplus(theirs[parameter]))
    assert ours["observations.count"] == 256
    assert not ours["networks.actor.mean.weight0"].any()
    shutil.copytree("run", "whole")
    shutil.rmtree("source")
    shutil.rmtree("run/checkpoints")
    embodied_sac.resume("run")
    assert_same_as_whole()
    assert configured(*overrides).algorithm.random_steps == 0


@pytest.mark.parametrize("key", ["runner.init_from", f"{REPLAY}.load_path"])
def test_mismatched_spaces_are_refused_and_both_shown(key):
    train("source")
    with pytest.raises(InputError, match=r"(?s)float32\[1\]; action \[1\] in \[-1, 1\].*float32\[3\].*in \[-2, 2\]"):
        train("run", *toy("Aim"), f"{key}=source")
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("model.num_q_heads=3", "model.num_q_heads is 2 there"),
        ("model.normalize_observations=true", "model.normalize_observations is False there"),
        ("model.hidden_sizes=[16,8]", r"weight1 is \[1, 16, 16\] there"),
        ("algorithm.weight_projection=actor", "algorithm.weight_projection is none there, actor here"),
        ("runner.init_from=source/checkpoints/best.pt", "Give the run's folder"),
    ],
)
def test_another_models_weights_are_refused(change, message):
    train("source")
    with pytest.raises(InputError, match=message):
        train("run", "runner.init_from=source", change)


@pytest.mark.parametrize(("action", "fits"), [(-2.000001, True), (2.1, False)])
def test_a_buffer_filled_by_hand_must_keep_to_the_action_bounds(action, fits):
    with TrajectoryReplayBuffer("demos") as buffer:
        buffer.add_episode(np.zeros((3, 3)), [[0.0], [action]], [0, 0])
    with nullcontext() if fits else pytest.raises(InputError, match=r"episode 0 has the action \[2.1\] at step 1"):
        assert train("run", f"{REPLAY}.load_path=demos").summary["updates"] == 8


def test_a_run_that_lost_both_buffer_and_checkpoints_does_not_start_over():
    train("run")
    shutil.rmtree("run/buffer")
    shutil.rmtree("run/checkpoints")
    before = contents("run")
    with pytest.raises(InputError, match=r"(?s)missing: all of it.*start a new run"):
        extend()
    assert contents("run") == before


@pytest.mark.parametrize("path", ["run", "run/buffer"])
def test_a_runs_buffer_can_be_read_but_not_added_to(path):
    train("run")
    buffer = TrajectoryReplayBuffer(path)
    assert buffer.num_transitions == 128
    with pytest.raises(InputError, match="a run's log"):
        buffer.add(buffer.trajectory(0))


def test_metrics_that_were_cut_short_stay_whole_lines(capsys):
    train("run")
    before = metrics("run")
    os.truncate("run/metrics.jsonl", Path("run/metrics.jsonl").stat().st_size - 9)
    extend()
    assert metrics("run")[: len(before)] == [*before[:-1], metrics("run", "updates")[3]]
    assert "has been cut short" in capsys.readouterr().out


def test_a_finished_run_stays_exact_whatever_a_resume_would_have_changed():
    train("run")
    before = contents("run")
    assert embodied_sac.resume("run", overrides=["precision=bf16"]).summary["exact"]
    assert contents("run") == before


def test_a_forked_helper_does_not_keep_the_lock():
    context = multiprocessing.get_context("fork")
    started, done = context.Event(), context.Event()
    with files.lock(Path("run")):
        helper = context.Process(target=lambda: (started.set(), done.wait(60)))
        helper.start()
        started.wait(60)
        assert files.is_locked(Path("run"))
    is_locked = files.is_locked(Path("run"))
    done.set()
    helper.join()
    assert not is_locked


def test_loaded_episodes_stay_in_a_window_that_is_sized_for_many_envs(monkeypatch):
    with TrajectoryReplayBuffer("demos") as buffer:
        for episode in range(40):
            buffer.add_episode(np.zeros((5, 1)), np.zeros((4, 1)), np.full(4, 100.0 + episode))
    batches = sampled_batches(monkeypatch)
    settings = [*toy("Counter"), "env.num_envs=64", f"{REPLAY}.load_path=demos", f"{REPLAY}.sample_window_size=4"]
    train("run", *settings, "algorithm.batch_size=2048", LONG)
    loaded = [sorted(set(batch.reward.unique().tolist()) - {1}) for batch in batches]
    # The window holds 256 transitions, and each round brings 64.
    assert loaded == [list(range(first, 140)) for first in (100, 108, 124, 140)]


@pytest.mark.parametrize("has_checkpoint_that_fits", [True, False])
def test_a_copy_whose_checkpoints_are_newer_than_its_buffer_resumes(has_checkpoint_that_fits, capsys):
    train("whole", LONG)
    train("run", OFTEN)
    shutil.copytree("run/buffer", "copy/buffer")
    embodied_sac.resume("run", overrides=[f"runner.total_steps={160 if has_checkpoint_that_fits else 224}"])
    shutil.copytree("run", "copy", ignore=shutil.ignore_patterns("buffer"), dirs_exist_ok=True)
    extend("copy")
    assert "is newer than the buffer" in capsys.readouterr().out
    assert_same_as_whole("copy")
    assert len(list(Path("copy/checkpoints").glob("ahead-*"))) == (1 if has_checkpoint_that_fits else 2)


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_resuming_a_snapshot_of_links_changes_nothing_outside_of_it(link):
    train("whole", LONG)
    train("run", OFTEN)
    checkpoints("run")[-1].unlink()
    shutil.copytree(Path("run").absolute(), "snapshot", copy_function=link)
    with files.lock(Path("running")):
        Path("snapshot/.lock").unlink()
        link(Path("running/.lock").absolute(), "snapshot/.lock")
        before = contents("run") | contents("running")
        extend("snapshot")
        assert contents("run") | contents("running") == before
        assert files.is_locked(Path("running"))
    assert_same_as_whole("snapshot")


def test_a_buffer_that_is_a_link_to_another_runs_is_refused():
    train("run")
    shutil.copytree("run", "copy", ignore=shutil.ignore_patterns("buffer"))
    Path("copy/buffer").symlink_to("../run/buffer")
    with pytest.raises(InputError, match="is a link to"):
        extend("copy")
