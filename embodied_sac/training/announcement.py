"""The description that a run prints as it starts."""

from typing import Any

from embodied_sac.agents.agent import Agent
from embodied_sac.collection.easing import EaseIn, describe_commands
from embodied_sac.config.schema import Config
from embodied_sac.envs.spec import DECLARE, EnvSpec
from embodied_sac.runs.folder import Record
from embodied_sac.sources import budget
from embodied_sac.spaces import Spaces


def describe_run(
    config: Config, record: Record, agent: Agent[Any, Any], spec: EnvSpec, why_compiled: str, demonstrated: int
) -> list[str]:
    """Return the lines that describe a run. `demonstrated` is the number of transitions in its demonstrations."""
    chosen, spaces = record.chosen, agent.setup.spaces
    acts_on_device = bool(spec.device) and not config.whole_episodes
    how = "compiled" if chosen["compile"] else "eager"
    lines = [
        f"run      {config.run_dir}",
        f"env      {config.env.id or 'from make_env'}: {spaces}",
        *[f"         the envs step in {spec.processes} subprocesses (env.processes)"] * (spec.processes > 1),
        *[f"         the envs are tensors on {spec.device}, and the policy acts there"] * acts_on_device,
        *_describe_readers(agent),
        *budget.describe(config, spaces),
        f"update   {how} ({why_compiled}), {chosen['device']}, {chosen['precision']}, {chosen['threads']} threads",
    ]
    if config.replay and config.replay.learning_starts > record.loaded_steps:
        first = (config.replay.learning_starts - record.loaded_steps) * config.env.action_repeat
        too_late = ", which is after the run's end" * (first > config.runner.total_steps)
        lines.append(f"         from step {first:,} on{too_late} (algorithm.learning_starts)")
    if record.loaded_steps:
        lines.append(f"loaded   {record.loaded_steps:,} transitions")
    if demonstrated and config.replay:
        share = config.replay.demo_buffer.ratio
        lines.append(f"demos    {demonstrated:,} transitions, for {share:.0%} of each batch")
    return lines + budget.surprises(config, record.loaded[1] if record.loaded else 0)


def describe_robot(config: Config, record: Record, spaces: Spaces, ease_in: EaseIn | None, env_steps: int) -> list[str]:
    env, algorithm = config.env, config.replay
    taken = env_steps // env.action_repeat + record.loaded_steps
    evaluated = "evaluated in place" if env.eval_in_place and config.runner.eval_episodes else "not evaluated"
    robot = f"This env may be a real robot: it is opened once, never sent old actions, and {evaluated}."
    lines = [
        describe_commands(config, spaces, ease_in, algorithm.random_steps - taken if algorithm else 0),
        f"{robot} {DECLARE}" if env.simulator == "auto" else robot,
    ]
    if algorithm and not config.free_running:
        lines.append("It waits for the learner. To let it go on: collector=process collector.free_running=true")
    return lines


def _describe_readers(agent: Agent[Any, Any]) -> list[str]:
    if len(agent.setup.spaces.observation) == 1:
        return []
    lines = [f"actor    reads {', '.join(agent.readers.actor)}", f"critics  read {', '.join(agent.readers.critics)}"]
    return lines if "critic" in agent.networks_made else lines[:1]
