"""Plays envpool's Go1 with the ONNX file that is its argument, or else stands still, and prints the scores as JSON."""

import json
import sys

import envpool
import numpy as np
import onnxruntime

EPISODES = 50
# These are the places in privileged_state of the command, and of the body's true speeds in its own frame.
COMMAND, TURNING, VELOCITY = slice(45, 48), 50, slice(57, 59)


def main():
    policy = onnxruntime.InferenceSession(sys.argv[1]) if sys.argv[1:] else None
    envs = envpool.make("Go1JoystickFlatTerrain-v1", env_type="gymnasium", num_envs=EPISODES, seed=123_456)
    observation, is_open, falls, rows = envs.reset()[0], np.ones(EPISODES, bool), 0, []
    while is_open.any():
        inputs = {"state": observation["state"].astype(np.float32)}
        action = policy.run(None, inputs)[0].astype(float) if policy else np.zeros((EPISODES, 12))
        command = observation["privileged_state"][:, COMMAND]
        observation, reward, terminated, truncated, _ = envs.step(action)
        true = observation["privileged_state"]
        errors = np.linalg.norm(command[:, :2] - true[:, VELOCITY], axis=1), np.abs(command[:, 2] - true[:, TURNING])
        rows.append(np.stack([*errors, reward], 1)[is_open])
        falls += int((terminated & is_open).sum())
        is_open &= ~(terminated | truncated)
    assert "torch" not in sys.modules
    velocity, turning, reward = np.concatenate(rows).T
    scores = {"velocity error, m/s": velocity.mean(), "turning error, rad/s": turning.mean()}
    scores |= {"return": reward.sum() / EPISODES, f"falls in {EPISODES} episodes": falls}
    print(json.dumps({name: round(float(score), 3) for name, score in scores.items()}))


if __name__ == "__main__":
    main()
