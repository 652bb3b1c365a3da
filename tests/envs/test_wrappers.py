import importlib.util
import os
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest

import embodied_sac
from embodied_sac import InputError
from embodied_sac.envs.factory import VectorEnvFactory
from runs import configured, finish, launch, metrics, same_learner, small, stored, summary, toy, train


def test_a_repeated_action_sums_rewards_stops_at_the_end_and_counts_env_steps():
    train("run", *toy("Counter", length=5), "env.action_repeat=2")
    data = stored("run")
    assert data["next_observation.state"].ravel()[:4].tolist() == [2, 4, 5, 2]
    assert data["reward"].ravel()[:4].tolist() == [2, 2, 1, 2]
    assert (len(data["reward"]), summary("run")["env_steps"], summary("run")["eval_return"]) == (64, 128, 5)


def test_an_ignored_termination_goes_on_to_the_time_limit():
    train("run", *toy("Counter", terminates=True), "env.ignore_terminations=true", "env.max_episode_steps=8")
    assert not stored("run")["terminated"].any()
    assert {row["train/return"] for row in metrics("run", "train/return")} == {8}


@pytest.mark.parametrize("task", ["hopper", "fetch_reach", "point_maze", "ant_maze", "dmc_walker_walk"])
def test_the_camera_shows_the_task_moving(task):
    config = configured(f"env={task}", "env.pixels=true", "env.image_size=32").env
    with closing(VectorEnvFactory(config, None).open(2, 0)) as vector_env:
        assert list(vector_env.observation) == ["pixels"]
        vector_env.reset({0: 0, 1: 0})
        for _ in range(10):
            vector_env.step(np.ones((1, *vector_env.spec.spaces.action_shape), np.float32), np.array([1]))
        moved = vector_env.observation["pixels"][1].copy()
        vector_env.reset({1: 0})
        assert np.array_equal(*vector_env.observation["pixels"])
        assert 0 < (moved != vector_env.observation["pixels"][0]).mean() < 1


def test_several_cameras_beside_state_resume_exactly():
    settings = ["env=dmc_walker_walk", "env.pixels=true", "env.image_size=16", "env.cameras=[side,1]"]
    settings += ["env.observation_keys=[pixels,height]", "algorithm.n_step=2", "algorithm.replay_buffer.cache_size=1"]
    train("whole", *settings, "runner.total_steps=256")
    train("run", *settings)
    embodied_sac.resume("run", overrides=["runner.total_steps=256"])
    assert same_learner("whole", "run")
    data = stored("run")
    assert data["observation.height"].shape == (128, 1)
    assert not np.array_equal(data["observation.pixels/side"], data["observation.pixels/1"])


@pytest.mark.parametrize(
    ("overrides", "message"),
    [(["env=pendulum"], "PendulumEnv is not one"), (["env=hopper", "env.cameras=[top]"], r"cameras are \['track'\]")],
)
def test_a_camera_that_is_not_there_is_refused(overrides, message):
    with pytest.raises(InputError, match=message):
        train("run", "env.pixels=true", *overrides)


@pytest.mark.parametrize(("settings", "gl"), [("env.pixels=true", ""), ("", "osmesa")])
def test_triton_can_be_imported_after_a_run_has_loaded_mesa(settings, gl):
    if not importlib.util.find_spec("triton"):
        pytest.skip("this build of torch has no Triton")
    overrides = small("env=hopper", "run_dir=run", "runner.total_steps=32", *settings.split())
    script = f"import embodied_sac; embodied_sac.train({overrides}); import triton"
    variables = os.environ | {"MUJOCO_GL": gl, "PYOPENGL_PLATFORM": ""}
    subprocess.run(
        [sys.executable, "-c", script], env={name: value for name, value in variables.items() if value}, check=True
    )


def test_a_missing_gl_library_is_named(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import ctypes.util\nctypes.util.find_library = lambda name: None")
    hidden = {"PYTHONPATH": str(tmp_path), "MUJOCO_GL": "", "PYOPENGL_PLATFORM": ""}
    status, output = finish(launch("train", *small("env=hopper", "env.pixels=true"), env=hidden))
    assert status == 2
    assert "apt install libosmesa6" in output
