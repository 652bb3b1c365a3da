"""Opening someone else's run safely.

A config can name code to call. Unless the run is trusted, it may name only subclasses of the expected types.
"""

import sys
from collections.abc import Iterator, Mapping
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any, Literal

from embodied_sac.config.loading import parse_config
from embodied_sac.config.parsing import flatten
from embodied_sac.config.schema import Config, RayConfig, WandbConfig
from embodied_sac.errors import InputError
from embodied_sac.runs.folder import RunFolder
from embodied_sac.system.imports import imported, search_working_folder

Use = Literal["load", "play", "train"]
"""How a run will be used. Loading builds the model, playing also makes the env, and training also starts the collector,
the logger and the callbacks."""

MODULES = ("torch.nn.Module",)
AGENTS, CALLBACKS = ("embodied_sac.Agent",), ("embodied_sac.Callback",)
WRAPPERS = ("gymnasium.Wrapper", "gymnasium.vector.VectorWrapper")
WRAPPER_ARGUMENTS = (*WRAPPERS, "gymnasium.Space")


def read_trusted(folder: RunFolder, use: Use, trust: bool) -> Config:
    """Read a run's config. Unless the run is the user's own or `trust` is set, refuse a config that is unsafe."""
    config = folder.read()[0]
    if not (trust or folder.is_own()):
        require_harmless(config, use, folder.config, folder.path)
    return parse_config(config.to_plain()) if config.algorithm._target_ else config


def require_harmless(config: Config, use: Use, file: Path, downloaded: Path) -> None:
    """Raise an error if using `config` could run unexpected code, read a secret or connect to another machine.

    `file` is the config's file, which the error names. Any code under `downloaded` came with it, and is not trusted.
    """
    if risk := next(_risks(config, use, downloaded), None):
        raise untrusted(file, risk)


def untrusted(file: Path, risk: str) -> InputError:
    return InputError(
        f"{file} was not written by you with this release, or has been edited, and {risk}. If you trust it, say "
        "--trust, or trust=True from Python."
    )


def _risks(config: Config, use: Use, downloaded: Path) -> Iterator[str]:
    plain = config.to_plain()
    used = {name: plain[name] for name in (("model", "algorithm") if use == "load" else plain) if name != "run_dir"}
    for key, value in flatten(used).items():
        # An interpolation could read a secret of the user's, or build a `_target_`.
        if "${" in str(value):
            yield f"{key} holds an interpolation"
    for name in ("encoder", "actor", "critic"):
        yield from _calls(plain["model"][name], f"model.{name}", MODULES, MODULES, downloaded)
    if config.algorithm._target_:
        yield from _calls(plain["algorithm"], "algorithm._target_", AGENTS, MODULES, downloaded)
    if use == "load":
        return
    module = (config.env.id or "").rpartition(":")[0]
    if module and (problem := _import_problem(module, downloaded)):
        yield f"env.id imports {module}, {problem}"
    if config.env.batched == "isaaclab" and config.env.kwargs:
        yield "env.kwargs go into a config of Isaac Lab, which can name functions to call"
    yield from _calls(plain["env"]["wrappers"], "env.wrappers", WRAPPERS, WRAPPER_ARGUMENTS, downloaded)
    if use == "train":
        yield from _calls(plain["runner"]["callbacks"], "runner.callbacks", CALLBACKS, CALLBACKS, downloaded)
    if use == "train" and isinstance(config.collector, RayConfig) and config.collector.address:
        yield f"collector.address would connect to {config.collector.address}"
    if use == "train" and isinstance(config.logger, WandbConfig) and config.logger.mode == "online":
        yield "logger.mode would send the run to W&B"


def _calls(spec: Any, key: str, bases: tuple[str, ...], inner: tuple[str, ...], downloaded: Path) -> Iterator[str]:
    """Yield a risk for each `_target_` in `spec` that is unsafe to import, or is not a subclass of one of `bases`.

    A `_target_` nested in the arguments of another must be a subclass of one of `inner` instead.
    """
    if isinstance(spec, list):
        for item in spec:
            yield from _calls(item, key, bases, inner, downloaded)
    elif isinstance(spec, Mapping):
        if "_target_" in spec:
            target = str(spec["_target_"])
            if problem := _import_problem(target, downloaded) or _class_problem(target, key, bases):
                yield f"{key} calls {target}, {problem}"
        yield from _calls(list(spec.values()), key, inner, inner, downloaded)


def _class_problem(target: str, key: str, bases: tuple[str, ...]) -> str | None:
    found = imported(target, f"{key} names {target}")
    is_expected = isinstance(found, type) and issubclass(found, tuple(imported(base, base) for base in bases))
    return None if is_expected else f"which is not a subclass of {bases[0]}"


def _import_problem(name: str, downloaded: Path) -> str | None:
    """Return the reason why `name` is unsafe to import, or None if it is safe.

    Importing a module runs it, so the module is located on disk without importing anything.
    """
    search_working_folder()
    parts = name.replace(":", ".").split(".")
    if parts[0] in sys.stdlib_module_names or "__main__" in parts[1:]:
        return "which is not a module for agents, models or envs"
    folders = None
    for depth in range(1, len(parts) + 1):
        if not (spec := PathFinder.find_spec(parts[depth - 1], folders)):
            break
        places = [spec.origin] if spec.origin else list(spec.submodule_search_locations or ())
        is_imported = ".".join(parts[:depth]) in sys.modules
        if not is_imported and any(Path(place).resolve().is_relative_to(downloaded.resolve()) for place in places):
            return "whose code came with the run"
        folders = list(spec.submodule_search_locations or ())
    return None
