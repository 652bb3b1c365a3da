"""`embodied-sac eval`: evaluating a stored policy."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np

from embodied_sac.collection.evaluation import open_evaluation_envs, play
from embodied_sac.envs.factory import VectorEnvFactory
from embodied_sac.envs.filming import Camera, prepare_filming
from embodied_sac.envs.making import MakeEnv
from embodied_sac.errors import require
from embodied_sac.reporting.statistics import t_interval, wilson_interval
from embodied_sac.runs.folder import RunFolder
from embodied_sac.runs.trust import read_trusted
from embodied_sac.system import files
from embodied_sac.training.policy import load_policy

USUAL_EPISODES = 10


@dataclass(frozen=True)
class Evaluation:
    """The scores of an evaluation, with 95% confidence intervals.

    The success fields are None if the env does not report success.
    """

    returns: list[float]
    mean_return: float
    return_interval: tuple[float, float] | None
    mean_length: float
    success_rate: float | None
    success_interval: tuple[float, float] | None

    def __str__(self) -> str:
        interval = " (95% interval {:,.5g} to {:,.5g})".format(*self.return_interval) if self.return_interval else ""
        lines = [
            f"episodes {len(self.returns)}",
            f"return   {self.mean_return:,.5g}{interval}",
            f"length   {self.mean_length:,.5g}",
        ]
        if self.success_rate is not None and self.success_interval:
            lines.append(
                "success  {:.0%} (95% interval {:.0%} to {:.0%})".format(self.success_rate, *self.success_interval)
            )
        return "\n".join(lines)


def evaluate(
    folder: RunFolder,
    episodes: int | None,
    which: Literal["final", "best"],
    video: Path | None,
    seed: int | None,
    make_env: MakeEnv | None,
    trust: bool,
) -> Evaluation:
    config = read_trusted(folder, "play", trust)
    episodes = (config.runner.eval_episodes or USUAL_EPISODES) if episodes is None else episodes
    require(episodes >= 1, f"The number of episodes is {episodes}, but must be 1 or more.")
    require(seed is None or seed >= 0, f"The seed is {seed}, but must be 0 or more.")
    require(
        config.env.id or make_env, f"{folder.path} was trained with make_env: call embodied_sac.evaluate from Python."
    )
    config = replace(
        config, seed=config.seed if seed is None else seed, runner=replace(config.runner, eval_episodes=episodes)
    )
    folder.require_robot_free()
    actor = load_policy(folder, which, trust).actor
    if video:
        files.prepare_output(video, (".mp4", ".gif"))
        prepare_filming(video.suffix)
    with ExitStack() as stack:
        # The number of training envs does not matter here. A possible robot is opened only once, in this process.
        is_alone = video or config.env.num_envs == 1 or config.env.simulator == "auto"
        factory = VectorEnvFactory(config.env.for_one_instance() if is_alone else config.env, make_env)
        vector_env = stack.enter_context(closing(open_evaluation_envs(factory, config, bool(config.env.batched))))
        actor.spaces.require_same(vector_env.spec.spaces, "the run", "the env")
        watch: Callable[[np.ndarray], None] | None = None
        if video:
            camera = stack.enter_context(closing(Camera(vector_env, config.env.action_repeat)))
            watch = stack.enter_context(camera.filming(video))
        played = play(actor, vector_env, config, watch)
    scores = played.scores()
    success = scores.get("success")
    return Evaluation(
        returns=played.returns.tolist(),
        mean_return=scores["return"],
        return_interval=t_interval(played.returns) if episodes > 1 else None,
        mean_length=scores["length"],
        success_rate=success,
        success_interval=None if success is None else wilson_interval(success, episodes),
    )
