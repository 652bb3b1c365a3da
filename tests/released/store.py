"""Stores small runs for `test_released.py`: `python store.py DEST`, with the release that is to be kept installed.

Beside each run goes `NAME.json`, with observations and the actions that the release itself chose for them.
"""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import embodied_sac

TESTS = Path(__file__).parents[1]
SMALL = "model.hidden_sizes=[8,8] runner.total_steps=128 runner.eval_interval=64 runner.eval_episodes=2 "
SMALL += "runner.eval_max_steps=20 runner.log_interval=0 logger=none device=cpu precision=fp32 threads=1"
REPLAY = "algorithm.batch_size=16 algorithm.update_epoch=4 algorithm.random_steps=40"
RUNS = {
    "goals": f"env=fetch_reach algorithm=sac_fast algorithm.demo_buffer.load_path=demos {REPLAY}",
    "cameras": "env=dmc_walker_walk env.pixels=true env.image_size=16 model.conv_channels=[4,4] "
    f"model.encoder_features=4 {REPLAY}",
    "td3": f"algorithm=td3 collector=process {REPLAY}",
    "a2c": "env=cartpole algorithm=a2c env.num_envs=2 env.rollout_steps=8",
    "es": "env=cartpole algorithm=es env.num_envs=2",
    "robot": f"env=real_robot env.id=toy_envs:Assisted-v0 model.actor._target_=own_modules.Body {REPLAY}",
}


def program(arguments):
    return subprocess.Popen([sys.executable, "-m", "embodied_sac", *arguments.split()])


def note_actions(name):
    rng, policy = np.random.default_rng(0), embodied_sac.load_policy(name)
    observations = {
        part_name: (rng.integers(9, size=(2, *part.shape)) * (28 if part.is_image else 0.125)).astype(part.dtype)
        for part_name, part in policy.spaces.observation.items()
    }
    actions = {which: embodied_sac.load_policy(name, which)(observations).tolist() for which in ("final", "best")}
    expected = {"observations": {key: part.tolist() for key, part in observations.items()}, "actions": actions}
    Path(f"{name}.json").write_text(json.dumps(expected) + "\n")


def stop_a_sweep():
    """Its first job has finished, its second is stopped, and its third has not started."""
    process = program(f"train -m {SMALL} {REPLAY} seed=0,1,2 runner.total_steps=640 run_dir=sweep")
    while not (Path("sweep/1/checkpoints/best.pt").exists()):
        time.sleep(0.001)
    process.send_signal(signal.SIGINT)
    assert process.wait() == 128 + signal.SIGINT


def main(destination):
    os.environ["PYTHONPATH"] = os.pathsep.join([os.environ.get("PYTHONPATH", ""), str(TESTS)])
    sys.path.append(str(TESTS))
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        with embodied_sac.TrajectoryReplayBuffer("demos") as demos:
            demos.add(embodied_sac.TrajectoryReplayBuffer(TESTS.parent / "data/demos/fetch_reach").trajectory(0))
        for name, overrides in RUNS.items():
            assert program(f"train {SMALL} {overrides} run_dir={name}").wait() == 0
            note_actions(name)
        stop_a_sweep()
        shutil.rmtree("demos")
        for path in [*Path().rglob("config.yaml"), *Path().rglob("sweep.json")]:
            text = re.sub(re.escape(Path(scratch).name), "runs", path.read_text().replace(scratch, "/runs"))
            path.write_text(text)
        shutil.copytree(scratch, destination)


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
