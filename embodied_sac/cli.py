"""The `embodied-sac` program: arguments in, exit status out. Each command imports only what it needs."""

import argparse
import signal
import sys
from collections.abc import Sequence
from importlib import metadata, resources
from pathlib import Path

from embodied_sac.errors import InputError, RunError, Stopped
from embodied_sac.files import NO_ROOM
from embodied_sac.launch.arguments import Parser, parse_train_arguments

EXAMPLES = """examples:
  embodied-sac train
  embodied-sac train env=halfcheetah algorithm.agg_q=mean model.num_q_heads=5
  embodied-sac train env=gym env.id=my_module:MyRobot-v0
  embodied-sac train -m seed=0,1,2 hydra/launcher=joblib
  embodied-sac resume DIR runner.total_steps=200_000
  embodied-sac buffer verify DIR"""


def main(arguments: Sequence[str] | None = None) -> int:
    commands = {"train": train, "resume": resume, "buffer": buffer}
    parser = Parser("embodied-sac", "Soft Actor-Critic for robots and simulated bodies.", EXAMPLES)
    parser.add_argument("--version", action="version", version=metadata.version("embodied-sac"))
    parser.add_argument("command", choices=commands, help="each has its own --help")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    try:
        parsed = parser.parse_args(arguments)
        commands[parsed.command](parsed.arguments)
    except (InputError, RunError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        print(f"error: The disk is full ({error.strerror}). Make room, and repeat the command.", file=sys.stderr)
        return 1
    except KeyboardInterrupt as interrupt:
        return 128 + (interrupt.number if isinstance(interrupt, Stopped) else signal.SIGINT)
    return 0


def train(arguments: Sequence[str]) -> None:
    parsed = parse_train_arguments(arguments, f"{_presets()}\n\n{EXAMPLES}")
    from embodied_sac.launch import composition, job

    composer = composition.Composer(parsed.config_dir, parsed.config_name)
    if parsed.cfg:
        print(composition.show(composer.compose(parsed.overrides), parsed.cfg, parsed.resolve), end="")
    elif parsed.multirun:
        from embodied_sac.launch import sweep

        sweep.start(composer, parsed.overrides)
    else:
        job.train(composer, parsed.overrides, None)


def resume(arguments: Sequence[str]) -> None:
    parser = Parser("embodied-sac resume", "Go on with a run, or with every unfinished job of a sweep.")
    parser.add_argument("dir", type=Path, metavar="DIR")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="runner.total_steps=N extends a run")
    parsed = parser.parse_args(arguments)
    from embodied_sac import api
    from embodied_sac.launch.plan import is_sweep

    if is_sweep(parsed.dir):
        from embodied_sac.launch import sweep

        sweep.resume(parsed.dir.resolve(), parsed.overrides)
    else:
        api.resume(parsed.dir, overrides=parsed.overrides)


def buffer(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser("embodied-sac buffer", description="Work with a stored buffer; it is only read.")
    actions = parser.add_subparsers(dest="action", required=True)
    for name, purpose in (
        ("info", "show what it holds"),
        ("verify", "check every byte, and name what is damaged or missing"),
        ("salvage", "copy all that is sound into a new buffer"),
    ):
        action = actions.add_parser(name, help=purpose)
        action.add_argument("paths", type=Path, action="append", metavar="DIR", help="a buffer, or a run")
        if name == "salvage":
            action.add_argument("paths", type=Path, action="append", metavar="DEST")
    parsed = parser.parse_args(arguments)
    from embodied_sac.replay import maintenance

    print(getattr(maintenance, parsed.action)(*parsed.paths))


def _presets() -> str:
    conf = Path(str(resources.files("embodied_sac.conf")))
    names = {
        group: sorted(path.stem for path in (conf / group).glob("*.yaml")) for group in ("env", "algorithm", "logger")
    }
    return "\n".join(["presets:", *(f"  {group}={'|'.join(presets)}" for group, presets in names.items())])
