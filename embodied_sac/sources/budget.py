"""Estimating a run's size in transitions and bytes, and refusing settings that do not fit the cache or the disk."""

import math
import shutil
from pathlib import Path

from embodied_sac.config.schema import Config
from embodied_sac.errors import InputError, require
from embodied_sac.replay.layout import row_types
from embodied_sac.spaces import Spaces
from embodied_sac.system.files import readable_size

DISK_SHARE = 0.85
"""The settings that an error message suggests fill this fraction of the available disk space."""
WINDOWS_ON_DISK = 4


def disk_limit(config: Config, spaces: Spaces) -> int | None:
    """Return `max_disk_bytes` as a number. `auto` is a few windows for a run with many envs, and otherwise no limit."""
    assert config.replay is not None
    if (replay := config.replay.replay_buffer).max_disk_bytes != "auto":
        return replay.max_disk_bytes
    is_limited = config.env.has_many_envs and replay.auto_save and replay.sample_window_size
    return WINDOWS_ON_DISK * replay.sample_window_size * _trajectory_bytes(config, spaces) if is_limited else None


def require_room(config: Config, spaces: Spaces) -> None:
    if not config.replay:
        return
    replay, key = config.replay.replay_buffer, "algorithm.replay_buffer"
    rounds = _rounds(config)
    window = min(replay.sample_window_size or rounds, rounds)
    size = window * _trajectory_bytes(config, spaces)
    needs = f"the window needs {window:,} trajectories, about {readable_size(size)}"
    require(
        replay.auto_save or (window <= replay.cache_size and size <= replay.cache_bytes),
        f"{key}.auto_save is false, so the cache must hold the whole window. But {needs}, and cache_size is "
        f"{replay.cache_size:,} and cache_bytes {replay.cache_bytes:,}.",
    )
    require(
        size <= (disk_limit(config, spaces) or math.inf),
        f"{key}.max_disk_bytes is {replay.max_disk_bytes}, but {needs}. Raise it, or lower sample_window_size.",
    )


def require_disk(config: Config, spaces: Spaces, stored_rounds: int) -> None:
    """Refuse a run that would fill its disk. `stored_rounds` is the number of rounds that it has already stored."""
    if not (config.replay and (replay := config.replay.replay_buffer).auto_save):
        return
    folder, each, key = Path(config.run_dir), _trajectory_bytes(config, spaces), "algorithm.replay_buffer"
    free = shutil.disk_usage(next(path for path in (folder, *folder.parents) if path.exists())).free
    used = sum(path.stat().st_size for path in folder.glob("buffer/*.h5"))
    needed = (_rounds(config) - stored_rounds) * each
    if min(needed, (disk_limit(config, spaces) or math.inf) - used) <= free:
        return
    limit = float(f"{DISK_SHARE * (free + used):.2g}")
    window = min(replay.sample_window_size or math.inf, max(1, int(DISK_SHARE * limit / each)))
    settings = f"{key}.max_disk_bytes={limit:.0f}"
    settings += f" {key}.sample_window_size={window}" * (window != replay.sample_window_size)
    steps = (stored_rounds + int(DISK_SHARE * free / each)) * config.env.round_steps
    raise InputError(
        f"The run would store {readable_size(needed)} more, and the disk of {folder} has {readable_size(free)} free. "
        f"Either of these fits:\n  {settings}\n  runner.total_steps={max(1, steps)}"
    )


def rounds_within_limit(config: Config, spaces: Spaces) -> tuple[float, float]:
    """Return how many rounds fit the disk limit, and the most rounds that may pass between two checkpoints.

    Data that the older checkpoint needs is never deleted: its replay window, and up to two checkpoint intervals more.
    """
    if not (config.replay and (limit := disk_limit(config, spaces))):
        return math.inf, math.inf
    fitting = limit / _trajectory_bytes(config, spaces)
    return fitting, max((fitting - config.replay.replay_buffer.sample_window_size) / 4, fitting / 32)


def describe(config: Config, spaces: Spaces) -> list[str]:
    env, algorithm = config.env, config.replay
    if not algorithm:
        length = "one episode" if config.whole_episodes else f"{env.rollout_steps} steps"
        count = config.algorithm.updates_per_round(env.round_transitions)
        updates = "one update" if count == 1 else f"{count:,} updates"
        updates += " for each worker's share" * config.asynchronous
        return [f"round    {env.num_envs} envs x {length}, then {updates}; no trajectory is stored", *_workers(config)]
    replay, each = algorithm.replay_buffer, _trajectory_bytes(config, spaces)

    def amount(trajectories: int) -> str:
        transitions, size = trajectories * env.round_transitions, readable_size(trajectories * each)
        return f"{trajectories:,} trajectories = {transitions:,} transitions = {size}"

    cached = min(replay.cache_size, replay.sample_window_size or replay.cache_size, replay.cache_bytes // each)
    on_disk = amount(_rounds(config))
    limit = f", limited to {readable_size(most)}" if (most := disk_limit(config, spaces)) else ""
    return [
        f"round    {env.num_envs} envs x {env.rollout_steps} steps, then {algorithm.update_epoch} updates: "
        f"{algorithm.update_epoch / env.round_transitions:.3g} updates per transition"
        + (f", which is {env.action_repeat} env steps" if env.action_repeat > 1 else ""),
        *_workers(config),
        f"window   {amount(replay.sample_window_size) if replay.sample_window_size else 'everything'}; updates start "
        f"at {_rounds_before_updates(config) * env.round_transitions:,} transitions",
        f"cache    {'up to ' + amount(cached) if replay.enable_cache else 'off'}",
        f"disk     {on_disk + limit if replay.auto_save else 'nothing is saved, so a resume starts with no data'}",
    ]


def surprises(config: Config, loaded: int) -> list[str]:
    """Return a warning for each setting that is allowed but seldom intended.

    `loaded` is the number of loaded trajectories that precede the run's own.
    """
    if not config.replay:
        return []
    replay, key, lines = config.replay.replay_buffer, "algorithm.replay_buffer", []
    if loaded + _rounds(config) < replay.min_buffer_size:
        lines.append(f"This run only collects: it ends before {key}.min_buffer_size is reached.")
    elif not loaded and _rounds(config) < _rounds_before_updates(config):
        lines.append("This run only collects: it ends before algorithm.learning_starts is reached.")
    if not replay.auto_save:
        lines.append(f"{key}.auto_save is false, so a stop costs the whole buffer. Say true to resume exactly.")
    wanted = min(config.env.hints.replay_steps, config.runner.total_steps // config.env.action_repeat)
    if 0 < replay.sample_window_size * config.env.round_transitions < wanted:
        lines.append(f"{key}.sample_window_size is below the {wanted:,} transitions that this task's preset keeps.")
    return lines


def _workers(config: Config) -> list[str]:
    if not (remote := config.remote):
        return []
    pace = f"with a policy lag of {remote.policy_lag}"
    if remote.free_running:
        pace = "running free, so a round gets its updates only if the learner has time"
    return [f"workers  {remote.num_workers} by {remote.placement}, {pace}"]


def _rounds_before_updates(config: Config) -> int:
    assert config.replay is not None
    waited = math.ceil(config.replay.learning_starts / config.env.round_transitions)
    return max(1, config.replay.replay_buffer.min_buffer_size, waited)


def _rounds(config: Config) -> int:
    return math.ceil(config.runner.total_steps / config.env.round_steps)


def _trajectory_bytes(config: Config, spaces: Spaces) -> int:
    sizes = {name: row_type.itemsize for name, row_type in row_types(spaces).items()}
    return sizes["trajectories"] + config.env.round_transitions * (sizes["steps"] + sizes["observations"])
