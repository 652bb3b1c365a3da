"""The options of `train`, which the command line and the Python API share."""

import argparse
from collections.abc import Sequence
from typing import NoReturn

from embodied_sac.errors import InputError


class Parser(argparse.ArgumentParser):
    def __init__(self, prog: str, description: str, epilog: str | None = None) -> None:
        super().__init__(prog, description=description, epilog=epilog, formatter_class=argparse.RawTextHelpFormatter)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}\n{self.format_usage().strip()}")


def parse_train_arguments(arguments: Sequence[str], epilog: str | None = None) -> argparse.Namespace:
    parser = Parser("embodied-sac train", "Train a policy, or run a sweep. Overrides use Hydra's grammar.", epilog)
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="a config value, or a group's preset")
    parser.add_argument("-m", "--multirun", action="store_true", help="run every combination of comma-separated values")
    parser.add_argument("-cd", "--config-dir", "-cp", "--config-path", metavar="DIR", help="a folder of your configs")
    parser.add_argument("-cn", "--config-name", default="config", metavar="NAME", help="the file in it to start from")
    parser.add_argument("-c", "--cfg", choices=("job", "hydra", "all"), help="show the config instead of training")
    parser.add_argument("--resolve", action="store_true", help="with --cfg: show values in place of interpolations")
    return parser.parse_intermixed_args(arguments)
