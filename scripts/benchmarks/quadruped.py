"""How well a Go1 that was trained on CPUs follows its commanded velocity, played from an ONNX file without torch."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.contenders import print_table, run_all


def add_arguments(parser):
    parser.add_argument("overrides", nargs="*", default=["algorithm=sac_parallel"])
    parser.add_argument("--folder", type=Path, help="a folder to train in. A finished run there is only played")


def played(*policy):
    player = [sys.executable, Path(__file__).with_name("quadruped_player.py"), *policy]
    return json.loads(subprocess.run(player, check=True, stdout=subprocess.PIPE).stdout)


def run(arguments):
    with tempfile.TemporaryDirectory() as scratch:
        folder, policy, began = arguments.folder or Path(scratch, "run"), Path(scratch, "go1.onnx"), time.monotonic()
        run_all(
            [["-m", "embodied_sac", "train", "env=playground_go1", *arguments.overrides, f"run_dir={folder}"]], None
        )
        print(f"Training took {(time.monotonic() - began) / 60:.1f} minutes.\n")
        run_all([["-m", "embodied_sac", "export", folder, "--out", policy]], None)
        results = {"standing still": played(), "the exported policy": played(policy)}
    print_table(["", *results["standing still"]], [[name, *scores.values()] for name, scores in results.items()])
