"""Telling a user's functions and classes apart, by their code and by the values that they hold."""

import dis
import hashlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from enum import Enum
from functools import partial
from itertools import pairwise
from pathlib import PurePath
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from embodied_sac.spaces import as_numpy
from embodied_sac.system.imports import instructions, is_users

PLAIN = (type(None), bool, int, float, str, bytes, range, Enum, PurePath, np.generic)
GROWING = ("append", "extend", "add")
DEEPEST = 16
ANNOTATOR = "__annotate_func__"


def fingerprint(value: Any) -> str:
    """Return a digest that is the same in every process, and that differs between two different env factories.

    The digest follows a function's code, defaults, closure and globals into the user's own classes and modules. For an
    object such as `args`, only the attributes that the function reads count. A variable that the code itself writes,
    such as a counter or a log, does not count.
    """
    digest = hashlib.sha256()
    for piece in _pieces(value, {}, 0):
        digest.update(piece.encode(errors="backslashreplace") + b"\0")
    return digest.hexdigest()[:12]


def class_fingerprint(kind: type) -> str:
    """Return a digest of a user's class. Unlike `fingerprint`, it covers the methods of one that is installed too."""
    own = [base for base in kind.__mro__ if base.__module__.partition(".")[0] not in ("embodied_sac", "abc", "typing")]
    return fingerprint([kind, [method for base in own for method in _methods(base).values()]])


def _methods(kind: type) -> dict[str, FunctionType]:
    """Leave out the function that Python makes for the annotations, whose closure changes once they have been read."""
    return {name: item for name, item in vars(kind).items() if type(item) is FunctionType and name != ANNOTATOR}


def _pieces(value: Any, seen: dict[int, Any], depth: int) -> Iterator[str]:
    if type(value).__module__.startswith("torch") and hasattr(value, "detach") and not isinstance(value, type):
        value = as_numpy(value)
    if isinstance(value, PLAIN):
        yield repr(value)
    elif isinstance(value, np.ndarray) and value.dtype != object:
        yield f"{value.dtype}{value.shape}{hashlib.sha256(value.tobytes()).hexdigest()}"
    elif id(value) not in seen and depth < DEEPEST:
        if not isinstance(value, tuple):
            seen[id(value)] = value
        named = value if isinstance(value, type | FunctionType) else type(value)
        yield f"{named.__module__}.{named.__qualname__}" if not is_users(named.__module__) else "own"
        for part in _parts(value):
            yield from _pieces(part, seen, depth + 1)


def _parts(value: Any) -> list[Any]:
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, staticmethod | classmethod):
        return [value.__func__]
    if isinstance(value, property):
        return [value.fget]
    if type(value).__module__.startswith("omegaconf."):
        return [repr(value)]
    if isinstance(value, Mapping):
        return [part for item in value.items() for part in item]
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, set | frozenset):
        return sorted(repr(item) for item in value if isinstance(item, PLAIN))
    if isinstance(value, CodeType):
        return [value.co_code, value.co_names, value.co_consts]
    if isinstance(value, FunctionType):
        return [value.__code__, value.__defaults__, value.__kwdefaults__, *_variables(value)]
    if isinstance(value, ModuleType):
        return [value.__name__]
    if isinstance(value, type):
        return [value.__bases__, *_attributes(value, value)] if is_users(value.__module__) else []
    if isinstance(value, SimpleNamespace) or type(value).__module__ == "argparse" or is_users(type(value).__module__):
        return [type(value), *_attributes(value, type(value))]
    # A library's object is identified by its name, or else by its repr unless the repr holds a memory address.
    name, text = getattr(value, "__name__", None), repr(value)
    return [name] if isinstance(name, str) else [] if " at 0x" in text else [text]


def _variables(function: FunctionType) -> list[Any]:
    """Return the variables that the function reads from its closure, and from its module if the user wrote it."""
    values = dict(function.__globals__) if is_users(function.__module__) else {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        # A cell is empty until its variable has been assigned.
        with suppress(ValueError):
            values[name] = cell.cell_contents
    free, members, written = function.__code__.co_freevars, defaultdict[str, set[Any]](set), set()
    for own, following in pairwise(instructions(function.__code__)):
        if own.opname in ("STORE_GLOBAL", "STORE_DEREF") or _is_growing(own, following):
            written.add(own.argval)
        elif own.opname == "LOAD_GLOBAL" or (own.opname == "LOAD_DEREF" and own.argval in free):
            names_a_member = following.opname in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_CONST")
            members[own.argval].add(following.argval if names_a_member and type(following.argval) is str else None)
    return [
        (name, _members(values[name], members[name])) for name in sorted((members.keys() & values.keys()) - written)
    ]


def _members(value: Any, names: set[Any]) -> Any:
    """Return the attributes or items `names` of `value`, or the whole value if the code uses it in any other way."""
    is_library = isinstance(value, ModuleType) and not is_users(value.__name__)
    members = value if isinstance(value, Mapping) else {} if callable(value) else getattr(value, "__dict__", {})
    if is_library or None in names or not all(name in members for name in names):
        return value
    return [(name, members[name]) for name in sorted(names)]


def _attributes(owner: Any, kind: type) -> list[Any]:
    """Return the attributes of a class or an instance, leaving out the attributes that its methods write.

    The attributes that only `__init__` writes are an instance's settings, so they are kept.
    """
    methods = {name: method for base in kind.__mro__ for name, method in _methods(base).items()}
    written = {
        own.argval
        for name, method in methods.items()
        if name != "__init__" or owner is kind
        for own, following in pairwise(instructions(method.__code__))
        if own.opname == "STORE_ATTR" or _is_growing(own, following)
    }
    values = getattr(owner, "__dict__", {})
    names = {name for name in values if name in methods or not name.startswith("__")}
    return [(name, values[name]) for name in sorted(names - written)]


def _is_growing(own: dis.Instruction, following: dis.Instruction) -> bool:
    is_a_method = following.opname in ("LOAD_ATTR", "LOAD_METHOD") and following.argval in GROWING
    return is_a_method and own.opname.startswith("LOAD_") and type(own.argval) is str
