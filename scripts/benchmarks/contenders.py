"""Running embodied-sac or a peer as a process of its own, on a given number of cores."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml

PEERS = ("sbx", "sb3")


def start(arguments, cores, log):
    def pin():
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])

    return subprocess.Popen([sys.executable, *map(str, arguments)], stdout=log, stderr=log, preexec_fn=pin)


def run_all(commands, cores):
    """Side by side, to their end. Returns the largest peak memory of one process, in MB."""
    with tempfile.TemporaryFile("w+") as log:
        processes, peak = [start(command, cores, log) for command in commands], 0
        for process in processes:
            _, status, usage = os.wait4(process.pid, 0)
            process.returncode, peak = status, max(peak, usage.ru_maxrss / 1000)
            if status:
                log.seek(0)
                sys.exit(f"{process.args} failed:\n{log.read()}")
    return peak


def rows_of(folder, key):
    return [row for row in map(json.loads, (folder / "metrics.jsonl").read_text().split("\n")[:-1]) if key in row]


def time_ours(overrides, steps, cores, jobs=1):
    """The steady rate leaves out the first quarter of the steps. Start-up ends where the first update begins."""
    with tempfile.TemporaryDirectory() as scratch:
        sweep = ["-m", "seed=range(0,2)", "hydra/launcher=joblib"] if jobs > 1 else []
        settings = [
            f"run_dir={scratch}",
            f"runner.total_steps={steps}",
            "runner.eval_episodes=0",
            "runner.log_interval=0",
        ]
        began = time.time()
        peak = run_all([["-m", "embodied_sac", "train", *sweep, *overrides, *settings]], cores)
        folders, rate = [path.parent for path in Path(scratch).rglob("metrics.jsonl")], 0
        for folder in folders:
            rows = rows_of(folder, "updates")
            first, last = rows[len(rows) // 4], rows[-1]
            rate += (last["env_steps"] - first["env_steps"]) / (last["time/wall_seconds"] - first["time/wall_seconds"])
        learning = (last["env_steps"] - rows[0]["env_steps"] + 32) / last["time/steps_per_second"]
        start_up = (folder / "metrics.jsonl").stat().st_mtime - began - learning
        precision = yaml.safe_load((folder / "config.yaml").read_text())["record"]["chosen"]["precision"]
    return {"steps_per_second": rate, "start_up_seconds": start_up, "peak_mb": peak, "precision": precision}


def run_peer(peer, options, cores, jobs=1):
    with tempfile.TemporaryDirectory() as scratch:
        outputs = [Path(scratch, str(job)) for job in range(jobs)]
        peak = run_all([[Path(__file__).with_name("peer.py"), peer, *options, "--out", out] for out in outputs], cores)
        results = [json.loads(out.read_text()) for out in outputs]
    rate = sum(result["steps_per_second"] for result in results)
    return results[0] | {"steps_per_second": rate, "peak_mb": peak, "precision": "fp32"}


def print_table(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(map(str, row))} |")
    print(flush=True)
