"""Describing the machine and the installed packages, on which exact results depend."""

import os
import platform
import subprocess
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

PACKAGES = ("embodied-sac", "torch", "numpy", "gymnasium", "mujoco", "gymnasium-robotics", "dm-control", "shimmy")


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    # A container's quota is often far below the number of cores that it sees.
    with suppress(OSError, ValueError):
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        cores = min(cores, max(1, quota // period))
    return cores


def processor() -> str:
    """Return the CPU's name, family and model, which matter because math libraries choose their code by them."""
    with suppress(OSError):
        first = Path("/proc/cpuinfo").read_text().partition("\n\n")[0]
        fields = {name.strip(): value.strip() for name, _, value in (line.partition(":") for line in first.split("\n"))}
        if "cpu family" in fields:
            return f"{fields['model name']} (family {fields['cpu family']}, model {fields['model']})"
    return f"{platform.system()} {platform.machine()}"


def package_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in PACKAGES:
        with suppress(PackageNotFoundError):
            versions[package] = version(package)
    return versions


def git_commit() -> str | None:
    """Return the working folder's git commit, with `-dirty` if there are uncommitted changes, or None outside git."""
    with suppress(OSError, subprocess.SubprocessError):
        command = ["git", "--no-optional-locks", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
        return subprocess.run(command, capture_output=True, text=True, check=True, timeout=10).stdout.strip()
    return None
