"""Plain data into frozen dataclasses, with messages that name the key, what was given and what is allowed."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, is_dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from embodied_sac.errors import InputError, suggest

T = TypeVar("T")


@dataclass(frozen=True)
class Rule:
    """Annotates a type with a condition, and the words for the values that meet it."""

    allowed: str
    holds: Callable[[Any], object]


class _Misfit(Exception):
    pass


class _UnknownKey(Exception):
    pass


def parse(schema: type[T], plain: Any) -> T:
    try:
        return _field(schema, plain, "")
    except _UnknownKey as error:
        raise unknown_key(str(error), schema) from None


def keys_of(schema: Any, prefix: str = "") -> Iterator[str]:
    """Every dotted key that `schema` has."""
    for section in _alternatives(schema):
        for name, hint in _hints(section).items() if hasattr(section, "__dataclass_fields__") else ():
            yield prefix + name
            yield from keys_of(hint, f"{prefix}{name}.")


def flatten(plain: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Values by dotted key."""
    flat: dict[str, Any] = {}
    for name, value in plain.items():
        flat |= flatten(value, f"{prefix}{name}.") if isinstance(value, Mapping) else {f"{prefix}{name}": value}
    return flat


def unknown_key(key: str, root: Any) -> InputError:
    """Offers the same name elsewhere in the schema `root`, or else the nearest spelling beside it."""
    known = set(keys_of(root))
    while (parent := key.rpartition(".")[0]) and parent not in known:
        key = parent
    name = key.rpartition(".")[2]
    siblings = {other.rpartition(".")[2] for other in known if other.rpartition(".")[0] == parent}
    elsewhere = sorted(other for other in known if other.rpartition(".")[2] == name and ".hints." not in other)
    if key in known and "." in key:
        group, _, inner = key.partition(".")
        owners = [section for section in _alternatives(_hints(root)[group]) if inner in keys_of(section)]
        choices = " or ".join(choice for section in owners for choice in _tag(section)[1])
        advice = f"It does not apply to the chosen {group}, and can be deleted."
        advice += f" It applies where {group}.{_tag(owners[0])[0]} is {choices}."
    elif elsewhere:
        advice = f"Did you mean {' or '.join(elsewhere)}?"
    else:
        advice = suggest(name, siblings, key.removesuffix(name)) if siblings else f"{parent} has no keys inside it."
    return InputError(f"Unknown key {key}. {advice}")


@cache
def _hints(section: Any) -> dict[str, Any]:
    return get_type_hints(section, include_extras=True)


def _alternatives(hint: Any) -> tuple[Any, ...]:
    return get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)


def _field(hint: Any, value: Any, key: str) -> Any:
    try:
        return _convert(hint, value, key)
    except _Misfit:
        raise InputError(f"{key or 'The config'} is {value!r}, but must be {_describe(hint)}.") from None


def _convert(hint: Any, value: Any, key: str) -> Any:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Annotated:
        converted = _convert(arguments[0], value, key)
        if arguments[-1].holds(converted):
            return converted
    elif origin in (Union, UnionType):
        if all(map(is_dataclass, arguments)) and isinstance(value, Mapping):
            return _section(_tagged(arguments, value, key), value, key)
        for alternative in arguments:
            try:
                return _convert(alternative, value, key)
            except _Misfit:
                continue
    elif origin is Literal:
        if any(type(value) is type(choice) and value == choice for choice in arguments):
            return value
    elif origin is tuple:
        if isinstance(value, list | tuple):
            return tuple(_convert(arguments[0], item, f"{key}[{index}]") for index, item in enumerate(value))
    elif origin is dict:
        if isinstance(value, Mapping) and all(isinstance(name, str) for name in value):
            return dict(value)
    elif is_dataclass(hint):
        if isinstance(value, Mapping):
            return _section(hint, value, key)
    elif hint in (int, float):
        # A count may be written 1e6, and a real number 1.
        if type(value) in (int, float) and math.isfinite(value) and hint(value) == value:
            return hint(value)
    elif type(value) is hint:
        return value
    raise _Misfit


def _tag(section: Any) -> tuple[str, tuple[str, ...]]:
    """Alternative sections are told apart by their first field, a Literal: its name, and its choices."""
    name, hint = next(iter(_hints(section).items()))
    return name, get_args(hint)


def _tagged(sections: tuple[Any, ...], plain: Mapping[str, Any], key: str) -> Any:
    tag, by_tag = _tag(sections[0])[0], {choice: section for section in sections for choice in _tag(section)[1]}
    return by_tag[_field(Literal[tuple(by_tag)], plain.get(tag), f"{key}.{tag}")]


def _section(schema: Any, plain: Mapping[str, Any], key: str) -> Any:
    hints, prefix = _hints(schema), f"{key}." if key else ""
    for name in plain:
        if name not in hints:
            raise _UnknownKey(f"{prefix}{name}")
    for name, hint in hints.items():
        if name not in plain:
            raise InputError(f"{prefix}{name} is missing; it must be {_describe(hint)}.")
    return schema(**{name: _field(hint, plain[name], prefix + name) for name, hint in hints.items()})


def _describe(hint: Any) -> str:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Annotated:
        return arguments[-1].allowed
    if origin in (Union, UnionType):
        return ", or ".join(dict.fromkeys(map(_describe, arguments)))
    if origin is Literal:
        return f"one of {', '.join(arguments)}" if len(arguments) > 1 else arguments[0]
    if origin is tuple:
        return f"a list, each item {_describe(arguments[0])}"
    words = {bool: "true or false", int: "a whole number", float: "a number", str: "text", NoneType: "null"}
    return words.get(hint, "a mapping of keys to values")
