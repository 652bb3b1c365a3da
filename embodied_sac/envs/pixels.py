"""Rendering camera images of any MuJoCo task without a display."""

import ctypes.util
import glob
import importlib
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import gymnasium as gym
import numpy as np

from embodied_sac.errors import InputError, require

INSTALL = (
    "On Debian or Ubuntu: apt install libosmesa6 (for a CPU), or libegl1 and your GPU's driver. "
    "MUJOCO_GL=osmesa or MUJOCO_GL=egl chooses between them."
)


def choose_gl() -> str:
    """Choose MuJoCo's GL backend, set `MUJOCO_GL` to it, and return its name.

    A process can load only one GL backend, so call this before importing an env suite that loads one.
    """
    chosen = os.environ.get("MUJOCO_GL") or os.environ.get("PYOPENGL_PLATFORM") or _installed_gl()
    os.environ.setdefault("MUJOCO_GL", chosen)
    load_triton_before_mesa()
    return os.environ["MUJOCO_GL"]


def load_triton_before_mesa() -> None:
    """Import Triton now, if it is installed and MuJoCo is about to load a GL library.

    Mesa and Triton each bring a copy of LLVM, and the process crashes if Triton's comes second. The CUDA build of torch
    imports Triton whenever it compiles or exports, even on a CPU.
    """
    if os.environ.get("MUJOCO_GL") in ("osmesa", "egl") and "OpenGL" not in sys.modules:
        with suppress(ImportError):
            importlib.import_module("triton")


def _installed_gl() -> str:
    if sys.platform == "darwin":
        return "cgl"
    has_gpu = glob.glob("/dev/nvidia[0-9]*") or glob.glob("/dev/dri/render*")
    for library in ("EGL", "OSMesa") if has_gpu else ("OSMesa", "EGL"):
        if ctypes.util.find_library(library):
            return library.lower()
    raise InputError(f"Rendering needs a GL library, and none was found. {INSTALL}")


def simulation_of(env: gym.Env) -> tuple[Any, Any] | None:
    """Return the env's MuJoCo model and data, or None if the env is not a MuJoCo task."""
    holder = getattr(env.unwrapped, "physics", env.unwrapped)
    model, data = (getattr(holder, name, None) for name in ("model", "data"))
    model, data = getattr(model, "ptr", model), getattr(data, "ptr", data)
    return (model, data) if type(model).__name__ == "MjModel" else None


class Cameras:
    """This class renders the cameras of a MuJoCo task offscreen.

    Shadows, reflections and multisampling are off, because on a CPU they cost about thirty times as much as the rest.
    """

    def __init__(self, env: gym.Env, size: int, cameras: Sequence[str | int]) -> None:
        self._env: Any = env.unwrapped
        self._size, self._cameras = size, cameras
        self._model = self._context = None
        model, backend = self._simulation()[0], choose_gl()
        try:
            self._gl: Any = importlib.import_module(f"mujoco.{backend}").GLContext(size, size)
            self._gl.make_current()
        except Exception as error:
            raise InputError(f"Rendering with {backend} failed to start ({error}). {INSTALL}") from error
        self._prepare(model)

    def render(self) -> list[np.ndarray]:
        """Return an image `[size, size, 3]` from each named camera, or from the default view if none is named."""
        import mujoco

        model, data = self._simulation()
        self._gl.make_current()
        if model is not self._model:
            self._prepare(model)
        # Gymnasium-Robotics moves its goal marker in this callback.
        getattr(self._env, "_render_callback", lambda: None)()
        viewport, images = mujoco.MjrRect(0, 0, self._size, self._size), []
        for view in self._views:
            mujoco.mjv_updateScene(model, data, self._options, None, view, mujoco.mjtCatBit.mjCAT_ALL, self._scene)
            mujoco.mjr_render(viewport, self._scene, self._context)
            images.append(np.empty((self._size, self._size, 3), np.uint8))
            mujoco.mjr_readPixels(images[-1], None, viewport, self._context)
        return [image[::-1] for image in images]

    def close(self) -> None:
        if self._context:
            self._gl.make_current()
            self._context.free()
            # Dropping the GL context frees it now. If it were left until Python exits, freeing it would print an error.
            self._context = self._gl = None

    def _simulation(self) -> tuple[Any, Any]:
        if not (simulation := simulation_of(self._env)):
            raise InputError(
                f"env.pixels renders MuJoCo tasks, and {type(self._env).__name__} is not one. Images that an env gives "
                "in its observation need no setting."
            )
        return simulation

    def _prepare(self, model: Any) -> None:
        """Set up the scene and the rendering context for `model`. Some tasks build a new model for each episode."""
        import mujoco

        if self._context:
            self._context.free()
        model.vis.quality.offsamples = model.vis.quality.shadowsize = 0
        model.vis.global_.offwidth = model.vis.global_.offheight = self._size
        self._model, self._options, self._scene = model, mujoco.MjvOption(), mujoco.MjvScene(model, 1000 + model.ngeom)
        for flag in (mujoco.mjtRndFlag.mjRND_SHADOW, mujoco.mjtRndFlag.mjRND_REFLECTION):
            self._scene.flags[flag] = False
        self._views = [self._view(model, camera) for camera in self._cameras] or [self._view(model, None)]
        self._context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_50)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._context)

    def _view(self, model: Any, camera: str | int | None) -> Any:
        import mujoco

        names, view = [model.camera(number).name for number in range(model.ncam)], mujoco.MjvCamera()
        settings = getattr(getattr(self._env, "mujoco_renderer", None), "default_cam_config", None) or {}
        if maze := getattr(self._env, "maze", None):
            width = max(maze.map_length, maze.map_width) * maze.maze_size_scaling
            settings = {"lookat": np.zeros(3), "distance": 1.3 * width, "elevation": -90}
        if camera is None and names and not settings:
            camera = 0
        if camera is None and "track" in names and not maze:
            camera = "track"
        if camera is None:
            mujoco.mjv_defaultFreeCamera(model, view)
            for name, value in settings.items():
                setattr(view, name, value)
            return view
        require(
            camera in (*names, *range(len(names))), f"env.cameras has {camera}, and this task's cameras are {names}."
        )
        view.type = mujoco.mjtCamera.mjCAMERA_FIXED
        view.fixedcamid = names.index(camera) if isinstance(camera, str) else camera
        return view


class Pixels(gym.ObservationWrapper):
    """This wrapper adds the observation part `pixels`, or a part `pixels/CAMERA` for each named camera."""

    def __init__(self, env: gym.Env, size: int, cameras: Sequence[str | int]) -> None:
        super().__init__(env)
        self._cameras = Cameras(env, size, cameras)
        self._names = [f"pixels/{camera}" for camera in cameras] or ["pixels"]
        space = env.observation_space
        self._is_dict = isinstance(space, gym.spaces.Dict)
        parts = space.spaces if isinstance(space, gym.spaces.Dict) else {"state": space}
        image = gym.spaces.Box(0, 255, (size, size, 3), np.uint8)
        self.observation_space = gym.spaces.Dict(parts | dict.fromkeys(self._names, image))

    def observation(self, observation: Any) -> Any:
        images = dict(zip(self._names, self._cameras.render(), strict=True))
        return {**observation, **images} if self._is_dict else {"state": observation, **images}

    def close(self) -> None:
        self._cameras.close()
        super().close()
