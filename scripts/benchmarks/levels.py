"""The steps that a command takes to reach a level: the second of two evaluations in a row that show it.

A run is stopped there. Its curve is kept in data/levels, and is run only if it is not there.
"""

import json
import math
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
    counts_episodes: bool = False


ONE_UPDATE = (
    "algorithm=sac_fast algorithm.update_epoch=32 algorithm.batch_size=256 algorithm.random_steps=1000 "
    "algorithm.learning_starts=0 algorithm.n_step=3 algorithm.actor_optim.lr=1e-3 "
    "algorithm.replay_buffer.age_horizon=null"
)
REACH = f"env=fetch_reach {ONE_UPDATE} algorithm.hindsight.ratio=0 runner.total_steps=60_000"
ACROBOT = "env=gym env.id=Acrobot-v1 runner.total_steps=200_000 runner.eval_interval=10_000"
MANISKILL = "env=maniskill env.num_envs=1 runner.total_steps=200_000 runner.eval_interval=5000 runner.eval_episodes=20"
CASES = {
    "fetch_reach": Case("env=fetch_reach", "success", 0.95),
    "fetch_push": Case(
        f"env=fetch_push {ONE_UPDATE} algorithm.demo_buffer.load_path=data/demos/fetch_push", "success", 0.8, 1
    ),
    "reach_alone": Case(REACH, "success", 0.8),
    "reach_with_demos": Case(f"{REACH} algorithm.demo_buffer.load_path=data/demos/fetch_reach", "success", 0.8),
    "reach_with_takeovers": Case(
        f"{REACH} env.id=benchmarks.paced:Supervised-v0 env.simulator=true env.eval_kwargs.helps=false", "success", 0.8
    ),
    "fast_pendulum": Case("env=pendulum algorithm=sac_fast", "return", -200, 1),
    "fast_double_pendulum": Case("env=inverted_double_pendulum algorithm=sac_fast", "return", 9000, 1),
    "fast_fetch_reach": Case("env=fetch_reach algorithm=sac_fast", "success", 0.95, 1),
    "fast_walker_walk": Case("env=dmc_walker_walk algorithm=sac_fast runner.total_steps=120_000", "return", 900, 1),
    "pick_cube": Case(f"{MANISKILL} algorithm=sac_fast", "success", 0.8),
    "push_cube": Case(f"{MANISKILL} env.id=PushCube-v1 algorithm=rlinf_sac", "success", 0.8, 1),
    "parallel_pendulum": Case("env=pendulum algorithm=sac_parallel", "return", -200, 1),
    "parallel_double_pendulum": Case("env=inverted_double_pendulum algorithm=sac_parallel", "return", 9000, 1),
    "parallel_fetch_reach": Case("env=fetch_reach algorithm=sac_parallel", "success", 0.95, 1),
    "parallel_finger_spin": Case("env=dmc_finger_spin algorithm=sac_parallel", "return", 800, 1),
    "parallel_humanoid": Case("env=humanoid algorithm=sac_parallel runner.total_steps=500_000", "return", 4000, 1),
    "pixels": Case(
        f"env=dmc_cartpole_balance env.pixels=true env.image_size=48 {ONE_UPDATE.replace('size=256', 'size=64')} "
        "runner.total_steps=250_000 runner.eval_interval=10_000",
        "return",
        900,
    ),
    "ddpg_puckworld": Case("env=puckworld algorithm=ddpg", "success", 0.95, 5, counts_episodes=True),
    "ddpg_pendulum": Case("env=pendulum algorithm=ddpg runner.eval_episodes=10", "return", -200, 5),
    "td3_pendulum": Case("env=pendulum algorithm=td3 runner.eval_episodes=10", "return", -200, 1),
    "a2c_cartpole": Case("env=cartpole algorithm=a2c", "return", 475, 5),
    "a3c_cartpole": Case("env=cartpole algorithm=a3c", "return", 475, 5),
    "a2c_acrobot": Case(f"{ACROBOT} algorithm=a2c", "return", -130, 5),
    "a3c_acrobot": Case(f"{ACROBOT} algorithm=a3c", "return", -130, 5),
    "a2c_inverted_pendulum": Case("env=inverted_pendulum algorithm=a2c", "return", 900, 5),
    "reinforce_cartpole": Case("env=cartpole algorithm=reinforce", "return", 195, 5),
    "qac_cartpole": Case("env=cartpole algorithm=qac", "return", 195, 5),
    "ac_lambda_cartpole": Case("env=cartpole algorithm=ac_lambda", "return", 195, 5),
    "ac_lambda_acrobot": Case(f"{ACROBOT} algorithm=ac_lambda", "return", -130, 5),
    "es_cartpole": Case("env=cartpole algorithm=es", "return", 475, 5),
    "es_swimmer": Case("env=swimmer algorithm=es runner.total_steps=3e6", "return", 300, 5),
}


def add_arguments(parser):
    parser.add_argument("cases", nargs="+", choices=CASES)
    parser.add_argument("--seeds", nargs="+", type=int, help="instead of the case's own")
    parser.add_argument("--stored", action="store_true", help="train nothing: use the curves that there are")


def trained(case, seed, cores=1, seconds=math.inf):
    """The run's rows of metrics, up to the level, or until it has trained for that many seconds."""
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile("w+") as log:
        overrides = case.overrides.replace("=data/", f"={DATA}/").split()
        arguments = ["-m", "embodied_sac", "train", *overrides, f"seed={seed}", f"run_dir={scratch}", "logger=none"]
        process = start(arguments, cores, log)
        while True:
            time.sleep(1)
            has_ended = process.poll() is not None
            rows = rows_of(Path(scratch), "env_steps") if Path(scratch, "metrics.jsonl").exists() else []
            if has_ended and process.returncode:
                log.seek(0)
                sys.exit(f"{process.args} failed:\n{log.read()}")
            is_late = seconds_without_evaluation(rows) > seconds
            if (reached := steps_to(case.level, curve(case, rows))) or has_ended or is_late:
                process.send_signal(signal.SIGINT)
                process.wait()
                return [row for row in rows if not reached or row["env_steps"] <= reached]


def seconds_without_evaluation(rows):
    """As of the latest evaluation."""
    timed = [row["time/wall_seconds"] - row["time/eval_seconds"] for row in rows if "time/eval_seconds" in row]
    return max(timed, default=0)


def curve(case, rows):
    return [[row["env_steps"], round(row[key], 3)] for row in rows if (key := f"eval/{case.metric}") in row]


def run(arguments):
    rows = []
    for name in arguments.cases:
        case, cells = CASES[name], []
        for seed in arguments.seeds or range(case.seeds):
            path = DATA / "levels" / f"{name}-{seed}.json"
            if not (path.exists() or arguments.stored):
                path.parent.mkdir(exist_ok=True)
                logged = trained(case, seed)
                episodes = sum("train/return" in row for row in logged)
                facts = {"overrides": case.overrides, "episodes": episodes, "curve": curve(case, logged)}
                facts["seconds"] = round(seconds_without_evaluation(logged))
                path.write_text(json.dumps(facts) + "\n")
            if path.exists():
                facts = json.loads(path.read_text())
                points = facts["curve"]
                reached, best = steps_to(case.level, points), max(score for _, score in points)
                cells.append(f"{reached:,}" if reached else f"not in {points[-1][0]:,} (best {best:g})")
                cells[-1] += f" ({facts['episodes']} episodes)" if case.counts_episodes else ""
        rows.append([f"`{case.overrides}`", f"{case.metric} {case.level:g}", "; ".join(cells)])
    print_table(["overrides", "level", "steps to it, each seed"], rows)
