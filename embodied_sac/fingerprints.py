"""Telling a user's functions and classes apart, by their code and by the values that they hold."""

import dis
import hashlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from enum import Enum
from functools import partial
from itertools import pairwise
from pathlib import PurePath
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from embodied_sac.imports import is_users

PLAIN = (type(None), bool, int, float, str, bytes, range, Enum, PurePath, np.generic)
STORES = ("STORE_ATTR", "STORE_GLOBAL", "STORE_DEREF")
GROWING = ("append", "extend", "add")
DEEPEST = 12


def fingerprint(value: Any) -> str:
    """Return a digest that is the same in every process, and that differs between two different env factories.

    It follows a function's code, defaults, closure and globals into the user's own classes and modules. A library's
    object counts by its name. A variable that the code itself writes, such as a counter or a log, does not count.
    """
    digest = hashlib.sha256()
    for piece in _pieces(value, {}, frozenset(), 0):
        digest.update(piece.encode(errors="backslashreplace") + b"\0")
    return digest.hexdigest()[:12]


def _pieces(value: Any, seen: dict[int, Any], names: frozenset[str], depth: int) -> Iterator[str]:
    """`names` are those that the enclosing function uses, which decide what counts of a module."""
    if isinstance(value, PLAIN):
        yield repr(value)
    elif isinstance(value, np.ndarray) and value.dtype != object:
        yield f"{value.dtype}{value.shape}{hashlib.sha256(value.tobytes()).hexdigest()}"
    elif id(value) not in seen and depth < DEEPEST:
        if not isinstance(value, ModuleType | tuple):
            seen[id(value)] = value
        named = value if isinstance(value, type | FunctionType) else type(value)
        yield f"{named.__module__}.{named.__qualname__}" if not is_users(named.__module__) else "own"
        if isinstance(value, FunctionType):
            names = frozenset(name for code in _codes(value.__code__) for name in code.co_names)
        for part in _parts(value, names):
            yield from _pieces(part, seen, names, depth + 1)


def _parts(value: Any, names: frozenset[str]) -> list[Any]:
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, staticmethod | classmethod):
        return [value.__func__]
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, Mapping):
        return [part for item in value.items() for part in item]
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, set | frozenset):
        return sorted(repr(item) for item in value if isinstance(item, PLAIN))
    if isinstance(value, CodeType):
        return [value.co_code, value.co_names, value.co_consts]
    if isinstance(value, FunctionType):
        return _parts_of_function(value, names)
    if isinstance(value, ModuleType):
        return _read(vars(value), names) if is_users(value.__name__) else [value.__name__]
    if isinstance(value, type):
        return [value.__bases__, *_attributes(value, value)] if is_users(value.__module__) else []
    is_settings = isinstance(value, SimpleNamespace) or type(value).__module__ == "argparse"
    if is_settings or is_users(type(value).__module__):
        return [type(value), *_attributes(value, type(value))]
    return []


def _parts_of_function(function: FunctionType, names: frozenset[str]) -> list[Any]:
    written, cells = _written([function]), {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        # A cell is empty until its variable has been assigned.
        with suppress(ValueError):
            cells[name] = cell.cell_contents
    parts = [function.__code__, function.__defaults__, function.__kwdefaults__, *_read(cells, cells.keys() - written)]
    return [*parts, *_read(function.__globals__, names - written)] if is_users(function.__module__) else parts


def _attributes(owner: Any, kind: type) -> list[Any]:
    """Return the attributes of a class or of an instance. What `__init__` gives an instance is its settings."""
    values = getattr(owner, "__dict__", {})
    methods = {name: item for base in kind.__mro__ for name, item in vars(base).items() if type(item) is FunctionType}
    written = _written([method for name, method in methods.items() if name != "__init__" or owner is kind])
    return _read(values, {name for name in values if name in methods or not name.startswith("__")} - written)


def _read(values: Mapping[str, Any], names: Any) -> list[Any]:
    return [(name, values[name]) for name in sorted(names) if name in values]


def _written(functions: list[FunctionType]) -> set[str]:
    """Return the names of the variables and attributes that the functions assign to, or append to."""
    written = set()
    for code in (code for function in functions for code in _codes(function.__code__)):
        for before, instruction in pairwise(dis.get_instructions(code)):
            if instruction.opname in STORES:
                written.add(instruction.argval)
            elif instruction.opname.startswith("LOAD_") and instruction.argval in GROWING:
                written.add(str(before.argval))
    return written


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)
