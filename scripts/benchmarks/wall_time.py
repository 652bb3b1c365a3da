"""The wall time to the return that SAC has at 500,000 steps, as a share of SBX's time for that many steps.

A contender's time includes start-up, ours with a warm compile cache, and leaves out evaluation. SBX's time for 500,000
steps comes from its steady rate, and a run is stopped after a quarter of that. A seed of ours that is stopped counts as
1, and one of a tuned SBX as if it had just reached the level. Each result is a line of data/wall_time.jsonl, and is
measured only if it is not there for this kind of processor.
"""

import json
from functools import cache
from itertools import product
from statistics import geometric_mean

from benchmarks import levels
from benchmarks.contenders import print_table, run_peer, time_ours
from benchmarks.learning import steps_to
from benchmarks.trials import TASKS
from embodied_sac.networks.execution import hardware, has_native_bf16

FILE = levels.DATA / "wall_time.jsonl"
PEER_STEPS = 500_000
MOST_STEPS, EVAL_INTERVAL, EPISODES = 100_000_000, 25_000, 5
SCHEDULE = f"runner.total_steps={MOST_STEPS} runner.eval_interval={EVAL_INTERVAL} runner.eval_episodes={EPISODES}"

QUICK = {"n_steps": 3, "learning_starts": 5000, "learning_rate": 1e-3, "ent_coef": "auto_0.01"}
LIKE_OURS = QUICK | {"tau": 0.05, "policy_delay": 2, "policy_kwargs": {"layer_norm": True}}
TUNED_SBX = {
    "sbx-1-in-4": (8, QUICK | {"train_freq": 8, "gradient_steps": 16}),
    "sbx-1-in-16": (32, QUICK | {"train_freq": 8, "gradient_steps": 16, "tau": 0.02}),
    "sbx-layer-norm-1-in-8": (16, LIKE_OURS | {"train_freq": 8, "gradient_steps": 16}),
    "sbx-layer-norm-1-in-16": (32, LIKE_OURS | {"train_freq": 8, "gradient_steps": 16}),
}
"""The number of envs, which are inside VecNormalize, and the arguments of SBX's SAC."""


def add_arguments(parser):
    choices = f"our overrides as one argument, or one of {', '.join(TUNED_SBX)}"
    parser.add_argument("contenders", nargs="*", default=["algorithm=sac_parallel"], help=choices)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--cores", type=int, default=2)
    parser.add_argument("--limit", type=float, default=0.25, help="the share of SBX's time after which a run stops")
    parser.add_argument("--stored", action="store_true", help="train nothing: use the results that there are")


def peer_env(task):
    """Return the options that give a peer this task, and the task's action repeat."""
    keys = dict(line.split("=") for line in task.overrides.split())
    repeat = int(keys.get("env.action_repeat", 1))
    return ["--env", keys["env.id"], "--action-repeat", repeat], repeat


@cache
def peer_seconds(task, cores):
    options, repeat = peer_env(task)
    return PEER_STEPS / repeat / run_peer("sbx", [*options, "--steps", 1500], cores)["steps_per_second"]


@cache
def fill_compile_cache(overrides, cores):
    time_ours([*overrides.split(), "compile=true"], 16_000, cores)


def train_ours(settings, task, seed, cores, limit):
    """Return the curve and the seconds, up to the level or the limit."""
    fill_compile_cache(f"{task.overrides} {settings}", cores)
    case = levels.Case(f"{task.overrides} {settings} {SCHEDULE}", "return", task.sac_level)
    logged = levels.trained(case, seed, cores, seconds=limit)
    return levels.curve(case, logged), levels.seconds_without_evaluation(logged)


def train_sbx(name, task, seed, cores, limit):
    (options, repeat), (envs, settings) = peer_env(task), TUNED_SBX[name]
    options += ["--normalized-envs", envs, "--settings", json.dumps(settings), "--seed", seed, "--steps", MOST_STEPS]
    options += ["--eval-interval", EVAL_INTERVAL // repeat, "--eval-episodes", EPISODES]
    result = run_peer("sbx", [*options, "--level", task.sac_level, "--seconds", limit], cores)
    curve = [[steps * repeat, score] for steps, score in result["curve"]]
    return curve, result["start_up_seconds"] + result["learning_seconds"]


def measured(contender, task, seed, cores, limit):
    theirs, train = peer_seconds(task, cores), train_sbx if contender in TUNED_SBX else train_ours
    curve, seconds = train(contender, task, seed, cores, limit * theirs)
    return {
        "seconds": round(seconds),
        "sbx_seconds": round(theirs),
        "curve": [[steps, round(score)] for steps, score in curve],
    }


def stored(race):
    results = map(json.loads, FILE.read_text().splitlines()) if FILE.exists() else ()
    return [result for result in results if race.items() <= result.items()]


def run(arguments):
    rows, shares = [], {}
    here = f"{hardware('cpu')}, {'with' if has_native_bf16('cpu') else 'without'} native bf16"
    for contender, seed, name in product(arguments.contenders, arguments.seeds, arguments.tasks):
        race = {"contender": contender, "task": name, "seed": seed, "cores": arguments.cores}
        if not arguments.stored and not stored(race := race | {"limit": arguments.limit, "hardware": here}):
            line = json.dumps(race | measured(contender, TASKS[name], seed, arguments.cores, arguments.limit))
            with FILE.open("a") as file:
                print(line, file=file)
        for result in stored(race):
            curve, seconds, theirs = result["curve"], result["seconds"], result["sbx_seconds"]
            reached = steps_to(TASKS[name].sac_level, curve)
            is_in_time = reached and seconds <= result["limit"] * theirs
            share = seconds / theirs if contender in TUNED_SBX or is_in_time else 1
            group = f"{contender}, {result['hardware'].rpartition(', ')[2]}"
            shares.setdefault(group, []).append(share)
            steps = f"{reached:,}" if reached else f"never (best {max(score for _, score in curve)})"
            rows.append([group, name, seed, steps, seconds, theirs, f"{share:.3f}"])
    rows += [[group, "geometric mean", "", "", "", "", f"{geometric_mean(own):.3f}"] for group, own in shares.items()]
    print_table(["contender", "task", "seed", "steps to the level", "seconds", "SBX's seconds", "share"], rows)
