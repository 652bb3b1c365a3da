"""A stranger's run calls nothing that it names, and a user's own run gives no secret away."""

import json
import sys
from pathlib import Path

import gymnasium as gym
import pytest

import embodied_sac
import toy_envs
from embodied_sac import InputError
from embodied_sac.cli import main
from runs import configured, edit_config, small, summary, train

TRAP = {"_target_": "os.makedirs", "name": "sprung"}
BODY = {"_target_": "own_modules.Body"}
COMMANDS = (["eval", "run"], ["buffer", "record", "run", "demos"], ["resume", "run", "runner.total_steps=160"])
SECRET = "hunter2-very-secret"


@pytest.fixture
def become_another_user(monkeypatch, tmp_path_factory):
    return lambda: monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.mktemp("home")))


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("model.actor", TRAP),
        ("model.actor", BODY | {"width": TRAP}),
        ("model.actor", BODY | {"width": "${oc.decode:'{_target_: os.makedirs, name: sprung}'}"}),
        ("model.critic", {"_target_": "run.trap.Body"}),
        ("model.actor", {"_target_": "torch.hub.load"}),
        ("env.wrappers", [{"_target_": "gymnasium.wrappers.ClipReward", "max_reward": TRAP}]),
        ("env.id", "run.trap:Pendulum-v1"),
        ("env.kwargs", {"g": "${oc.env:HOME}"}),
    ],
)
def test_an_edited_run_calls_nothing_that_it_names(key, value, capsys, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    train("run")
    Path("run/trap.py").write_text("import os; os.makedirs('sprung')")
    edit_config("run", key, value)
    for command in (*COMMANDS, *[["export", "run", "--out", "policy.pt2"]] * key.startswith("model")):
        assert main(command) == 2
        assert "say --trust" in capsys.readouterr().err
    if key.startswith("model"):
        with pytest.raises(InputError, match="trust=True"):
            embodied_sac.load_policy("run")
    assert not Path("sprung").exists()


def test_a_strangers_run_opens_with_subclasses_and_needs_trust_for_a_function(become_another_user):
    train("plain", "model.actor._target_=own_modules.Body", "env.wrappers=[{_target_:toy_envs.EpisodeBonus}]")
    train("run", "model.actor._target_=own_modules.make_body")
    assert main(["eval", "run"]) == 0
    become_another_user()
    assert main(["eval", "plain"]) == 0
    assert embodied_sac.resume("plain", overrides=["runner.total_steps=160"]).summary["exact"]
    assert embodied_sac.load_policy("run", trust=True)([0, 0, 0]).shape == (1,)
    for command in COMMANDS:
        assert (main(command), main([*command, "--trust"])) == (2, 0)


def test_a_strangers_run_does_not_choose_where_data_goes():
    train("run", "logger=wandb", "logger.mode=disabled")
    edit_config("run", "logger.mode", "online")
    with pytest.raises(InputError, match="would send the run to W&B"):
        embodied_sac.resume("run")


@pytest.mark.parametrize(
    "change",
    [
        lambda plan: plan["master"]["hydra"]["launcher"].update(TRAP),
        lambda plan: plan["master"]["hydra"]["callbacks"].update(trap=TRAP),
        lambda plan: plan["jobs"][1]["config"]["model"].update(actor=TRAP),
        lambda plan: plan["jobs"][1].update(name="../sprung"),
    ],
)
def test_an_edited_sweep_calls_nothing_that_it_names(change, capsys):
    assert main(["train", "-m", *small("seed=0,1", "run_dir=sweep", "runner.total_steps=32")]) == 0
    change(plan := json.loads(Path("sweep/sweep.json").read_text()))
    Path("sweep/sweep.json").write_text(json.dumps(plan))
    assert main(["resume", "sweep", "runner.total_steps=64"]) == 2
    assert "say --trust" in capsys.readouterr().err
    assert not Path("sprung").exists()


class Guarded(toy_envs.Aim):
    def __init__(self, token, address="", fails=False):
        super().__init__()
        assert token.startswith(SECRET)
        assert address in ("", f"robot-0/{SECRET}")
        self.token, self.fails = token, fails

    def step(self, action):
        if self.fails:
            raise PermissionError(f"{self.token} has expired")
        return super().step(action)


gym.register("Guarded-v0", Guarded)
GUARDED = ["env=gym", "env.id=Guarded-v0", "env.simulator=true", "env.kwargs.token=${oc.env:TOKEN}"]


def test_a_secret_reaches_the_env_and_no_file_or_message(monkeypatch, capsys):
    monkeypatch.setenv("TOKEN", SECRET)
    address = "env.eval_kwargs.address='robot-${seed}/${env.kwargs.token}'"
    train("runs/single", *GUARDED, address, "logger=wandb")
    assert main(["train", "-m", *small(*GUARDED, "env.kwargs.fails=false,true", "run_dir=runs/sweep")]) == 1
    assert main(["train", *small(*GUARDED, "env.kwargs.unknown=1")]) == 2
    assert main(["train", *GUARDED, "--cfg", "job", "--resolve"]) == main(["report", "runs"]) == 0
    assert "${oc.env:TOKEN} has expired" in summary("runs/sweep/1")["error"]
    assert "robot-0/${oc.env:TOKEN}" in Path("runs/single/config.yaml").read_text()
    assert [path for path in Path().rglob("*") if path.is_file() and SECRET.encode() in path.read_bytes()] == []
    assert SECRET not in "".join(capsys.readouterr())


def test_a_resume_needs_the_secret_and_is_exact_only_with_the_same_one(monkeypatch):
    monkeypatch.setenv("TOKEN", SECRET)
    train("run", *GUARDED)
    assert embodied_sac.resume("run", overrides=["runner.total_steps=160"]).summary["exact"]
    monkeypatch.delenv("TOKEN")
    with pytest.raises(InputError, match="variable TOKEN is not set"):
        embodied_sac.resume("run", overrides=["runner.total_steps=192"])
    monkeypatch.setenv("TOKEN", SECRET + "-new")
    assert not embodied_sac.resume("run", overrides=["runner.total_steps=192"]).summary["exact"]
    assert "TOKEN had another value" in summary("run")["not_exact_because"][0]


def test_other_interpolations_beside_a_variable_are_resolved_once(monkeypatch):
    monkeypatch.setenv("LENGTH", "5")
    kwargs = "{a: '${oc.env:UNSET,${hydra:job.name}}/${oc.select:seed,9}', n: '${oc.decode:${oc.env:LENGTH}}'}"
    env = f"env: {{kwargs: {kwargs}, max_episode_steps: '${{env.kwargs.n}}'}}"
    Path("mine.yaml").write_text(f"defaults: [config, _self_]\n{env}")
    config = configured(config_dir=".", name="mine").env
    assert config.kwargs == {"a": "${oc.env:UNSET,embodied-sac}/0", "n": "${oc.decode:${oc.env:LENGTH}}"}
    assert config.max_episode_steps == 5
