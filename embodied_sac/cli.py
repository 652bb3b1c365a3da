"""The `embodied-sac` command line. Each command imports only the modules that it needs."""

import argparse
import io
import signal
import sys
import textwrap
from collections.abc import Callable, Sequence
from contextlib import closing
from importlib import metadata, resources
from pathlib import Path
from typing import TYPE_CHECKING

from embodied_sac.errors import InputError, RunError, Stopped
from embodied_sac.launch.arguments import Parser, parse_train_arguments
from embodied_sac.system.files import NO_ROOM
from embodied_sac.system.imports import command_line

if TYPE_CHECKING:
    from embodied_sac.spaces import Spaces

EXAMPLES = """examples:
  embodied-sac train
  embodied-sac train env=halfcheetah algorithm.agg_q=mean model.num_q_heads=5
  embodied-sac train env=gym env.id=my_module:MyRobot-v0
  embodied-sac train -m env=pendulum algorithm=sac,ddpg,a2c,es seed=0,1,2 hydra/launcher=joblib run_dir=race
  embodied-sac report race --out race.html
  embodied-sac resume race
  embodied-sac eval race/0 --video pendulum.mp4
  embodied-sac export race/0 --out policy.onnx
  embodied-sac buffer show race/0"""
COMMANDS = """train   train a policy, or run a sweep
resume  go on with a run or a sweep
eval    score a trained policy, and film it
report  draw a run, or compare many
export  write a policy as ONNX or torch.export
buffer  inspect, import and export stored data
Each has its own --help."""
TRUST = "let a run that somebody else made call whatever its config names"


def main(arguments: Sequence[str] | None = None) -> int:
    commands = {
        "train": train,
        "resume": resume,
        "eval": evaluate,
        "report": report,
        "export": export,
        "buffer": buffer,
    }
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors in ("strict", "surrogateescape"):
        # Printing a character that the terminal cannot encode must not crash the command.
        sys.stdout.reconfigure(errors="backslashreplace")
    parser = Parser("embodied-sac", "Reinforcement learning for robots and simulated bodies.", _epilog())
    parser.add_argument("--version", action="version", version=metadata.version("embodied-sac"))
    parser.add_argument("command", choices=commands, metavar="COMMAND", help=COMMANDS)
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    try:
        parsed = parser.parse_args((sys.argv[1:] if arguments is None else arguments) or ["--help"])
        # An env that calls `parse_args()` must not see this program's arguments.
        with command_line([]):
            commands[parsed.command](parsed.arguments)
    except (InputError, RunError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except MemoryError as error:
        print(f"error: There is no memory left. {error}".strip(), file=sys.stderr)
        return 1
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        print(f"error: The disk is full ({error.strerror}). Make room, and repeat the command.", file=sys.stderr)
        return 1
    except KeyboardInterrupt as interrupt:
        return 128 + (interrupt.number if isinstance(interrupt, Stopped) else signal.SIGINT)
    return 0


def train(arguments: Sequence[str]) -> None:
    parsed = parse_train_arguments(arguments, _epilog())
    from embodied_sac.launch import composition, job

    composer = composition.Composer(parsed.config_dir, parsed.config_name)
    if parsed.cfg and parsed.multirun:
        from embodied_sac.launch import sweep

        master, _ = sweep.plan_sweep(composer, parsed.overrides)
        print(composition.show(master, parsed.cfg, parsed.resolve), end="")
    elif parsed.cfg:
        composed = composer.compose(parsed.overrides)
        composer.require_dir_used()
        composition.resolve(composed, composition.output_dir(composed, "hydra.run.dir"))
        print(composition.show(composed, parsed.cfg, parsed.resolve), end="")
    elif parsed.multirun:
        from embodied_sac.launch import sweep

        sweep.start(composer, parsed.overrides)
    else:
        job.train(composer, parsed.overrides)


def resume(arguments: Sequence[str]) -> None:
    parser = Parser("embodied-sac resume", "Go on with a run, or with every unfinished job of a sweep.")
    parser.add_argument("dir", type=Path, metavar="DIR")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="runner.total_steps=N extends a run")
    parser.add_argument("--trust", action="store_true", help=TRUST)
    parsed = parser.parse_intermixed_args(arguments)
    from embodied_sac.launch import job
    from embodied_sac.runs.folder import RunFolder
    from embodied_sac.runs.plan import is_sweep

    if is_sweep(parsed.dir):
        from embodied_sac.launch import sweep

        sweep.resume(parsed.dir.resolve(), parsed.overrides, parsed.trust)
    else:
        job.resume(RunFolder(parsed.dir), parsed.overrides, job.NOTHING, parsed.trust)


def evaluate(arguments: Sequence[str]) -> None:
    parser = _for_a_policy("eval", "Play a run's deterministic policy, and give its mean return and success rate.")
    parser.add_argument("--episodes", type=int, metavar="N", help="by default, as many as the run's evaluations")
    parser.add_argument("--seed", type=int, metavar="N", help="play other episodes than the run's evaluations did")
    parser.add_argument("--video", type=Path, metavar="FILE", help="film the first episode: an .mp4 or a .gif")
    parsed = parser.parse_args(arguments)
    from embodied_sac import api
    from embodied_sac.system.signals import StopRequests

    with StopRequests():
        print(api.evaluate(parsed.dir, parsed.episodes, parsed.which, parsed.video, parsed.seed, trust=parsed.trust))
    if parsed.which == "best" and parsed.seed is None:
        print("It was chosen on these episodes, which flatters it. With --seed N it plays others.")


def report(arguments: Sequence[str]) -> None:
    parser = Parser("embodied-sac report", "Draw one run, finished or not, or compare many over their seeds.")
    parser.add_argument("dirs", type=Path, nargs="+", metavar="DIR", help="a run, a sweep, or a folder that holds some")
    parser.add_argument("--out", type=Path, default="report.html", metavar="FILE", help=".html, .png, .pdf or .svg")
    parsed = parser.parse_args(arguments)
    from embodied_sac import api

    print(api.report(parsed.dirs, parsed.out))


def export(arguments: Sequence[str]) -> None:
    parser = _for_a_policy("export", "Write a run's policy, with its normalisation and action scaling inside.")
    parser.add_argument(
        "--out", type=Path, default="policy.onnx", metavar="FILE", help=".onnx, or .pt2 for torch.export"
    )
    parsed = parser.parse_args(arguments)
    from embodied_sac import api

    print(api.export(parsed.dir, parsed.out, parsed.which, parsed.trust))


def buffer(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser("embodied-sac buffer", description="Work with buffers. A source is only read.")
    actions = parser.add_subparsers(dest="action", required=True)

    def action(name: str, purpose: str, source: str, makes: str = "", count: str | int = 1) -> argparse.ArgumentParser:
        added = actions.add_parser(name, help=purpose, description=purpose)
        added.add_argument("sources", type=Path, nargs=count, metavar="SOURCE", help=source)
        if makes:
            added.add_argument("destination", type=Path, metavar="DEST", help=f"a new folder, for {makes}")
        return added

    stored = "a buffer, or a run"
    action("info", "show what it holds", stored)
    action("verify", "check every byte, and name what is damaged or missing", stored)
    showing = action("show", "draw an episode's signals and frames", stored)
    showing.add_argument("--episode", type=int, default=0, metavar="N", help="from 0, or from -1 at the end (0)")
    showing.add_argument("--out", type=Path, default="episode.png", metavar="FILE", help=".png, .pdf or .svg")
    action("salvage", "copy all that is sound into a new buffer", stored, "the buffer")
    action("merge", "join buffers, in order", stored, "the buffer", "+")
    action("export", "write it as a Minari dataset", stored, "the dataset")
    importing = action("import", "read another format", "a Minari dataset, a D4RL file or a buffer", "the buffer")
    importing.add_argument("--env", metavar="ID", help="check the data against this env, and use its time limit")
    importing.add_argument("--clip-actions", action="store_true", help="clip actions that lie outside their bounds")
    flat = importing.add_argument_group("for a D4RL file")
    flat.add_argument("--time-limit", type=int, metavar="N", help="episodes end after N steps; 0: only at terminals")
    column = {"action": "append", "default": [], "metavar": "COLUMN"}
    flat.add_argument("--ends", help="this column is 1 at each episode's last step", **column)  # type: ignore[arg-type]
    flat.add_argument("--ignore", help="this column does not mark episodes", **column)  # type: ignore[arg-type]
    recording = action("record", "store episodes of a trained policy", "a run", "the buffer")
    recording.add_argument("--episodes", type=int, default=20, metavar="N", help="how many to keep (20)")
    recording.add_argument("--best", action="store_true", help="the policy with the best evaluation, not the final one")
    recording.add_argument("--successful", action="store_true", help="keep only episodes that end in success")
    recording.add_argument("--trust", action="store_true", help=TRUST)
    parsed = parser.parse_args(arguments)
    from embodied_sac import api
    from embodied_sac.datasets import exchange
    from embodied_sac.replay import maintenance
    from embodied_sac.system.signals import StopRequests

    source = parsed.sources[0]
    commands: dict[str, Callable[[], str]] = {
        "info": lambda: maintenance.info(source),
        "verify": lambda: maintenance.verify(source),
        "show": lambda: _show(source, parsed.episode, parsed.out),
        "salvage": lambda: maintenance.salvage(source, parsed.destination),
        "merge": lambda: maintenance.merge(parsed.sources, parsed.destination),
        "export": lambda: exchange.export_dataset(source, parsed.destination),
        "import": lambda: _import(source, parsed),
        "record": lambda: api.record(
            source,
            parsed.destination,
            parsed.episodes,
            "best" if parsed.best else "final",
            parsed.successful,
            trust=parsed.trust,
        ),
    }
    with StopRequests():
        print(commands[parsed.action]())


def _for_a_policy(command: str, purpose: str) -> Parser:
    parser = Parser(f"embodied-sac {command}", purpose)
    parser.add_argument("dir", type=Path, metavar="DIR", help="a run")
    best = "the policy with the best evaluation, not the final one"
    parser.add_argument("--best", dest="which", action="store_const", const="best", default="final", help=best)
    parser.add_argument("--trust", action="store_true", help=TRUST)
    return parser


def _show(source: Path, episode: int, out: Path) -> str:
    from embodied_sac.reporting.episode import show

    return show(source, episode, out)


def _import(source: Path, parsed: argparse.Namespace) -> str:
    from embodied_sac.datasets.d4rl import Ends
    from embodied_sac.datasets.exchange import import_dataset

    spaces, env_time_limit = _spaces_and_time_limit(parsed.env)
    ends = Ends(parsed.time_limit, tuple(parsed.ends), tuple(parsed.ignore))
    return import_dataset(source, parsed.destination, spaces, env_time_limit, ends, parsed.clip_actions)


def _spaces_and_time_limit(env_id: str | None) -> tuple["Spaces | None", int | None]:
    """Return an env's spaces and its time limit, which is 0 if it has none. Without an env, both are None."""
    if env_id is None:
        return None, None
    from embodied_sac.envs.factory import VectorEnvFactory
    from embodied_sac.launch.composition import Composer, quoted, resolve

    config = resolve(Composer(None, "config").compose(["env=gym", f"env.id={quoted(env_id)}"]), ".")
    with closing(VectorEnvFactory(config.env, None).open(1, 0)) as vector_env:
        return vector_env.spec.spaces, vector_env.spec.time_limit or 0


def _epilog() -> str:
    conf, lines = Path(str(resources.files("embodied_sac.conf"))), ["groups and their presets:"]
    for group in ("env", "algorithm", "model", "collector", "logger"):
        presets = ", ".join(sorted(path.stem for path in (conf / group).glob("*.yaml")))
        lines += textwrap.wrap(presets, 100, initial_indent=f"  {group + '=':<11}", subsequent_indent=" " * 13)
    return "\n".join([*lines, "", EXAMPLES])
