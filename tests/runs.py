"""Small runs, and ways to look at them."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

import embodied_sac
from embodied_sac.config.parsing import flatten
from embodied_sac.launch.composition import Composer, resolve

SMALL = [
    "model.hidden_sizes=[16,16]",
    "algorithm.batch_size=16",
    "algorithm.update_epoch=2",
    "algorithm.random_steps=40",
    "runner.total_steps=128",
    "runner.eval_episodes=1",
    "runner.eval_max_steps=10",
    "runner.log_interval=0",
    "logger=none",
    "device=cpu",
    "precision=fp32",
    "threads=1",
]
ON_POLICY = ("a2c", "a3c", "reinforce", "qac", "es", "ppo", "ac_lambda")
needs_gpu = pytest.mark.gpu


def slow(*values):
    """A case that runs only with `-m slow`."""
    return pytest.param(*values, marks=pytest.mark.slow)


def small(*overrides):
    """Later values of a key replace earlier ones."""
    has_replay = not any(f"algorithm={name}" in overrides for name in ON_POLICY)
    usual = [line for line in SMALL if has_replay or not line.startswith("algorithm.")]
    return list({line.partition("=")[0]: line for line in [*usual, *overrides]}.values())


def toy(name, simulator=True, **kwargs):
    lines = ["env=gym", f"env.id=toy_envs:{name}-v0", *(f"env.kwargs.{key}={value}" for key, value in kwargs.items())]
    return [*lines, "env.simulator=true"] if simulator else lines


def configured(*overrides, config_dir=None, name="config"):
    return resolve(Composer(config_dir, name).compose(overrides), "unused")


def train(folder, *overrides, make_env=None, callbacks=None):
    return embodied_sac.train(small(*overrides, f"run_dir={folder}"), make_env, callbacks)


def with_test_modules():
    """The environment variables for a process that can import the modules beside this one."""
    paths = filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")])
    return os.environ | {"PYTHONPATH": os.pathsep.join(paths)}


def launch(*arguments, **options):
    """The real program, in a process group of its own."""
    environment = with_test_modules() | options.pop("env", {})
    return subprocess.Popen(
        [sys.executable, "-m", "embodied_sac", *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=environment,
        start_new_session=True,
        **options,
    )


def finish(process):
    output, _ = process.communicate(timeout=300)
    return process.returncode, output


def wait_for(condition, process):
    deadline = time.monotonic() + 300
    while not condition():
        assert process.poll() is None, process.stdout.read()
        assert time.monotonic() < deadline
        time.sleep(0.01)


def metrics(folder, key="env_steps"):
    """The rows that have `key`, without what depends on the clock."""
    rows = map(json.loads, (Path(folder) / "metrics.jsonl").read_text().splitlines())
    return [{name: value for name, value in row.items() if not name.startswith("time/")} for row in rows if key in row]


def summary(folder):
    return json.loads((Path(folder) / "summary.json").read_text())


def checkpoints(folder):
    return sorted(Path(folder).glob("checkpoints/step-*.pt"))


def learner(folder):
    return flatten(torch.load(checkpoints(folder)[-1], weights_only=True)["learner"])


def same_learner(one, other):
    one, other = learner(one), learner(other)
    return one.keys() == other.keys() and all(np.array_equal(one[name], other[name]) for name in one)


def stored(folder):
    """The whole buffer of a run, each field `[steps, N, ...]`."""
    buffer = embodied_sac.TrajectoryReplayBuffer(Path(folder) / "buffer")
    parts = [flatten(vars(buffer.trajectory(number))) for number in buffer.span]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def is_alive(pid):
    status = Path(f"/proc/{pid}/status")
    return status.exists() and "zombie" not in status.read_text()


def assert_all_end(pids):
    deadline = time.monotonic() + 60
    while any(map(is_alive, pids)):
        assert time.monotonic() < deadline
        time.sleep(0.05)


def contents(folder):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in Path(folder).rglob("*") if path.is_file()}


def flip_a_byte(path, position=0.7):
    content = bytearray(path.read_bytes())
    content[int(len(content) * position)] ^= 0xFF
    path.write_bytes(content)


def sampled_batches(monkeypatch):
    """A list that gets every batch that a buffer gives from now on."""
    batches, sample = [], embodied_sac.TrajectoryReplayBuffer.sample

    def noting(*args, **kwargs):
        batches.append(sample(*args, **kwargs))
        return batches[-1]

    monkeypatch.setattr(embodied_sac.TrajectoryReplayBuffer, "sample", noting)
    return batches


def edit_config(folder, key, value):
    path = Path(folder, "config.yaml")
    section = plain = yaml.safe_load(path.read_text())
    *parents, name = key.split(".")
    for parent in parents:
        section = section[parent]
    section[name] = value
    path.write_text(yaml.safe_dump(plain, sort_keys=False))
