"""The real ManiSkill, on a CPU. `scripts/test-simulators.sh` runs these."""

import numpy as np
import pytest
from PIL import Image

import embodied_sac
from embodied_sac import InputError
from runs import finish, launch, small, stored, summary, train

pytestmark = pytest.mark.simulator
ONE = ["env=maniskill", "env.num_envs=1"]


def test_it_trains_from_state_stores_true_final_observations_and_resumes():
    train("run", *ONE, "algorithm=sac_fast")
    embodied_sac.resume("run", overrides=["runner.total_steps=192"])
    data = stored("run")
    before, after = data["observation.state"][:, 0], data["next_observation.state"][:, 0]
    assert np.flatnonzero(data["truncated"]).tolist() == [49, 99, 177]
    assert (data["success"] >= 0).all() and summary("run")["eval_success"] == 0
    # Numbers 26 to 28 are the goal, which each reset draws anew.
    np.testing.assert_array_equal(after[:, 26:29], before[:, 26:29])
    assert len(np.unique(before[:, 26:29], axis=0)) == 5
    assert (after[49] != before[49]).any()


def test_it_trains_from_a_camera_exports_and_films():
    camera = ["env.kwargs.obs_mode=rgb", "env.observation_keys=[agent,extra,sensor_data]", "runner.video=true"]
    code, output = finish(launch("train", *small(*ONE, *camera, "runner.eval_max_steps=3", "run_dir=run")))
    assert code == 0, output
    images = stored("run")["observation.sensor_data/base_camera/rgb"]
    assert images.shape == (128, 1, 128, 128, 3) and (images[0] != images[20]).any()
    assert summary("run")["updates"]
    assert finish(launch("export", "run", "--out", "policy.onnx"))[0] == 0
    embodied_sac.evaluate("run", video="run.gif")
    assert Image.open("run.gif").n_frames == 3


def test_several_envs_without_a_gpu_are_refused(monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    with pytest.raises(InputError, match=r"say env\.num_envs=1"):
        train("run", "env=maniskill")
