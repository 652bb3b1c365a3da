"""Importing what a config names, and repeating a user's imports in another process."""

import importlib
import importlib.util
import os
import pkgutil
import site
import sys
import sysconfig
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from importlib.machinery import SourceFileLoader
from types import ModuleType
from typing import Any

from embodied_sac.errors import InputError

_named_modules: set[str] = set()
"""The modules that a config has named, wherever they are installed."""


def search_working_folder() -> None:
    """Let a config name a module in the working folder, as `python -m` does."""
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())


def imported(name: str, context: str) -> Any:
    """Import a module, or something in one. `context` starts the error message if there is no such thing."""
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
        _named_modules.add(found.__name__)
    return found


def from_extra(module: str, extra: str, context: str) -> Any:
    try:
        return pkgutil.resolve_name(module)
    except ImportError as error:
        raise InputError(
            f"{context} needs a package that is missing ({error}). Install the extra: pip install '.[{extra}]'"
        ) from error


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
    return not file.startswith(_library_folders()) and module.partition(".")[0] != __package__


def users_modules() -> dict[str, str]:
    """Return the name and file of each of the user's modules that has been imported, in an order that repeats that.

    `sys.modules` lists a module after those that it imports. Those must not run ahead of it, so they are put last.
    """
    files, importers = {}, list[str]()
    for name, module in list(sys.modules.items()):
        spec = getattr(module, "__spec__", None) if is_users(name) or name in _named_modules else None
        is_ordinary = spec and spec.name == name and type(spec.loader) is SourceFileLoader
        # A module whose import is still under way is the one that started this run.
        if spec and is_ordinary and not getattr(spec, "_initializing", False) and os.path.exists(spec.origin):
            files[name], mentioned = spec.origin, spec.loader.get_code(name).co_names
            importers = [other for other in importers if not {other, other.rpartition(".")[2]} & {*mentioned}]
            importers.append(name)
    return {name: files[name] for name in importers} | files


def import_again(modules: Mapping[str, str]) -> None:
    """Import what `users_modules` found in another process, apart from modules that this machine does not have."""
    for name, file in modules.items():
        spec = None
        with suppress(ModuleNotFoundError, ValueError):
            spec = importlib.util.find_spec(name)
        if spec and os.path.basename(spec.origin or "") == os.path.basename(file):
            imported(name, f"The program has imported {name}")


@cache
def _library_folders() -> tuple[str, ...]:
    folders = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    return tuple(os.path.join(folder, "") for folder in folders)
