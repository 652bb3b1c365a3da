"""Evaluation returns against steps, and the wall time to SBX's final return.

Each curve is kept in data/curves, and is run only if it is not there. Curves hold no times, so they serve on any
machine: --timed works wall times out from speeds that it measures side by side.
"""

import json
import os
import tempfile
from importlib.metadata import version
from itertools import pairwise, product
from pathlib import Path
from statistics import fmean, geometric_mean
from unittest.mock import patch

from benchmarks.contenders import PEERS, print_table, rows_of, run_all, run_peer, time_ours
from embodied_sac.launch.composition import Composer

CURVES = Path(__file__).parents[2] / "data" / "curves"
LATE = 100


def add_arguments(parser):
    parser.add_argument("contenders", nargs="+", help="sbx, sb3, or a preset of ours and a precision: sac_fast-bf16")
    parser.add_argument("--tasks", nargs="+", default=["halfcheetah"], help="env presets")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--steps", type=int, default=50_000)
    parser.add_argument("--at", nargs="*", type=int, default=[], help="earlier steps at which to give returns too")
    parser.add_argument("--stored", action="store_true", help="train nothing: use the curves that there are")
    parser.add_argument("--timed", nargs="*", default=[], help="contenders to time to SBX's return at --steps")
    parser.add_argument("--plot", type=Path, help="draw the curves into this file")


def env_id(task):
    return Composer(None, "config").compose([f"env={task}"]).env.id


def overrides_of(contender, task):
    preset, _, precision = contender.partition("-")
    return [f"env={task}", f"algorithm={preset}", f"precision={precision}"]


def stored(path, steps):
    """Pairs of (env steps, mean return of the evaluation episodes). Ours end a round, so they are a little late."""
    return (
        [point for point in json.loads(path.read_text())["curve"] if point[0] < steps + LATE] if path.exists() else []
    )


def return_at(steps, points):
    return next((score for at, score in points if steps <= at < steps + LATE), None)


def curve(contender, task, seed, steps, may_train):
    path = CURVES / f"{contender}-{task}-{seed}.json"
    if may_train and return_at(steps, stored(path, steps)) is None:
        if contender in PEERS:
            options = ["--env", env_id(task), "--seed", seed, "--steps", steps, "--eval-interval", 10_000]
            result = run_peer(contender, options, cores=1)
            source, points = f"{contender} {result['version']}", result["curve"]
        else:
            with tempfile.TemporaryDirectory() as scratch:
                overrides = [*overrides_of(contender, task), f"seed={seed}", f"runner.total_steps={steps}"]
                interval = f"runner.eval_interval={min(5000, steps // 8)}"
                run_all([["-m", "embodied_sac", "train", *overrides, interval, f"run_dir={scratch}"]], cores=1)
                source, points = f"embodied-sac {version('embodied-sac')}", our_curve(Path(scratch))
        save(path, source, task, points)
    return stored(path, steps)


def our_curve(folder):
    return [[row["env_steps"], round(row["eval/return"], 1)] for row in rows_of(folder, "eval/return")]


def save(path, source, task, points):
    path.parent.mkdir(parents=True, exist_ok=True)
    facts = {"source": source, "env": env_id(task), "mujoco": version("mujoco"), "curve": points}
    path.write_text(json.dumps(facts) + "\n")


def steps_to(level, points):
    """A level is reached at the second of two evaluations in a row that show it."""
    return next((steps for (_, one), (steps, two) in pairwise(points) if min(one, two) >= level), None)


def time_to_level(curves, arguments):
    rows, shares = [], {}
    for task in arguments.tasks:
        level = fmean(points[-1][1] for points in curves["sbx", task])
        peer = run_peer("sbx", ["--env", env_id(task), "--steps", 1200], cores=1)
        peer_seconds = peer["start_up_seconds"] + arguments.steps / peer["steps_per_second"]
        for contender in arguments.timed:
            with tempfile.TemporaryDirectory() as cache, patch.dict(os.environ, EMBODIED_SAC_CACHE=cache):
                cold = time_ours([*overrides_of(contender, task), "compile=true"], 256, cores=1)
                warm = time_ours([*overrides_of(contender, task), "compile=true"], 2048, cores=1)
            needed = [steps_to(level, points) for points in curves[contender, task]]
            learning = fmean(n or float("inf") for n in needed) / warm["steps_per_second"]
            seconds = [learning + ours["start_up_seconds"] for ours in (warm, cold)]
            shares.setdefault(contender, []).append(share := [ours / peer_seconds for ours in seconds])
            reached = ", ".join(f"{steps:,}" if steps else "never" for steps in needed)
            times = ["{:.0f} / {:.0f}".format(*seconds), f"{peer_seconds:.0f}", "{:.2f} / {:.2f}".format(*share)]
            rows.append([task, contender, f"{level:.0f}", reached, *times])
    for name, each in shares.items():
        means = map(geometric_mean, zip(*each, strict=True))
        rows.append(["geometric mean", name, "", "", "", "", "{:.2f} / {:.2f}".format(*means)])
    times = ["our seconds, warm / cold compile cache", "SBX's seconds", "share"]
    print_table(["task", "contender", "SBX's return", "steps to it", *times], rows)


def plot(curves, arguments):
    import matplotlib.pyplot as plt

    tasks = arguments.tasks
    figure, panels = plt.subplots(1, len(tasks), figsize=(4 * len(tasks), 3), squeeze=False, layout="constrained")
    for (contender, task), seeds in curves.items():
        panel, colour = panels[0, tasks.index(task)], f"C{arguments.contenders.index(contender)}"
        for index, points in enumerate(seeds):
            panel.plot(*zip(*points, strict=True), color=colour, linewidth=1.2, label=None if index else contender)
        panel.set(title=env_id(task), xlabel="environment steps")
    panels[0, 0].set_ylabel("evaluation return, a line per seed")
    panels[0, 0].legend(frameon=False)
    figure.savefig(arguments.plot, dpi=90)


def cell(steps, seeds):
    scores = [score for points in seeds if (score := return_at(steps, points)) is not None]
    return f"{fmean(scores):.0f} ({', '.join(f'{score:.0f}' for score in scores)})" if scores else ""


def run(arguments):
    curves, rows, moments = {}, [], [*arguments.at, arguments.steps]
    for task, contender in product(arguments.tasks, arguments.contenders):
        each = (curve(contender, task, seed, arguments.steps, not arguments.stored) for seed in arguments.seeds)
        if seeds := list(filter(None, each)):
            curves[contender, task] = seeds
            rows.append([task, contender, *(cell(steps, seeds) for steps in moments)])
    print_table(["task", "contender", *(f"mean (each seed) at {steps:,}" for steps in moments)], rows)
    if arguments.timed:
        time_to_level(curves, arguments)
    if arguments.plot:
        plot(curves, arguments)
