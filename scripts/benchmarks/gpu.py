"""The CUDA tests, the standard workload beside Stable-Baselines3, and a run with 4,096 envs. It needs no network."""

import os
import subprocess
import sys
from argparse import Namespace
from pathlib import Path

import torch

from benchmarks import many_envs, throughput


def add_arguments(parser):
    parser.add_argument("--repeats", type=int, default=1, help="of the standard workload")


def run(arguments):
    if not torch.cuda.is_available():
        sys.exit("This benchmark needs a GPU that torch can use.")
    tests = [sys.executable, "-m", "pytest", "-q", "-m", "gpu", "--numprocesses", "auto", "--maxprocesses", "8"]
    root = Path(__file__).parents[2]
    # The other test files import packages that the benchmarks do not install.
    files = [path for path in root.glob("tests/**/test_*.py") if "needs_gpu" in path.read_text()]
    subprocess.run([*tests, *files], cwd=root, check=True)
    standard = {"workloads": ["standard"], "peers": ["sb3"], "also": [], "repeats": arguments.repeats}
    throughput.compare(Namespace(**standard, device="cuda", cores=len(os.sched_getaffinity(0))))
    many_envs.learning("cuda")
