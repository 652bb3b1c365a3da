"""The kinds of value that keys take."""

import re
from typing import Annotated, Any, Literal

from embodied_sac.config.section import Constraint

Count = Annotated[int, Constraint("a whole number, 1 or more", lambda n: n >= 1)]
Natural = Annotated[int, Constraint("a whole number, 0 or more", lambda n: n >= 0)]
Positive = Annotated[float, Constraint("a number above 0", lambda x: x > 0)]
NonNegative = Annotated[float, Constraint("a number, 0 or more", lambda x: x >= 0)]
Fraction = Annotated[float, Constraint("a number from 0 to 1", lambda x: 0 <= x <= 1)]
BelowOne = Annotated[float, Constraint("a number from 0 up to, but not, 1", lambda x: 0 <= x < 1)]
Widths = Annotated[tuple[Count, ...], Constraint("a list of one or more layer widths, such as [256,256]", bool)]
Names = Annotated[tuple[str, ...], Constraint("a list of one or more names", bool)]
Bounds = Annotated[
    tuple[float | tuple[float, ...], ...],
    Constraint("[LOW,HIGH], each a number or a list of numbers", lambda sides: len(sides) == 2),
]
ModuleSpec = Annotated[
    dict[str, Any],
    Constraint(
        "empty, or a _target_ with its arguments, and optionally _weights_ (a file) and _frozen_ (true or false)",
        lambda spec: (
            not spec
            or (
                isinstance(spec.get("_target_"), str)
                and isinstance(spec.get("_weights_"), str | None)
                and isinstance(spec.get("_frozen_", False), bool)
            )
        ),
    ),
]
Targets = Annotated[
    tuple[dict[str, Any], ...],
    Constraint(
        "a list, each item a _target_ with its arguments",
        lambda items: all(isinstance(item.get("_target_"), str) for item in items),
    ),
]
Flag = Annotated[bool, Constraint("true or false", lambda _: True)]
Aggregate = Literal["min", "mean"]
Auto = Literal["auto"]
Device = Annotated[
    str,
    Constraint("one of auto, cpu, cuda, cuda:N", re.compile(r"auto|cpu|cuda(:\d+)?").fullmatch),
]
