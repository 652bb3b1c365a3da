"""Comparing runs in groups. A group holds the runs of one task that differ only in their seeds."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from embodied_sac.config.parsing import flatten
from embodied_sac.reporting.runs import StoredRun
from embodied_sac.reporting.statistics import bootstrapped, interquartile_mean
from embodied_sac.spaces import Spaces

POINTS = 100
RECENT_EPISODES = 10
WITHOUT_EFFECT = (
    *("seed", "run_dir", "device", "precision", "compile", "threads", "logger", "env.hints", "algorithm.hints"),
    *("env.resets_fully", "env.robot_name", "env.log_info"),
    *("env.processes", "collector.address", "collector.cpus_per_worker", "collector.start_seconds"),
    *(f"runner.{key}" for key in ("eval_interval", "log_interval", "checkpoint_seconds", "video")),
    *(f"algorithm.replay_buffer.{key}" for key in ("enable_cache", "cache_size", "cache_bytes", "max_disk_bytes")),
)
"""These keys have no effect on what a run learns, so they do not split groups. Runs are still grouped by the precision
that they actually used, which is read from their records."""
OF_THE_TASK = (
    *("env.kwargs", "env.eval_kwargs", "env.max_episode_steps", "env.wrappers", "env.ignore_terminations"),
    *("make_env", "variables"),
)
"""These keys define the task, so the returns of runs that differ in them cannot be compared."""


class Progress(NamedTuple):
    """One run's scores over time."""

    steps: np.ndarray
    seconds: np.ndarray
    returns: np.ndarray
    success: np.ndarray
    stopped_early: bool


class Curve(NamedTuple):
    x: np.ndarray
    estimate: np.ndarray
    """The interquartile mean over seeds, then the low and high ends of its confidence interval, `[3, X]`."""


@dataclass(frozen=True)
class Group:
    task: str
    label: str
    metric: str
    seeds: int
    by_steps: Curve
    by_seconds: Curve
    success: float
    seconds: float
    is_complete: bool
    left_out: int

    @property
    def score(self) -> np.ndarray:
        return self.by_steps.estimate[:, -1]


def compare(runs: Sequence[StoredRun]) -> tuple[list[Group], list[str]]:
    """Return the groups, ordered by task and then best first, and notes on the runs left out or grouped apart."""
    groups, settings = [], {run.name: _settings(run) for run in runs}
    notes = _differences_of_setting(runs)
    for task, own in _tasks(runs, settings).items():
        progress = {run.name: progress_of(run, "eval") for run in own}
        if (metric := "eval" if any(progress.values()) else "train") == "train":
            progress = {run.name: progress_of(run, "train") for run in own}
        members = list(_partition(own, (repr(sorted(settings[run.name].items())) for run in own)).values())
        labels = _labels([first.given for first, *_ in members], [settings[first.name] for first, *_ in members])
        found = []
        for label, seeds in zip(labels, members, strict=True):
            if used := _usable(seeds, label, progress, notes):
                curves: list[Any] = [progress[run.name] for run in used]
                is_complete = all(run.status == "finished" for run in used)
                found.append(_group(task, label, f"{metric}/return", curves, is_complete, len(seeds) - len(used)))
        longest = max(run.config.runner.total_steps for run in own)
        if shorter := [run for run in own if run.config.runner.total_steps < longest]:
            notes.append(
                f"On {task}, these runs are shorter than {longest:,} steps, and are grouped apart: {_named(shorter)}."
            )
        if early := [run for run in own if run.stopped_early]:
            notes.append(
                f"On {task}, these runs stopped early, and keep their last score from there on: {_named(early)}."
            )
        groups += sorted(found, key=lambda group: -group.score[0])
    return groups, notes


def _tasks(runs: Sequence[StoredRun], settings: Mapping[str, Mapping[str, Any]]) -> dict[str, list[StoredRun]]:
    tasks: dict[str, list[StoredRun]] = {}
    for name, own in _partition(runs, (run.task for run in runs)).items():
        keys = [key for key in _varying([settings[run.name] for run in own]) if key.startswith(OF_THE_TASK)]
        names = (" ".join([name, *(f"{key}={settings[run.name].get(key)}" for key in keys)]) for run in own)
        tasks |= _partition(own, names)
    return tasks


def _partition(runs: Sequence[StoredRun], keys: Iterable[str]) -> dict[str, list[StoredRun]]:
    parts = defaultdict(list)
    for run, key in zip(runs, keys, strict=True):
        parts[key].append(run)
    return parts


def _has_effect(key: str) -> bool:
    return not any(f"{key}.".startswith(f"{other}.") for other in WITHOUT_EFFECT)


def _circumstances(run: StoredRun) -> dict[str, Any]:
    return {"precision": run.record.chosen["precision"]} | run.record.versions


def _settings(run: StoredRun) -> dict[str, Any]:
    spaces = {} if run.config.env.id else {"spaces": str(Spaces.from_plain(run.record.spaces))}
    settings = {key: value for key, value in flatten(run.config.to_plain()).items() if _has_effect(key)}
    digests = {"make_env": run.record.make_env, "variables": run.record.variables and run.record.variables[:12]}
    digests["callbacks"] = ",".join(run.record.python_callbacks) or None
    digests["changed_rates"] = (
        ",".join("{key}:{before}@{env_steps}".format(**each) for each in run.record.changed_rates) or None
    )
    return settings | _circumstances(run) | spaces | digests


def _varying(each: Sequence[Mapping[str, Any]]) -> list[str]:
    keys = dict.fromkeys(key for settings in each for key in settings)
    return [key for key in keys if len({repr(settings.get(key)) for settings in each}) > 1]


def _labels(given: list[dict[str, str]], settings: list[dict[str, Any]]) -> list[str]:
    """Return a label for each group, made of the command-line overrides in which the groups differ.

    Overrides are shorter than config keys, since one preset changes many keys. Where two labels would be equal, the
    config keys that tell them apart are added.
    """
    differing = _varying(settings)
    keys = [key for key in _varying(given) if key in ("algorithm", "model", "collector", *differing)] or ["algorithm"]
    each = [{"collector": own["collector.placement"]} | named | own for named, own in zip(given, settings, strict=True)]
    labels = [" ".join(f"{key}={own[key]}" for key in keys if key in own) for own in each]
    for label in set(labels):
        alike = [n for n, other in enumerate(labels) if other == label]
        for key in _varying([settings[n] for n in alike]):
            if len({labels[n] for n in alike}) < len(alike):
                for n in alike:
                    labels[n] = f"{labels[n]} {key}={settings[n].get(key)}".strip()
    return labels


def _differences_of_setting(runs: Sequence[StoredRun]) -> list[str]:
    notes, each = [], [_circumstances(run) for run in runs]
    for key in _varying(each):
        parts = _partition(runs, (str(own.get(key)) for own in each))
        shares = "; ".join(f"{value} in {_named(own)}" for value, own in parts.items())
        what = key if key == "precision" else f"the version of {key}"
        notes.append(f"The runs differ in {what} ({shares}), and are not averaged across that.")
    if inexact := [run for run in runs if not run.record.exact]:
        notes.append(
            f"These runs were not resumed exactly, and may have changed precision or versions: {_named(inexact)}."
        )
    if len({run.record.hardware for run in runs}) > 1:
        notes.append("The runs differ in hardware, so their wall times may not compare.")
    return notes


def _named(runs: Sequence[StoredRun]) -> str:
    return ", ".join(run.name for run in runs[:5]) + (f" and {len(runs) - 5} more" if len(runs) > 5 else "")


def _usable(
    runs: list[StoredRun], label: str, progress: Mapping[str, Progress | None], notes: list[str]
) -> list[StoredRun]:
    """Return a group's finished runs or, if none has finished, its unfinished ones.

    Runs that failed, have no return or repeat a seed are left out. Each omission is explained in `notes`.
    """
    has_finished = any(run.status == "finished" and progress[run.name] for run in runs)
    used: dict[int, StoredRun] = {}
    for run in runs:
        own, name = progress[run.name], f"Run {run.name} ({label} seed={run.config.seed})"
        if run.status == "failed":
            notes.append(f"{name} failed, and is left out: {run.folder.read_summary().get('error')}")
        elif not own:
            notes.append(f"{name} is {run.status} and has no return to show, so it is left out.")
        elif has_finished and run.status != "finished":
            notes.append(f"{name} is shorter than its group ({run.status}, at {own.steps[-1]:,.0f}), and is left out.")
        elif (twin := used.setdefault(run.config.seed, run)) is not run:
            notes.append(f"{name} has the seed and the settings of {twin.name}, and is left out.")
        elif not has_finished:
            notes.append(
                f"{name} is {run.status}, at {own.steps[-1]:,.0f} steps. Its group ends with its shortest run."
            )
    return list(used.values())


def progress_of(run: StoredRun, kind: str) -> Progress | None:
    rows, clock = run.tables(f"{kind}/return", "updates") if kind == "train" else run.tables("eval/return") * 2
    if not (rows and clock):
        return None
    steps, columns = (
        rows["env_steps"],
        [rows[f"{kind}/return"], rows.get(f"{kind}/success", rows["env_steps"] * np.nan)],
    )
    if kind == "train":
        recent = 1 if run.config.whole_episodes or "train/ended_episodes" in rows else RECENT_EPISODES
        counts = np.minimum(np.arange(len(steps)) + 1, recent)
        columns = [np.convolve(column, np.ones(recent))[: len(steps)] / counts for column in columns]
    return Progress(
        steps,
        np.interp(steps, clock["env_steps"], clock["time/wall_seconds"]),
        columns[0],
        columns[1],
        run.stopped_early,
    )


def _group(task: str, label: str, metric: str, runs: list[Progress], is_complete: bool, left_out: int) -> Group:
    def curve(xs: list[np.ndarray]) -> Curve:
        """Aggregate the runs' returns over the range of x that all of them cover.

        A run that stopped early does not shorten the range, and keeps its last score from there on.
        """
        ends = [x[-1] for x, run in zip(xs, runs, strict=True) if not run.stopped_early]
        end = min(ends, default=max(x[-1] for x in xs))
        start = min(end, max(x[0] for x in xs))
        inside = np.unique(np.concatenate(xs).clip(start, end))
        grid = inside if len(inside) <= POINTS else np.linspace(start, end, POINTS)
        values = np.stack([np.interp(grid, x, run.returns) for x, run in zip(xs, runs, strict=True)], -1)
        if is_complete and xs[0] is runs[0].steps:
            # Runs that collect whole episodes end at slightly different steps, so use each run's own last return.
            values[-1] = [run.returns[-1] for run in runs]
        return Curve(grid, bootstrapped(interquartile_mean, values))

    by_steps, by_seconds = curve([run.steps for run in runs]), curve([run.seconds for run in runs])
    ends = [
        (np.interp(by_steps.x[-1], run.steps, run.success), np.interp(by_steps.x[-1], run.steps, run.seconds))
        for run in runs
    ]
    success, seconds = np.mean(ends, 0)
    return Group(task, label, metric, len(runs), by_steps, by_seconds, success, seconds, is_complete, left_out)
