"""Steps per second, start-up time and peak memory beside SBX and Stable-Baselines3."""

import json
import sys
from contextlib import ExitStack
from dataclasses import dataclass, field
from statistics import median

from benchmarks.contenders import PEERS, print_table, run_peer, start, time_ours
from embodied_sac.networks.execution import hardware, has_native_bf16


@dataclass
class Workload:
    """Both sides do the same work in a step. The peer keeps its defaults otherwise."""

    ours: list[str] = field(default_factory=list)
    settings: dict = field(default_factory=dict)
    env: str = "HalfCheetah-v5"
    algorithm: str = "SAC"
    steps: int = 2048
    jobs: int = 1


LONGER_ON_A_GPU = 8
DROQ = {"gradient_steps": 20, "policy_delay": 20, "policy_kwargs": {"dropout_rate": 0.01, "layer_norm": True}}
WORKLOADS = {
    "standard": Workload(),
    "rounds": Workload(settings={"train_freq": 32, "gradient_steps": 32}),
    "pendulum": Workload(env="Pendulum-v1"),
    "humanoid": Workload(env="Humanoid-v5", steps=1024),
    "critics10": Workload(["model.num_q_heads=10"], {"policy_kwargs": {"n_critics": 10}}, steps=512),
    "batch1024": Workload(["algorithm.batch_size=1024"], {"batch_size": 1024}, steps=512),
    "droq": Workload(["algorithm=droq"], DROQ, steps=160),
    "crossq": Workload(
        ["algorithm=crossq", "model.critic_hidden_sizes=[256,256]"],
        {"policy_kwargs": {"net_arch": {"pi": [256, 256], "qf": [256, 256]}}},
        algorithm="CrossQ",
        steps=1024,
    ),
    "ddpg": Workload(
        ["algorithm=ddpg"],
        {"batch_size": 128, "policy_kwargs": {"net_arch": [128, 128]}},
        env="Pendulum-v1",
        algorithm="DDPG",
        steps=4096,
    ),
    "sweep": Workload(jobs=2, steps=1536),
}


def add_arguments(parser):
    parser.add_argument("workloads", nargs="*", default=["standard"], help=f"from {', '.join(WORKLOADS)}")
    parser.add_argument("--cores", type=int, default=2)
    parser.add_argument("--device", default="cpu", help="of every contender")
    parser.add_argument("--busy", action="store_true", help="run beside a process that keeps one core busy")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument("--also", nargs="*", default=[], metavar="OVERRIDE", help="more contenders: ours with this")


def measure(workload, contender, cores, device):
    if contender not in PEERS:
        # compile=auto would find these runs short. They stand for long ones.
        overrides = ["env=gym", f"env.id={workload.env}", "compile=true", f"device={device}", *workload.ours]
        steps = workload.steps * (1 if device == "cpu" else LONGER_ON_A_GPU)
        return time_ours([*overrides, *contender.split()[1:]], steps, cores, workload.jobs)
    # A peer makes its first update after 100 steps, and ours after 64.
    options = ["--env", workload.env, "--algorithm", workload.algorithm, "--settings", json.dumps(workload.settings)]
    options += ["--device", device, "--warm-up", 128, "--steps", workload.steps // 2 + 128]
    return run_peer(contender, options, cores, workload.jobs)


def run(arguments):
    with ExitStack() as stack:
        if arguments.busy:
            stack.callback(start(["-c", "while True: pass"], arguments.cores, None).kill)
        compare(arguments)


def compare(arguments):
    bf16 = has_native_bf16(arguments.device)
    print(f"{hardware(arguments.device)}, {'with' if bf16 else 'without'} native bf16; cores: {arguments.cores}\n")
    contenders, rows = ["ours", *(f"ours {variant}" for variant in arguments.also), *arguments.peers], []
    for name in arguments.workloads:
        results = {contender: [] for contender in contenders}
        for _ in range(arguments.repeats):
            for contender in contenders:
                results[contender].append(measure(WORKLOADS[name], contender, arguments.cores, arguments.device))
                print(name, contender, results[contender][-1], file=sys.stderr)
        rates = {contender: [result["steps_per_second"] for result in runs] for contender, runs in results.items()}
        for contender, runs in results.items():
            rate = median(rates[contender])
            rows.append(
                [
                    name,
                    contender,
                    runs[0]["precision"],
                    f"{rate:.4g} ({', '.join(f'{each:.4g}' for each in rates[contender])})",
                    f"{median(rates['ours']) / rate:.2f}x",
                    f"{median(result['start_up_seconds'] for result in runs):.1f}",
                    f"{median(result['peak_mb'] for result in runs):.0f}",
                ]
            )
    print_table(
        ["workload", "contender", "precision", "steps/s (each run)", "our lead", "start-up, s", "peak MB"], rows
    )
