"""The rows that a run logs."""

from collections.abc import Sequence
from typing import Any

from embodied_sac.collection.episodes import EndedEpisode
from embodied_sac.config.schema import Config
from embodied_sac.training.checkpoints import Checkpoint, Totals

Row = dict[str, float]

RESERVED = ("env_steps", "updates", "train/return", "eval/return")
"""These names tell the kinds of row apart, so a user's rows may not have them."""


def episode_scores(episode: EndedEpisode, config: Config, shows_takeovers: bool) -> dict[str, Any]:
    scores = {"return": episode.total_reward, "length": episode.length * config.env.action_repeat}
    if episode.success >= 0:
        scores["success"] = episode.success
    if shows_takeovers:
        scores["intervention_rate"] = episode.interventions / episode.length
        if episode.success >= 0:
            scores["unassisted_success"] = int(episode.success and not episode.interventions)
    return scores


def episode_row(steps_before: int, episode: EndedEpisode, config: Config, shows_takeovers: bool) -> Row:
    info = {f"info/{key}": mean for key, mean in episode.info.items()}
    scores = episode_scores(episode, config, shows_takeovers) | info
    return {"env_steps": steps_before + episode.offset * config.env.action_repeat} | _under("train", scores)


def with_rows(totals: Totals, rows: Sequence[Row]) -> Totals:
    """Count the rows of episodes into their totals."""
    totals = dict(totals)
    for name in dict.fromkeys(name for row in rows for name in row if name != "env_steps"):
        (total, count), values = totals.get(name, (0.0, 0)), [row[name] for row in rows if name in row]
        totals[name] = total + sum(values), count + len(values)
    return totals


def mean_row(env_steps: int, totals: Totals) -> Row:
    means = {name: total / count for name, (total, count) in totals.items()}
    return {"env_steps": env_steps} | means | {"train/ended_episodes": totals["train/return"][1]}


def update_row(now: Checkpoint, measured: dict[str, float], wall_seconds: float) -> Row:
    times = {
        "steps_per_second": now.steps_per_second or 0.0,
        "wall_seconds": wall_seconds,
        "collect_seconds": now.collecting_seconds,
        "update_seconds": now.learning_seconds - now.collecting_seconds,
    }
    return (
        {"env_steps": now.env_steps, "updates": now.learner.updates} | _under("train", measured) | _under("time", times)
    )


def evaluation_row(now: Checkpoint, wall_seconds: float) -> Row:
    times = {"wall_seconds": wall_seconds, "eval_seconds": now.eval_seconds}
    return {"env_steps": now.env_steps} | _under("eval", now.evaluation) | _under("time", times)


def _under(prefix: str, values: dict[str, float]) -> Row:
    return {f"{prefix}/{name}": value for name, value in values.items()}
