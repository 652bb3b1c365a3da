"""A run's folder: where things are in it, and its `config.yaml` and `summary.json`."""

import json
import os
import shlex
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import yaml

from embodied_sac.config.parsing import flatten, parse
from embodied_sac.config.schema import Config
from embodied_sac.errors import InputError, require_format
from embodied_sac.files import is_locked, require_writable, write_atomically

FORMAT_VERSION = 1


@dataclass
class Record:
    """What a run notes beside its config, under the key `record`."""

    format_version: int
    run_id: str
    overrides: list[str]
    git_commit: str | None
    versions: dict[str, str]
    hardware: str
    chosen: dict[str, Any]
    simulator: bool
    env_class: str
    spaces: dict[str, Any]
    horizons: list[list[int]]
    """Pairs of (from this env step on, the length of the learning rate schedules)."""
    loaded: list[int] | None = None
    """The first trajectory taken from `load_path`, and the one after the last. None until the folder is complete."""
    loaded_steps: int = 0
    loaded_episodes: int = 0
    exact: bool = True


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(os.path.abspath(path))
        self.config = self.path / "config.yaml"
        self.summary = self.path / "summary.json"
        self.metrics = self.path / "metrics.jsonl"
        self.buffer = self.path / "buffer"
        self.demos = self.path / "demos"
        self.checkpoints = self.path / "checkpoints"
        self.initial = self.path / "initial.pt"

    @property
    def resume_command(self) -> str:
        return f"embodied-sac resume {shlex.quote(str(self.path))}"

    def video(self, env_steps: int) -> Path:
        return self.path / "videos" / f"step-{env_steps:012d}.mp4"

    def has_run(self) -> bool:
        return self.config.is_file()

    def require_free(self) -> None:
        """For a new run, which must not take over another's files."""
        require_writable(self.path)
        for path in (self.metrics, self.buffer, self.demos, self.checkpoints, self.path / "sweep.json"):
            if path.exists():
                raise InputError(f"run_dir {self.path} holds {path.name}, but no run's config.yaml. Name another.")

    def read(self) -> tuple[Config, Record]:
        if self.path.is_file():
            raise InputError(f"{self.path} is a file. Give the run's folder, which has config.yaml in it.")
        if not self.has_run() and (self.path / "sweep.json").exists():
            raise InputError(f"{self.path} is a sweep. Give the folder of one of its jobs.")
        if not self.has_run():
            raise InputError(
                f"{self.path} is not a run: it has no config.yaml. If it was killed as it began, train again."
            )
        try:
            plain = yaml.load(self.config.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
            record = plain.pop("record")
            require_format(record["format_version"], FORMAT_VERSION, self.config)
            return parse(Config, plain | {"run_dir": str(self.path)}), Record(**record)
        except (yaml.YAMLError, AttributeError, KeyError, TypeError) as error:
            raise InputError(f"{self.config} is not a config that a run wrote, or is damaged ({error!r}).") from error

    def write(self, config: Config, record: Record) -> None:
        plain = config.to_plain() | {"record": asdict(record)}
        text = yaml.safe_dump(plain, sort_keys=False, allow_unicode=True)
        write_atomically(self.config, text.encode())

    def read_summary(self) -> dict[str, Any]:
        """Empty while the run is going, and after a kill."""
        try:
            return dict(json.loads(self.summary.read_bytes()))
        except (FileNotFoundError, ValueError):
            return {}

    def write_summary(self, summary: dict[str, Any]) -> None:
        write_atomically(self.summary, (json.dumps(summary, indent=2) + "\n").encode())

    def status(self) -> str:
        if is_locked(self.path):
            return "running"
        return str(self.read_summary().get("status", "stopped" if self.has_run() else "not started"))


def differences(stored: Config, given: Config) -> dict[str, tuple[Any, Any]]:
    """By dotted key. Hints count only through the keys that take their values."""
    old, new = flatten(stored.to_plain()), flatten(given.to_plain())
    keys = [key for key in old | new if key != "run_dir" and ".hints." not in key]
    return {key: (old.get(key), new.get(key)) for key in keys if repr(old.get(key)) != repr(new.get(key))}
