"""Recording a video of one env."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import SyncVectorEnv
from PIL import Image

from embodied_sac.envs.batched import BatchedVectorEnv
from embodied_sac.envs.pixels import Cameras, choose_gl, simulation_of
from embodied_sac.envs.vector_env import LocalVectorEnv, VectorEnv
from embodied_sac.errors import InputError, in_a_line, require
from embodied_sac.spaces import as_numpy
from embodied_sac.system.files import replacing
from embodied_sac.system.imports import from_extra

SIZE = 368
FASTEST = 50
"""A GIF can show at most this many frames a second. If an env is faster, only some of its steps are filmed."""


def prepare_filming(suffix: str) -> None:
    """Check for the video encoder and set up headless rendering. Call this before any env is made."""
    if suffix.lower() == ".mp4":
        from_extra("imageio_ffmpeg", "video", "An .mp4")
    if not ({"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys()):
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    # Only a MuJoCo task needs GL, and its cameras report a missing library themselves.
    with suppress(InputError):
        choose_gl()


class Camera:
    """A camera films the first env of a vector env.

    It renders with MuJoCo if it can, then tries the env's `render`, and otherwise uses an image in the observation.
    """

    def __init__(self, vector_env: VectorEnv, action_repeat: int) -> None:
        assert isinstance(vector_env, LocalVectorEnv | BatchedVectorEnv)
        env: Any = vector_env.envs[0] if isinstance(vector_env, LocalVectorEnv) else vector_env.env
        if isinstance(env.unwrapped, SyncVectorEnv):
            env = env.unwrapped.envs[0]
        self._cameras, is_batch = None, isinstance(env, gym.vector.VectorEnv)
        images = [name for name, part in vector_env.spec.spaces.observation.items() if part.is_image]
        if not is_batch and simulation_of(env):
            self._cameras = cameras = Cameras(env, SIZE, ())
            self._render: Callable[[], Any] = lambda: cameras.render()[0]
        elif "rgb_array" in env.metadata.get("render_modes", ()):
            if env.unwrapped.render_mode != "rgb_array":
                env.unwrapped.render_mode = "rgb_array"
            self._render = (lambda: as_numpy(env.render()[0])) if is_batch else env.render
        else:
            require(images, "The env cannot be filmed: it has no render mode rgb_array, and observes no image.")
            self._render = lambda: vector_env.spec.spaces.observation[images[0]].picture(
                vector_env.observation[images[0]][0]
            )
        rate = (env.metadata.get("render_fps") or 30) / action_repeat
        self._every = int(np.ceil(rate / FASTEST))
        self._rate = rate / self._every

    @contextmanager
    def filming(self, path: Path, warn: Callable[[str], None] | None = None) -> Iterator[Callable[[np.ndarray], None]]:
        """Yield a callback that films episode 0, and write the video to `path` on exit.

        The callback is to be called before each step, with the numbers of the running episodes. If `warn` is given, a
        failure is passed to it instead of being raised, so that only the video is lost.
        """
        frames, steps, has_failed = list[np.ndarray](), count(), False

        def attempt(work: Callable[[], None]) -> None:
            nonlocal has_failed
            try:
                if not has_failed:
                    work()
            except Exception as error:
                if not warn:
                    raise
                has_failed = True
                warn(f"{path.name} was not filmed: {error}")

        def watch(episodes: np.ndarray) -> None:
            if episodes[0] == 0 and next(steps) % self._every == 0:
                attempt(lambda: frames.append(self.frame()))

        yield watch
        attempt(lambda: _write(frames, self._rate, path))

    def close(self) -> None:
        if self._cameras:
            self._cameras.close()

    def frame(self) -> np.ndarray:
        try:
            frame = np.array(self._render(), order="C")
        except gym.error.DependencyNotInstalled as error:
            raise InputError(f"A video of this env needs a package ({error}). Try: pip install '.[video]'") from error
        except Exception as error:
            advice = "If the env needs a render mode when it is made, train with env.eval_kwargs.render_mode=rgb_array."
            raise InputError(f"The env fails to render: {in_a_line(error)}. {advice}") from error
        found = f"{frame.dtype}{list(frame.shape)}" if frame.ndim else repr(frame.item())
        is_picture = frame.dtype == np.uint8 and frame.shape[2:] in ((3,), (4,))
        require(is_picture, f"The env renders {found}, and a video needs uint8[H, W, 3].")
        # Video codecs need an even height and width.
        return np.ascontiguousarray(frame[: len(frame) // 2 * 2, : frame.shape[1] // 2 * 2, :3])


def _write(frames: list[np.ndarray], rate: float, path: Path) -> None:
    with replacing(path) as partial:
        if path.suffix.lower() == ".gif":
            first, *rest = map(Image.fromarray, frames)
            first.save(partial, "GIF", save_all=True, append_images=rest, duration=1000 / rate, loop=0)
            return
        import imageio_ffmpeg

        options = {"fps": rate, "macro_block_size": 2, "ffmpeg_log_level": "error", "output_params": ["-f", "mp4"]}
        writer = imageio_ffmpeg.write_frames(str(partial.absolute()), frames[0].shape[1::-1], **options)
        for frame in (None, *frames):
            writer.send(frame)
        writer.close()
