"""The real mjlab, on a CPU. `scripts/test-simulators.sh` runs these."""

import numpy as np
import onnxruntime
import pytest
from PIL import Image

import embodied_sac
from embodied_sac import InputError
from runs import finish, launch, metrics, stored, summary, train

pytestmark = pytest.mark.simulator
SMALL = ["env.num_envs=4", "env.max_episode_steps=7", "runner.eval_episodes=2"]
CARTPOLE = ["env=mjlab", "env.id=Mjlab-Cartpole-Swingup", "env.action_bounds=[-1,1]", *SMALL]


def test_stored_final_observations_are_those_of_an_episode_that_goes_on():
    settings = ["algorithm.random_steps=1000", "runner.total_steps=32"]
    train("cut", *CARTPOLE, *settings)
    train("longer", *CARTPOLE, *settings, "env.max_episode_steps=100")
    cut, longer = stored("cut"), stored("longer")
    assert cut["truncated"].nonzero()[0].tolist() == [6] * 4 and not longer["truncated"].any()
    np.testing.assert_allclose(cut["next_observation.critic"][6], longer["observation.critic"][7], atol=1e-5)
    assert np.abs(cut["observation.critic"][7] - longer["observation.critic"][7]).max() > 0.05


def test_the_quadruped_trains_resumes_exports_and_films():
    train("run", "env=mjlab_go1", "algorithm=sac_fast", *SMALL, "env.log_info=[log/Metrics/*]")
    embodied_sac.resume("run", overrides=["runner.total_steps=192"])
    assert summary("run")["env_steps"] == stored("run")["reward"].size == 192
    assert any(name.startswith("train/info/log/Metrics/") for name in metrics("run", "train/return")[0])
    embodied_sac.export("run", out="policy.onnx")
    observations = stored("run")["observation.actor"][-1]
    (actions,) = onnxruntime.InferenceSession("policy.onnx").run(None, {"actor": observations})
    np.testing.assert_allclose(actions, embodied_sac.load_policy("run")(observations), atol=1e-5)
    # MuJoCo chooses its GL library when it is imported, which ManiSkill may have done in this process.
    assert finish(launch("eval", "run", "--video", "run.gif"))[0] == 0
    assert Image.open("run.gif").n_frames == 7


def test_the_arm_trains_with_ppo_and_settings_reach_its_config():
    settings = ["env.rollout_steps=8", "env.max_episode_steps=null", "env.kwargs.episode_length_s=0.1"]
    train("run", "env=mjlab_lift_cube", "algorithm=ppo", *SMALL, *settings)
    assert max(row["train/length"] for row in metrics("run", "train/return")) == 5


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("env.id=Mjlab-Cartpole-Swing", "Mjlab-Cartpole-Swingup"),
        ("env.kwargs.sim.njmx=1", r"env\.kwargs\.sim\.njmx is not a field.* njmax"),
        ("env.action_bounds=null", r"env\.action_bounds=\[-1,1\]"),
    ],
)
def test_mistakes(override, message):
    with pytest.raises(InputError, match=message):
        train("run", *CARTPOLE, override)
