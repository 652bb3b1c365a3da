"""Train one peer (Stable-Baselines3 or SBX) once and write what was measured as JSON.

The peer keeps its own defaults, except for what `--settings` names.
"""

import argparse
import importlib
import json
import math
import time
from importlib.metadata import version
from pathlib import Path

STARTED = time.perf_counter()
PACKAGES = {"sb3": ("stable_baselines3", "stable-baselines3"), "sbx": ("sbx", "sbx-rl")}


def mean_return(model, env, episodes):
    total = 0.0
    for _ in range(episodes):
        observation, _ = env.reset()
        done = False
        while not done:
            if normaliser := model.get_vec_normalize_env():
                observation = normaliser.normalize_obs(observation)
            action, _ = model.predict(observation, deterministic=True)
            observation, reward, terminated, truncated, _ = env.step(action)
            total += float(reward)
            done = terminated or truncated
    return total / episodes


def make_env(args):
    import gymnasium as gym

    if not args.env.startswith("dm_control/"):
        return gym.make(args.env)
    from embodied_sac.envs.wrappers import ActionRepeat

    return ActionRepeat(gym.wrappers.FlattenObservation(gym.make(f"shimmy:{args.env}")), args.action_repeat)


def measure(args):
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    module, distribution = PACKAGES[args.peer]
    algorithm = getattr(importlib.import_module(module), args.algorithm)
    env = make_env(args)
    if args.normalized_envs:
        env = VecNormalize(make_vec_env(lambda: make_env(args), args.normalized_envs))
    model = algorithm("MlpPolicy", env, seed=args.seed, device=args.device, **json.loads(args.settings))
    eval_env = make_env(args)
    eval_env.reset(seed=10_000 + args.seed)

    model.learn(args.warm_up)
    start_up = time.perf_counter() - STARTED
    warmed_at, learning, curve = model.num_timesteps, 0.0, []
    interval = args.eval_interval or args.steps
    for stop in range(interval, args.steps + 1, interval):
        began = time.perf_counter()
        model.learn(stop - model.num_timesteps, reset_num_timesteps=False)
        learning += time.perf_counter() - began
        if args.eval_interval:
            score = mean_return(model, eval_env, args.eval_episodes)
            curve.append([stop, round(score, 1)])
            is_reached = args.level and len(curve) > 1 and min(curve[-2][1], score) >= args.level
            if is_reached or start_up + learning > args.seconds:
                break
    return {
        "version": version(distribution),
        "start_up_seconds": start_up,
        "learning_seconds": learning,
        "steps_per_second": (model.num_timesteps - warmed_at) / learning,
        "curve": curve,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=PACKAGES)
    parser.add_argument("--algorithm", default="SAC")
    parser.add_argument("--env", default="HalfCheetah-v5")
    parser.add_argument("--settings", default="{}", help="constructor arguments, as JSON")
    parser.add_argument("--normalized-envs", type=int, metavar="N", help="train on N envs inside VecNormalize")
    parser.add_argument("--action-repeat", type=int, default=1, help="for dm-control")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--warm-up", type=int, default=192, help="steps that count as start-up")
    parser.add_argument("--eval-interval", type=int, default=0)
    parser.add_argument("--eval-episodes", type=int, default=10)
    parser.add_argument("--level", type=float, help="stop once two evaluations in a row show this return")
    parser.add_argument("--seconds", type=float, default=math.inf, help="stop at the first evaluation after this long")
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    args.out.write_text(json.dumps(measure(args)))


if __name__ == "__main__":
    main()
