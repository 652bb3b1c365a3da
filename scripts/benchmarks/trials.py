"""Trying settings on the six tasks that `sac_fast` and `sac_parallel` are judged on.

Each curve is a line of data/trials.jsonl, and is run only if it is not there. Several processes may work on the same
list of trials: each takes the next one that nobody has begun.
"""

import fcntl
import hashlib
import json
import os
import tempfile
from itertools import product
from pathlib import Path
from statistics import fmean, geometric_mean
from typing import NamedTuple

from benchmarks.contenders import print_table, rows_of, run_all
from benchmarks.learning import steps_to

FILE = Path(os.environ.get("TRIALS_FILE", Path(__file__).parents[2] / "data/trials.jsonl"))
EVALUATIONS = 10


class Task(NamedTuple):
    """The levels are published means: of SAC at 500,000 steps, and of XQC at `short_steps`."""

    overrides: str
    sac_level: float
    xqc_level: float
    short_steps: int


TASKS = {
    "halfcheetah": Task("env=halfcheetah env.id=HalfCheetah-v4", 9838, 6754, 50_000),
    "hopper": Task("env=hopper env.id=Hopper-v4", 2887, 2735, 50_000),
    "walker2d": Task("env=walker2d env.id=Walker2d-v4", 3603, 2374, 50_000),
    "ant": Task("env=ant env.id=Ant-v4", 4970, 1249, 50_000),
    "cheetah_run": Task("env=dmc_cheetah_run env.id=dm_control/cheetah-run-v0 env.action_repeat=2", 586, 722, 100_000),
    "walker_run": Task("env=dmc_walker_walk env.id=dm_control/walker-run-v0 env.action_repeat=2", 516, 661, 100_000),
}


def add_arguments(parser):
    parser.add_argument("settings", nargs="*", help="the overrides of each trial, as one argument. None: show all")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--steps", type=int, help="by default, those at which XQC's level was published")
    parser.add_argument("--episodes", type=int, default=5, help="of each evaluation")
    parser.add_argument("--plot", type=Path, help="draw the first settings' curves beside XQC's levels into this file")


def stored():
    return [json.loads(line) for line in FILE.read_text().splitlines()] if FILE.exists() else []


def trained(trial, episodes):
    steps = trial["steps"]
    overrides = [*TASKS[trial["task"]].overrides.split(), *trial["settings"].split(), f"seed={trial['seed']}"]
    overrides += [f"runner.total_steps={steps}", f"runner.eval_interval={steps // EVALUATIONS}"]
    with tempfile.TemporaryDirectory() as scratch:
        overrides += [f"runner.eval_episodes={episodes}", "logger=none", "threads=1", f"run_dir={scratch}"]
        run_all([["-m", "embodied_sac", "train", *overrides]], cores=None)
        last = rows_of(Path(scratch), "updates")[-1]
        curve = [[row["env_steps"], round(row["eval/return"])] for row in rows_of(Path(scratch), "eval/return")]
    return trial | {"episodes": episodes, "updates": last["updates"], "curve": curve}


def run_unless_taken(trial, episodes):
    name = hashlib.sha256(json.dumps(trial).encode()).hexdigest()[:16]
    with Path(tempfile.gettempdir(), f"embodied-sac-trial-{name}").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return
        if not any(trial.items() <= other.items() for other in stored()):
            line = json.dumps(trained(trial, episodes))
            with FILE.open("a") as file:
                print(line, file=file)


def beside_xqc(settings, plot):
    """Compare the last returns of the trials with these settings to XQC's, on the tasks that have any."""
    curves = {
        name: [
            trial["curve"]
            for trial in sorted(stored(), key=lambda trial: trial["seed"])
            if (trial["settings"], trial["task"], trial["steps"]) == (settings, name, task.short_steps)
        ]
        for name, task in TASKS.items()
    }
    lasts = {name: [curve[-1][1] for curve in seeds] for name, seeds in curves.items() if seeds}
    ratios = {name: fmean(scores) / TASKS[name].xqc_level for name, scores in lasts.items()}
    rows = [[name, TASKS[name].xqc_level, ", ".join(map(str, lasts[name])), f"{ratios[name]:.2f}"] for name in lasts]
    if rows and min(ratios.values()) > 0:
        rows.append(["geometric mean", "", "", f"{geometric_mean(ratios.values()):.2f}"])
    print_table(["task", "XQC", f"each seed of {settings}", "ratio of the means"], rows)
    if plot:
        draw(curves, settings, plot)


def draw(curves, label, path):
    import matplotlib.pyplot as plt
    from matplotlib.ticker import EngFormatter

    figure, panels = plt.subplots(2, 3, figsize=(11, 5), layout="constrained")
    for panel, (name, seeds) in zip(panels.flat, curves.items(), strict=True):
        lines = [panel.plot(*zip(*curve, strict=True), color="C0", linewidth=1.2)[0] for curve in seeds]
        level = panel.plot(TASKS[name].short_steps, TASKS[name].xqc_level, "D", color="C1")
        panel.set_title(name)
        panel.xaxis.set_major_formatter(EngFormatter(sep=""))
    figure.legend(
        [lines[0], *level], [f"{label}, a line for each seed", "XQC, as published"], loc="outside upper center", ncols=2
    )
    figure.supxlabel("environment steps")
    figure.supylabel("evaluation return")
    figure.savefig(path, dpi=90)


def run(arguments):
    for settings, seed, task in product(arguments.settings, arguments.seeds, arguments.tasks):
        steps = arguments.steps or TASKS[task].short_steps
        run_unless_taken({"settings": settings, "task": task, "seed": seed, "steps": steps}, arguments.episodes)
    rows = []
    for trial in sorted(stored(), key=lambda trial: (trial["task"], trial["steps"], trial["settings"], trial["seed"])):
        if trial["task"] in arguments.tasks and trial["settings"] in (arguments.settings or [trial["settings"]]):
            scores = [score for _, score in trial["curve"]]
            known = [trial[key] for key in ("task", "steps", "settings", "seed", "updates")]
            reached = steps_to(TASKS[trial["task"]].sac_level, trial["curve"]) or ""
            rows.append([*known, round(fmean(scores)), scores[-1], reached])
    header = ["task", "steps", "settings", "seed", "updates", "mean return", "last", "steps to SAC's level"]
    print_table(header, rows)
    if arguments.settings and not arguments.steps:
        beside_xqc(arguments.settings[0], arguments.plot)
