"""The steps that a command takes to reach a level: the second of two evaluations in a row that show it.

A run is stopped there. Its curve is kept in data/levels, and is run only if it is not there.
"""

import json
import signal
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks.contenders import print_table, rows_of, start
from benchmarks.learning import steps_to

DATA = Path(__file__).parents[2] / "data"


class Case(NamedTuple):
    overrides: str
    metric: str
    level: float
    seeds: int = 3


REACH = "env=fetch_reach algorithm=sac_fast algorithm.hindsight.ratio=0 runner.total_steps=60_000"
CASES = {
    "fetch_reach": Case("env=fetch_reach", "success", 0.95),
    "fetch_push": Case(
        "env=fetch_push algorithm=sac_fast algorithm.demo_buffer.load_path=data/demos/fetch_push", "success", 0.8, 1
    ),
    "reach_alone": Case(REACH, "success", 0.8),
    "reach_with_demos": Case(f"{REACH} algorithm.demo_buffer.load_path=data/demos/fetch_reach", "success", 0.8),
    "walker_walk": Case("env=dmc_walker_walk algorithm=sac_fast", "return", 900),
    "pixels": Case(
        "env=dmc_cartpole_balance env.pixels=true env.image_size=48 algorithm=sac_fast algorithm.batch_size=64",
        "return",
        900,
    ),
}


def add_arguments(parser):
    parser.add_argument("cases", nargs="+", choices=CASES)
    parser.add_argument("--seeds", nargs="+", type=int, help="instead of the case's own")
    parser.add_argument("--stored", action="store_true", help="train nothing: use the curves that there are")


def trained(case, seed):
    """Pairs of (env steps, score), on one core."""
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile("w+") as log:
        overrides = case.overrides.replace("=data/", f"={DATA}/").split()
        arguments = ["-m", "embodied_sac", "train", *overrides, f"seed={seed}", f"run_dir={scratch}", "logger=none"]
        process, key = start(arguments, 1, log), f"eval/{case.metric}"
        while True:
            time.sleep(1)
            has_ended = process.poll() is not None
            rows = rows_of(Path(scratch), key) if Path(scratch, "metrics.jsonl").exists() else []
            points = [[row["env_steps"], round(row[key], 3)] for row in rows]
            if has_ended and process.returncode:
                log.seek(0)
                sys.exit(f"{process.args} failed:\n{log.read()}")
            if (reached := steps_to(case.level, points)) or has_ended:
                process.send_signal(signal.SIGINT)
                process.wait()
                return [point for point in points if not reached or point[0] <= reached]


def run(arguments):
    rows = []
    for name in arguments.cases:
        case, cells = CASES[name], []
        for seed in arguments.seeds or range(case.seeds):
            path = DATA / "levels" / f"{name}-{seed}.json"
            if not (path.exists() or arguments.stored):
                path.parent.mkdir(exist_ok=True)
                path.write_text(json.dumps({"overrides": case.overrides, "curve": trained(case, seed)}) + "\n")
            if path.exists():
                points = json.loads(path.read_text())["curve"]
                reached, best = steps_to(case.level, points), max(score for _, score in points)
                cells.append(f"{reached:,}" if reached else f"not in {points[-1][0]:,} (best {best:g})")
        rows.append([f"`{case.overrides}`", f"{case.metric} {case.level:g}", "; ".join(cells)])
    print_table(["overrides", "level", "steps to it, each seed"], rows)
