"""Seconds to a level on CartPole-v1: a2c beside Stable-Baselines3's A2C, and es beside a textbook loop."""

import sys
import time
from statistics import fmean, median

import gymnasium as gym
import numpy as np
import torch

from benchmarks.contenders import print_table, run_peer
from benchmarks.learning import steps_to
from benchmarks.levels import CASES, Case, curve, trained

PATIENCE = 100_000
"""Steps, after which Stable-Baselines3 is given up on."""


def add_arguments(parser):
    parser.add_argument("races", nargs="*", default=["a2c", "es"], help="a2c, es")
    parser.add_argument("--seeds", nargs="+", type=int, default=range(5))


def a2c(seed):
    """From the start of the process, without evaluation. Both sides evaluate every 5,000 steps."""
    case = CASES["a2c_cartpole"]
    rows = trained(case, seed)
    last = [row for row in rows if "eval/return" in row][-1]
    ours = last["time/wall_seconds"] - last["time/eval_seconds"]
    options = ["--algorithm", "A2C", "--env", "CartPole-v1", "--seed", seed, "--steps", PATIENCE, "--warm-up", 5]
    peer = run_peer("sb3", [*options, "--eval-interval", 5000, "--level", case.level], cores=1)
    theirs = peer["start_up_seconds"] + peer["learning_seconds"]
    return ours if steps_to(case.level, curve(case, rows)) else np.inf, theirs if steps_to(
        475, peer["curve"]
    ) else np.inf


def es(seed):
    """Without start-up and evaluation, until a generation's mean fitness is 199."""
    rows = trained(
        Case("env=cartpole algorithm=es runner.log_interval=0 runner.eval_interval=50_000", "return", 475), seed
    )
    reached = (row for row in rows if row.get("train/fitness_mean", 0) >= 199)
    ours = next((row["time/collect_seconds"] + row["time/update_seconds"] for row in reached), np.inf)
    return ours, textbook_evolution(seed)


@torch.no_grad()
def textbook_evolution(seed, sigma=0.001, lr=0.001, pairs=100, steps=10_000, generations=150):
    """One candidate at a time, with one hidden layer of 32."""
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    env, network = (
        gym.make("CartPole-v1"),
        torch.nn.Sequential(torch.nn.Linear(4, 32), torch.nn.ReLU(), torch.nn.Linear(32, 2)),
    )
    env.reset(seed=seed)
    theta, began = torch.nn.utils.parameters_to_vector(network.parameters()), time.perf_counter()

    def fitness(weights):
        torch.nn.utils.vector_to_parameters(weights, network.parameters())
        observation, total, done = env.reset()[0], 0.0, False
        while not done:
            observation, reward, terminated, truncated, _ = env.step(
                int(network(torch.from_numpy(observation)).argmax())
            )
            total, done = total + reward, terminated or truncated
        return total

    for _ in range(generations):
        noises, scores = [], []
        while len(noises) < 2 * pairs and sum(scores) < steps:
            noise = torch.randn_like(theta)
            noises += [noise, -noise]
            scores += [fitness(theta + sigma * noise), fitness(theta - sigma * noise)]
        if fmean(scores) >= 199:
            return time.perf_counter() - began
        weights = torch.tensor(scores)
        weights = (weights - weights.mean()) / (weights.std() + 1e-8)
        theta = theta + lr / (len(noises) * sigma) * (weights @ torch.stack(noises))
    return np.inf


def run(arguments):
    rows = []
    for name in arguments.races:
        pairs = []
        for seed in arguments.seeds:
            pairs.append({"a2c": a2c, "es": es}[name](seed))
            print(name, seed, pairs[-1], file=sys.stderr)
        sides = list(zip(*pairs, strict=True))
        cells = [f"{median(side):.3g} ({', '.join(f'{seconds:.3g}' for seconds in side)})" for side in sides]
        rows.append([name, *cells, f"{median(sides[1]) / median(sides[0]):.1f}x"])
    print_table(["race", "our seconds, median (each seed)", "theirs", "our lead"], rows)
