import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from embodied_sac.envs.puckworld import PuckWorld


def placed(position, velocity=(0.0, 0.0), target=(0.9, 0.9), discrete=False):
    env = PuckWorld(discrete, "rgb_array")
    env.reset(seed=0)
    env.position, env.velocity, env.target = map(np.array, (position, velocity, target))
    return env


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["PuckWorld", "PuckWorldDiscrete"])
def test_it_passes_gymnasiums_checker(name):
    env = gym.make(f"EmbodiedSAC/{name}-v0", render_mode="rgb_array")
    check_env(env.unwrapped)
    assert env.spec.max_episode_steps == 200


def test_a_step_by_hand_with_a_bounce_and_the_speed_limit():
    observation, reward, terminated, *_ = placed((0.06, 0.475), (-0.02, 0.025), (0.45, 0.8)).step(np.array([-1, 1]))
    assert observation == pytest.approx([0.05, 0.5, 0.0105, 0.025, 0.45, 0.8])
    assert (reward, terminated) == (pytest.approx(-0.45), False)


def test_the_five_discrete_actions():
    velocities = [placed((0.5, 0.5), discrete=True).step(action)[0][2:4] / 0.002 for action in range(5)]
    assert np.round(velocities).tolist() == [[-1, 0], [1, 0], [0, 1], [0, -1], [0, 0]]


def test_the_target_moves_every_100_steps_and_reaching_it_ends_the_episode():
    env = placed((0.1, 0.1))
    assert [n + 1 for n in range(150) if env.step(np.zeros(2))[0][4] != np.float32(0.9)][:1] == [100]
    assert placed((0.87, 0.87)).step(np.zeros(2))[2:] == (True, False, {"is_success": True})


def test_the_picture_has_up_at_the_top():
    picture = placed((0.25, 0.75)).render()
    assert picture[64, 64].tolist() == [40, 90, 200]
    assert picture[192, 64].tolist() == [245] * 3
