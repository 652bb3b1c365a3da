import time
from pathlib import Path

import numpy as np
import pytest
import wandb
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import embodied_sac
from embodied_sac.envs.puckworld import PuckWorld
from offline_wandb import sittings
from runs import checkpoints, metrics, train


def test_wandb_gets_every_row_offline_and_stays_one_run_across_a_resume():
    names = ["logger.project=arms", "logger.entity=lab", "logger.name=first", "logger.group=all", "logger.tags=[a,b]"]
    train("run", "logger=wandb", *names, "runner.checkpoint_seconds=0")
    checkpoints("run")[-1].unlink()
    time.sleep(1)  # W&B names an offline folder by the second.
    embodied_sac.resume("run", overrides=["runner.total_steps=160"])

    first, second = sittings("run")
    run = first["run"]
    assert (run.project, run.entity, run.display_name, run.run_group, run.tags) == (
        "arms",
        "lab",
        "first",
        "all",
        ["a", "b"],
    )
    assert run.run_id == second["run"].run_id
    assert second["run"].resume
    assert first["config"]["algorithm"]["batch_size"] == 16
    assert first["exit_code"] == second["exit_code"] == 0
    assert [row["env_steps"] for row in metrics("run", "updates")] == [64, 96, 128, 160]
    losses = [row["train/critic_loss"] for row in metrics("run", "updates")]
    for sitting, expected in ((first, losses[:3]), (second, losses[2:])):
        assert [row["train/critic_loss"] for row in sitting["rows"] if "updates" in row] == expected


def test_a_wandb_failure_does_not_stop_training(monkeypatch, capsys):
    def broken(**_):
        raise wandb.errors.UsageError("no key")

    monkeypatch.setattr(wandb, "init", broken)
    assert train("run", "logger=wandb").summary["status"] == "finished"
    assert "W&B logging has stopped (no key)" in capsys.readouterr().out


def test_wandb_can_be_disabled():
    train("run", "logger=wandb", "logger.mode=disabled")
    assert not Path("run/wandb").exists()


def test_evaluations_are_filmed_for_wandb():
    train("run", "logger=wandb", "env=puckworld", "runner.video=true", "runner.eval_interval=64")
    assert sorted(path.name for path in Path("run/videos").iterdir()) == [
        "step-000000000064.mp4",
        "step-000000000128.mp4",
    ]
    (sitting,) = sittings("run")
    assert [row["env_steps"] for row in sitting["rows"] if any("eval/video" in key for key in row)] == [64, 128]


def test_tensorboard_shows_each_row_once_across_a_resume():
    train("run", "logger=tensorboard", "runner.checkpoint_seconds=0")
    checkpoints("run")[-1].unlink()
    embodied_sac.resume("run", overrides=["runner.total_steps=160"])
    events = EventAccumulator("run/tensorboard").Reload().Scalars("train/critic_loss")
    expected = metrics("run", "updates")
    assert [event.step for event in events] == [row["env_steps"] for row in expected]
    assert [event.value for event in events] == pytest.approx([row["train/critic_loss"] for row in expected])


def test_a_camera_that_fails_later_costs_only_its_video(monkeypatch, capsys):
    pictures = iter([np.zeros((8, 8, 4), np.uint8)] * 11)
    monkeypatch.setattr(PuckWorld, "render", lambda _: next(pictures))
    assert train("run", "env=puckworld", "runner.video=true", "runner.eval_interval=64").summary["status"] == "finished"
    assert "step-000000000128.mp4 was not filmed" in capsys.readouterr().out
    assert len(list(Path("run/videos").iterdir())) == 1
