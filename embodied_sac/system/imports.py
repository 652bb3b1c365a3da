"""Importing what a config names, and telling the user's own modules from libraries."""

import dis
import os
import pkgutil
import site
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from types import CodeType, ModuleType
from typing import Any

from embodied_sac.errors import InputError

FURTHER_STEPS = {
    "dm-control": " && pip install --no-deps dm-control==1.0.44",
    "maniskill": ", on Python 3.12",
    "ray-launcher": " && pip install --no-deps hydra-ray-launcher",
}
"""What these extras need besides, because a package that they ask for does not work on Python 3.14."""
named_modules: set[str] = set()
"""This set holds the modules that a config has named, wherever they are installed."""


def search_working_folder() -> None:
    """Let a config name a module in the working folder, as `python -m` does."""
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())


def imported(name: str, context: str) -> Any:
    """Import and return a module or an object in a module. If that fails, `context` starts the error message."""
    search_working_folder()
    try:
        with refusing_exits(f"{context}, which"):
            found = pkgutil.resolve_name(name)
    except InputError:
        raise
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"{context}, which cannot be imported from {os.getcwd()} or the Python path: {error}"
        ) from error
    if isinstance(found, ModuleType):
        named_modules.add(found.__name__)
    return found


def advice_to_install(extra: str) -> str:
    return f"Install the extra: pip install '.[{extra}]'{FURTHER_STEPS.get(extra, '')}"


def from_extra(module: str, extra: str, context: str) -> Any:
    try:
        return pkgutil.resolve_name(module)
    except ImportError as error:
        raise InputError(f"{context} needs a package that is missing ({error}). {advice_to_install(extra)}") from error


@contextmanager
def refusing_exits(subject: str) -> Iterator[None]:
    try:
        yield
    except SystemExit as error:
        raise InputError(
            f"{subject} called sys.exit({error.code!r}). If it calls parse_args(), give every option a default, or "
            "have the env take its settings as arguments, from env.kwargs."
        ) from error


@contextmanager
def command_line(arguments: Sequence[str]) -> Iterator[None]:
    """Set the arguments that a user's code sees, if it calls `parse_args()`."""
    before, sys.argv = sys.argv, [*sys.argv[:1], *arguments]
    try:
        yield
    finally:
        sys.argv = before


def is_users(module: str) -> bool:
    """Tell whether an imported module is the user's own code, rather than an installed library's or ours."""
    file = getattr(sys.modules.get(module), "__file__", None)
    if module == "__main__" or not isinstance(file, str):
        return module == "__main__"
    return not file.startswith(_library_folders()) and module.partition(".")[0] != "embodied_sac"


def shared_numbers() -> dict[tuple[str, ...], float]:
    """Return the numbers that the user's modules and their classes hold, which all instances of an env share."""
    numbers: dict[tuple[str, ...], float] = {}
    for name in filter(is_users, list(sys.modules)):
        values = vars(sys.modules[name])
        classes = {
            key: vars(kind) for key, kind in values.items() if isinstance(kind, type) and kind.__module__ == name
        }
        for owner, held in ({"": values} | classes).items():
            numbers |= {(name, owner, key): value for key, value in held.items() if type(value) in (int, float)}
    return numbers


def instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """Yield the instructions of `code`, and of every function and class that it defines."""
    yield from (instruction for instruction in dis.get_instructions(code) if instruction.opname != "EXTENDED_ARG")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from instructions(constant)


@cache
def _library_folders() -> tuple[str, ...]:
    folders = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    return tuple(os.path.join(folder, "") for folder in folders)
