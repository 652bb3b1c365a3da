"""Importing what a config names."""

import os
import pkgutil
import sys
from typing import Any

from embodied_sac.errors import InputError


def imported(name: str, context: str) -> Any:
    """A module, or something in one. `context` starts the message if there is no such thing."""
    # As under `python -m`, a module in the working folder can be named.
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"{context}, which cannot be imported from {os.getcwd()} or the Python path: {error}"
        ) from error


def from_extra(module: str, extra: str, context: str) -> Any:
    try:
        return pkgutil.resolve_name(module)
    except ImportError as error:
        raise InputError(
            f"{context} needs a package that is missing ({error}). Install the extra: pip install '.[{extra}]'"
        ) from error
