"""Kills, full disks and failing writers cost no more than the manual says."""

import re
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import embodied_sac
import toy_envs
from embodied_sac import InputError, RunError, TrajectoryReplayBuffer
from embodied_sac.cli import main
from embodied_sac.replay import shard, writer
from runs import checkpoints, finish, launch, metrics, same_learner, small, summary, toy, train

REPLAY = "algorithm.replay_buffer"


@pytest.mark.parametrize("lost", ["the checkpoint", "the checkpoint and the row"])
def test_a_robots_best_policy_and_its_evaluation_outlive_a_kill(lost):
    settings = ["env=real_robot", "runner.eval_interval=64", "runner.eval_episodes=1"]
    train("run", *settings, make_env=lambda: toy_envs.Drifting(offset=80))
    rows, best = metrics("run", "eval/return"), Path("run/checkpoints/best.pt").read_bytes()
    assert [path.name for path in checkpoints("run")] == ["step-000000000064.pt", "step-000000000128.pt"]
    checkpoints("run")[-1].unlink()
    if "row" in lost:
        Path("run/metrics.jsonl").write_text("".join(Path("run/metrics.jsonl").read_text().splitlines(True)[:-1]))
    embodied_sac.resume("run", toy_envs.Aim, ["runner.total_steps=192"])
    assert Path("run/checkpoints/best.pt").read_bytes() == best
    assert metrics("run", "eval/return")[:-1] == rows


@pytest.mark.parametrize(("error", "message"), [(MemoryError, "no memory left"), (ValueError, "buffer failed")])
def test_a_failed_merge_ends_the_run_cleanly(error, message, monkeypatch):
    def failing(blocks):
        if len(blocks) > 1:
            raise error
        return blocks[0]

    settings = ["runner.checkpoint_seconds=0", "runner.total_steps=640"]
    with monkeypatch.context() as patched, pytest.raises(RunError, match=message):
        patched.setattr(writer, "join", failing)
        train("run", *settings)
    assert summary("run")["status"] == "failed"
    assert main(["buffer", "verify", "run"]) == 0
    train("whole", *settings)
    assert embodied_sac.resume("run").summary["exact"]
    assert same_learner("whole", "run")


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="needs /proc")
@pytest.mark.slow
def test_only_the_windows_shards_are_mapped_and_older_ones_can_still_be_read(monkeypatch):
    def mapped():
        return len(set(re.findall(f"{Path.cwd()}/run/buffer/.*", Path("/proc/self/maps").read_text())))

    class Watching(toy_envs.Assisted):
        most = 0

        def step(self, action):
            Watching.most = max(Watching.most, mapped())
            return super().step(action)

    settings = ["env.simulator=true", f"{REPLAY}.sample_window_size=2", "algorithm.n_step=2", "runner.total_steps=640"]
    train("whole", *settings, make_env=toy_envs.Assisted)
    for module in (shard, writer):
        monkeypatch.setattr(module, "MERGED_BYTES", 0)
    train("run", *settings, "runner.checkpoint_seconds=0", "runner.total_steps=512", make_env=Watching)
    embodied_sac.resume("run", Watching, ["runner.total_steps=640"])
    assert len(list(Path("run/buffer").glob("*.h5"))) == 20
    assert 2 <= Watching.most <= 4
    assert same_learner("whole", "run")


@pytest.mark.slow
def test_a_camera_run_stores_more_than_its_free_address_space():
    # A build of torch for CUDA maps gigabytes of libraries.
    statm = subprocess.check_output([sys.executable, "-c", "import torch; print(open('/proc/self/statm').read())"])
    size = int(statm.split()[0]) * resource.getpagesize() + (3 << 30)

    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (size, size))

    settings = [*toy("Camera"), f"{REPLAY}.sample_window_size=8", f"{REPLAY}.min_buffer_size=1e6"]
    arguments = small(*settings, "runner.total_steps=4800", "run_dir=run")
    for command in (["train", *arguments], ["buffer", "verify", "run"], ["resume", "run", "runner.total_steps=4900"]):
        status, output = finish(launch(*command, preexec_fn=limit, env={"OPENBLAS_NUM_THREADS": "1"}))
        assert status == 0, output
    assert sum(path.stat().st_size for path in Path("run/buffer").iterdir()) > 3 << 30
    shutil.rmtree("run")


@pytest.mark.parametrize("simulator", [False, True])
@pytest.mark.slow
def test_the_disk_limit_holds_for_an_episode_that_never_ends(simulator):
    class Endless(toy_envs.Lamp):
        most = 0

        def step(self, action):
            sizes = [entry.stat().st_size for entry in Path("run/buffer").glob("*.h5") if entry.exists()]
            Endless.most = max(Endless.most, sum(sizes))
            return super().step(action)

    settings = [f"{REPLAY}.sample_window_size=8", f"{REPLAY}.max_disk_bytes=1e6", f"{REPLAY}.min_buffer_size=1e6"]
    settings += ["env.observation_keys=[cameras/front]", f"env.simulator={simulator}", "runner.eval_episodes=0"]
    train("run", *settings, "runner.total_steps=6400", make_env=lambda: Endless(length=None))
    assert 0.5e6 < Endless.most < 1.25e6
    assert TrajectoryReplayBuffer("run").span.stop == 200


@pytest.mark.slow
def test_a_run_that_would_fill_the_disk_is_refused_with_settings_that_fit(monkeypatch):
    usage = shutil.disk_usage(".")._replace(free=10**9)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)

    class Interrupted(toy_envs.Camera):
        def step(self, action):
            raise KeyboardInterrupt

    settings = ["env.simulator=true", "runner.total_steps=1e6"]
    with pytest.raises(InputError, match=r"would store 786 GB more, and the disk of .* has 1 GB free") as caught:
        train("run", *settings, make_env=Interrupted)
    assert not Path("run").exists()
    for number, line in enumerate(str(caught.value).splitlines()[1:]):
        with pytest.raises(KeyboardInterrupt):
            train(f"run{number}", *settings, *line.split(), make_env=Interrupted)
    assert number == 1


def test_a_report_shows_what_lies_around_a_zeroed_block_and_names_the_gap(capsys):
    train("run", "runner.total_steps=640")
    content = Path("run/metrics.jsonl").read_bytes()
    first, stop = (content.index(f'{{"env_steps": {steps},'.encode()) + 30 for steps in (128, 288))
    Path("run/metrics.jsonl").write_bytes(content[:first] + bytes(stop - first) + content[stop:])
    assert main(["report", "run"]) == 0
    assert "is damaged between steps 96 and 320" in capsys.readouterr().out
    shown = re.findall(r"train/critic_loss,(\d+)", Path("report.curves.csv").read_text())
    assert list(map(int, shown)) == [64, 96, *range(320, 641, 32)]
