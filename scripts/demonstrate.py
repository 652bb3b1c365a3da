"""Makes the demonstrations in data/demos, with a scripted controller for Fetch.

python scripts/demonstrate.py FetchPush-v4 data/demos/fetch_push
"""

import argparse
from itertools import count

import gymnasium as gym
import gymnasium_robotics
import numpy as np

from embodied_sac import TrajectoryReplayBuffer


def reach(observation):
    return observation["desired_goal"] - observation["observation"][:3]


def push(observation):
    """Get behind the block, over it if it is in the way, and drive it toward the goal."""
    gripper, block = observation["observation"][:3], observation["achieved_goal"]
    way = (observation["desired_goal"] - block) * [1, 1, 0]
    distance = np.linalg.norm(way)
    if distance < 0.02:
        return np.zeros(3)
    ahead, offset = way / distance, gripper - block
    along = offset @ ahead
    aside = np.linalg.norm((offset - along * ahead)[:2])
    if along < -0.025 and aside < 0.02 and offset[2] < 0.02:
        return (-0.045 * ahead - offset) + ahead * min(0.04, 0.01 + 0.5 * distance)
    move = -0.07 * ahead - offset
    if along > -0.05 or aside > 0.025:
        move[2] += 0.06
        move[:2] *= offset[2] > 0.04 or np.linalg.norm(offset[:2]) > 0.1
    return move


def action_for(observation):
    move = push(observation) if len(observation["observation"]) > 10 else reach(observation)
    return np.append(np.clip(15 * move, -1, 1), 0).astype(np.float32)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("env", choices=["FetchReach-v4", "FetchPush-v4"])
    parser.add_argument("destination")
    parser.add_argument("--episodes", type=int, default=20)
    arguments = parser.parse_args()
    gym.register_envs(gymnasium_robotics)
    env, noise = gym.make(arguments.env), np.random.default_rng(0)
    with TrajectoryReplayBuffer(arguments.destination) as buffer:
        for seed in count():
            observations, actions, rewards, truncated = [env.reset(seed=seed)[0]], [], [], False
            while not truncated:
                actions.append(
                    np.clip(action_for(observations[-1]) + noise.normal(0, 0.1, 4), -1, 1).astype(np.float32)
                )
                observation, reward, _, truncated, info = env.step(actions[-1])
                observations.append(observation)
                rewards.append(reward)
            # An episode that starts at its goal shows nothing.
            if info["is_success"] and rewards[0] < 0:
                parts = {name: np.array([seen[name] for seen in observations]) for name in observation}
                buffer.add_episode(parts, actions, rewards)
            if len(buffer) >= arguments.episodes:
                break
    print(f"Kept {len(buffer)} of {seed + 1} episodes.")


if __name__ == "__main__":
    main()
