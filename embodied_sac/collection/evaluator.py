"""Periodic evaluation of a run's policy, on simulator envs that are separate from the training envs."""

from collections.abc import Callable
from contextlib import ExitStack, closing, nullcontext
from pathlib import Path

from embodied_sac.agents.actor import Actor
from embodied_sac.collection.evaluation import Played, open_evaluation_envs, play
from embodied_sac.config.schema import Config
from embodied_sac.envs.factory import VectorEnvFactory
from embodied_sac.envs.filming import Camera
from embodied_sac.envs.spec import EnvSpec
from embodied_sac.envs.vector_env import VectorEnv
from embodied_sac.system.devices import keeping_generators


class Evaluator:
    """An evaluator owns the evaluation envs, and plays a policy on them each time it is called.

    No evaluation depends on an earlier one, because envs that may keep state across resets are recreated each time.
    So are those of envpool, which are seeded only when they are made, and of mjlab, whose curricula count all steps.
    """

    def __init__(
        self, config: Config, factory: VectorEnvFactory, training: EnvSpec, warn: Callable[[str], None]
    ) -> None:
        self._config, self._training, self._warn = config, training, warn
        self._factory = factory.with_processes(0) if config.runner.video else factory
        self._resources = ExitStack()
        self._is_open = False
        try:
            self._open()
            if self._camera:
                self.vector_env.reset(dict.fromkeys(range(len(self.vector_env)), 0))
                self._camera.frame()
                self._close_if_used_up()
        except BaseException:
            self.close()
            raise

    @property
    def keeps_its_envs(self) -> bool:
        return self._config.env.batched not in ("envpool", "mjlab") and (
            self.vector_env.spec.batched or self.vector_env.spec.resets_fully
        )

    def __call__(self, actor: Actor, video: Path | None) -> Played:
        # A batched simulator may seed the global generators, from which the training envs draw too.
        with keeping_generators() if self._training.batched else nullcontext():
            return self._play(actor, video)

    def _play(self, actor: Actor, video: Path | None) -> Played:
        if not self._is_open:
            self._open()
        if self._camera and video:
            video.parent.mkdir(exist_ok=True)
            with self._camera.filming(video, self._warn) as watch:
                played = play(actor, self.vector_env, self._config, watch)
        else:
            played = play(actor, self.vector_env, self._config)
        self._close_if_used_up()
        return played

    def close(self) -> None:
        self._is_open = False
        self._resources.close()

    def _open(self) -> None:
        config, enter = self._config, self._resources.enter_context
        self.vector_env: VectorEnv = enter(closing(open_evaluation_envs(self._factory, config, self._training.batched)))
        self._training.spaces.require_same(self.vector_env.spec.spaces, "for training", "with env.eval_kwargs")
        self._camera = (
            enter(closing(Camera(self.vector_env, config.env.action_repeat))) if config.runner.video else None
        )
        self._is_open = True

    def _close_if_used_up(self) -> None:
        if not self.keeps_its_envs:
            self.close()
