"""Turning plain data into config sections. pydantic validates, and this module words its errors by dotted key."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import is_dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, cast, get_args, get_origin, get_type_hints

from embodied_sac.config.section import Constraint
from embodied_sac.errors import InputError


class UnknownKey(InputError):
    """The data has a key that its section does not. The only argument is the dotted key."""


def parse[T](section: type[T], plain: Any, prefix: str = "") -> T:
    """Validate `plain` as the section whose keys begin with `prefix`, and raise an InputError for the first mistake."""
    from pydantic import ValidationError

    try:
        return _adapter(cast(Any, section)).validate_python(plain)
    except ValidationError as invalid:
        errors = invalid.errors()
    # A misspelled key also leaves the right one missing, and the misspelling is the cause.
    error = min(errors, key=lambda error: error["type"] != "unexpected_keyword_argument")
    if isinstance(cause := error.get("ctx", {}).get("error"), InputError):
        raise cause
    key, hint, value = _locate(section, plain, error["loc"], prefix)
    if hint is None:
        raise UnknownKey(key)
    if error["type"] == "missing":
        raise InputError(f"{key} is missing; it must be {describe(hint)}.")
    if cause and is_dataclass(hint):
        raise InputError(f"{key or 'The config'} is refused: {cause}")
    raise InputError(f"{key or 'The config'} is {value!r}, but must be {describe(hint)}.")


def keys_of(hint: Any, prefix: str = "") -> Iterator[str]:
    """Yield every dotted key of a section, or of any section in a union."""
    for section in alternatives(hint):
        for name, inner in hints_of(section).items() if is_dataclass(section) else ():
            yield prefix + name
            yield from keys_of(inner, f"{prefix}{name}.")


def flatten(plain: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return the values of nested mappings by dotted key."""
    flat: dict[str, Any] = {}
    for name, value in plain.items():
        flat |= flatten(value, f"{prefix}{name}.") if isinstance(value, Mapping) else {f"{prefix}{name}": value}
    return flat


def _hints_of(section: Any) -> dict[str, Any]:
    """Return the type of each of a section's keys."""
    hints = get_type_hints(section, include_extras=True)
    return {name: hint for name, hint in hints.items() if name in section.__init__.__annotations__}


hints_of: Callable[[Any], dict[str, Any]] = cache(_hints_of)


def alternatives(hint: Any) -> tuple[Any, ...]:
    return get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)


def describe(hint: Any) -> str:
    """Return words for the values of a type, to follow "must be"."""
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Annotated:
        extra = arguments[-1]
        return extra.allowed if isinstance(extra, Constraint) else f"{describe(arguments[0])} that meets {extra!r}"
    if origin in (Union, UnionType):
        return ", or ".join(dict.fromkeys(map(describe, arguments)))
    if origin is Literal:
        return "one of " * (len(arguments) > 1) + ", ".join(map(str, arguments))
    if origin in (tuple, list):
        return f"a list, each item {describe(arguments[0])}"
    words = {bool: "true or false", int: "a whole number", float: "a number", str: "text", NoneType: "null"}
    return words.get(hint, "a mapping of keys to values")


@cache
def _adapter(section: Any) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(section)


def _locate(hint: Any, value: Any, location: Sequence[Any], prefix: str) -> tuple[str, Any, Any]:
    """Follow an error's location down to a key. Return the key, its type (None if it is unknown) and its value."""
    key = prefix.removesuffix(".")
    for name in location:
        section = next(filter(is_dataclass, alternatives(hint)), None)
        if section is None or not isinstance(value, Mapping):
            break
        key, hint, value = f"{key}.{name}".removeprefix("."), hints_of(section).get(name), value.get(name)
    return key, hint, value
