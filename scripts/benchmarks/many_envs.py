"""What collecting and storing cost beside 4,096 envs in pure torch."""

import tempfile
import time
from pathlib import Path

import torch

from benchmarks.contenders import print_table, rows_of, run_all
from embodied_sac.envs.torch_reacher import TorchReacher

ENVS = 4096
NEVER = 10**12
POLICIES = {
    "uniform actions": [f"algorithm.random_steps={NEVER}"],
    "an actor of 2x64": ["model.hidden_sizes=[64,64]"],
    "the default actor, 2x256": [],
}


def add_arguments(parser):
    parser.add_argument("--device", default="cpu")
    parser.add_argument(
        "--steps", type=int, default=10_000_000, help="of the shorter run; the other has three times more"
    )
    parser.add_argument("--learn", action="store_true", help="also time a whole run, with its updates")


def bare_rate(device, steps=2000):
    env, action = TorchReacher(ENVS, device), torch.zeros(ENVS, 2, device=device)
    env.reset(seed=0)
    for _ in range(2):
        began = time.perf_counter()
        for _ in range(steps):
            reward = env.step(action)[1]
        reward.sum().item()
    return ENVS * steps / (time.perf_counter() - began)


def train(folder, device, *overrides):
    """Return the seconds and the peak memory of a run with the default logging."""
    settings = ["env=torch_reacher", "algorithm=sac_parallel", f"run_dir={folder}", *overrides]
    settings += [f"device={device}", f"env.kwargs.device={device}"]
    began = time.perf_counter()
    peak = run_all([["-m", "embodied_sac", "train", *settings]], cores=None)
    return time.perf_counter() - began, peak


def collecting(device, steps):
    """Start-up is the same in a short run and a long one, so their difference gives the steady rate."""
    rows = [["the env alone", f"{bare_rate(device):,.0f}", ""]]
    without_updates = [f"algorithm.learning_starts={NEVER}", "runner.eval_episodes=0", "compile=false"]
    for name, overrides in POLICIES.items():
        with tempfile.TemporaryDirectory() as scratch:
            (short, low), (long, high) = (
                train(f"{scratch}/{total}", device, *without_updates, *overrides, f"runner.total_steps={total}")
                for total in (steps, 4 * steps)
            )
        rows.append([name, f"{3 * steps / (long - short):,.0f}", f"{low:.0f}, {high:.0f}"])
    print_table(["collecting and storing", "transitions/s", "peak MB of the short and the long run"], rows)


def learning(device):
    """Drawing the batches counts as a part of the updates."""
    with tempfile.TemporaryDirectory() as scratch:
        train(scratch, device)
        rows, scores = rows_of(Path(scratch), "updates"), rows_of(Path(scratch), "eval/return")[-1]
    steps, collect, update = (
        rows[-1][key] - rows[len(rows) // 4][key]
        for key in ("env_steps", "time/collect_seconds", "time/update_seconds")
    )
    total, outside = collect + update, collect - steps / bare_rate(device)
    header = ["transitions/s", "share outside the simulator and the updates", "success at the end"]
    print_table(header, [[f"{steps / total:,.0f}", f"{outside / total:.1%}", f"{scores['eval/success']:.0%}"]])


def run(arguments):
    collecting(arguments.device, arguments.steps)
    if arguments.learn:
        learning(arguments.device)
