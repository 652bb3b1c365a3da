"""Seconds to resume a user's own simulator of 1 ms a step, by the length of its history."""

import shutil
import tempfile
import time
from pathlib import Path

import gymnasium as gym
from gymnasium.envs.classic_control import PendulumEnv

from benchmarks.contenders import print_table, run_all


class Slow(PendulumEnv):
    def step(self, action):
        time.sleep(0.001)
        return super().step(action)


gym.register("Slow-v0", Slow, max_episode_steps=200)


def add_arguments(parser):
    parser.add_argument("--steps", nargs="+", type=int, default=[2000, 200_000])


def run(arguments):
    rows = []
    for steps in arguments.steps:
        with tempfile.TemporaryDirectory() as scratch:
            stored, copy = Path(scratch, "stored"), Path(scratch, "copy")
            settings = ["env=gym", "env.id=benchmarks.resumes:Slow-v0", "env.simulator=true", "logger=none"]
            settings += ["algorithm.update_epoch=1", "compile=false", "runner.eval_interval=0"]
            run_all([["-m", "embodied_sac", "train", *settings, f"runner.total_steps={steps}", f"run_dir={stored}"]], 1)
            cells = []
            for resets_fully, repeats in (("true", 3), ("auto", 1)):
                seconds = []
                for _ in range(repeats):
                    shutil.copytree(stored, copy)
                    began = time.perf_counter()
                    changes = [f"runner.total_steps={steps + 64}", f"env.resets_fully={resets_fully}"]
                    run_all([["-m", "embodied_sac", "resume", copy, *changes]], 1)
                    seconds.append(f"{time.perf_counter() - began:.1f}")
                    assert '"exact": true' in (copy / "summary.json").read_text()
                    shutil.rmtree(copy)
                cells.append(", ".join(seconds))
            rows.append([f"{steps:,}", *cells])
    print_table(["stored steps", "`env.resets_fully=true`, s", "without it, s"], rows)
