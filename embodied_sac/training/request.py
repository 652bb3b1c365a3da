"""What a process is asked to train."""

from collections.abc import Sequence
from dataclasses import dataclass

from embodied_sac.config.schema import Config
from embodied_sac.envs.making import MakeEnv
from embodied_sac.runs.folder import RunFolder
from embodied_sac.system.display import Display
from embodied_sac.system.signals import StopRequests
from embodied_sac.training.callback import Callback


@dataclass(frozen=True)
class RunRequest:
    """`config` may differ from the one in the run's folder only in keys that a resume can change."""

    config: Config
    make_env: MakeEnv | None
    env_fingerprint: str | None
    callbacks: Sequence[Callback]
    is_from_python: bool
    """Whether a program of the user's has called `train` or `resume`, in place of the command line."""
    overrides: list[str]
    parallel_jobs: int
    display: Display
    stop: StopRequests
    began: float

    @property
    def folder(self) -> RunFolder:
        return RunFolder(self.config.run_dir)

    @property
    def resume_hint(self) -> str:
        arguments = ", make_env=..." * bool(self.make_env) + ", callbacks=[...]" * bool(self.callbacks)
        return f"embodied_sac.resume({self.config.run_dir!r}{arguments})" if arguments else self.folder.resume_command
