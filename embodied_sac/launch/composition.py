"""From a command line to a checked config, by way of Hydra."""

import os
import re
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from importlib import resources
from pathlib import Path
from typing import Any

import yaml
from hydra import version
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.core.utils import setup_globals
from hydra.errors import HydraException, OverrideParseException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from embodied_sac.config import variables
from embodied_sac.config.agent_types import plug_in_type
from embodied_sac.config.loading import known_keys, parse_config, unknown_key
from embodied_sac.config.parsing import flatten
from embodied_sac.config.schema import FREE_FORM, Config
from embodied_sac.errors import InputError, require, suggest
from embodied_sac.launch.derived import register_resolvers
from embodied_sac.launch.own_files import check_primary_file, unreadable
from embodied_sac.launch.rlinf import refuse_unusable_keys
from embodied_sac.system.imports import advice_to_install

PACKAGE = "embodied_sac.conf"
USER = "command-line"
DEFAULT_TASK = ("pendulum", "Pendulum-v1")
DEFAULT_ALGORITHM = "sac"
BASE_ALGORITHMS = ("base/learner", "base/on_policy", "base/replay")
TARGET = "algorithm._target_"
GROUPS = ("env", "algorithm", "model", "collector", "logger")
PLAIN_PRESETS = ("gym", "sac", "mlp")
"""These presets only hold the defaults, which are there to be changed."""
PATH_KEYS = (
    "run_dir",
    "runner.init_from",
    "algorithm.replay_buffer.load_path",
    "algorithm.demo_buffer.load_path",
    "model.encoder._weights_",
    "model.actor._weights_",
    "model.critic._weights_",
)
PLUGIN_EXTRAS = {
    "ray": "ray-launcher",
    "joblib": "joblib",
    "submitit_local": "submitit",
    "submitit_slurm": "submitit",
    "optuna": "optuna",
}


def prepare_hydra() -> None:
    setup_globals()
    register_resolvers()
    if version.getbase() is version._UNSPECIFIED_:
        version.setbase("1.3")


class Composer:
    """A composer uses none of Hydra's global state, so it also works inside another Hydra application."""

    def __init__(self, config_dir: str | None, config_name: str) -> None:
        prepare_hydra()
        self._name, self._dir, self._dir_is_used = config_name, config_dir, False
        search_path = create_config_search_path(f"pkg://{PACKAGE}")
        if config_dir is not None:
            _refuse_hidden_files(Path(config_dir))
            search_path.prepend(USER, f"file://{os.path.abspath(config_dir)}", anchor="schema")
        self.loader = ConfigLoaderImpl(search_path)
        if config_name != "config":
            check_primary_file(config_dir, config_name, GROUPS)

    def compose(self, overrides: Sequence[str], mode: RunMode = RunMode.RUN) -> DictConfig:
        """Return the config unresolved, and with Hydra's own node."""
        with _as_input_errors():
            lines = [_spelled_for_hydra(line) for line in overrides]
            for override in self.parse(lines):
                self._check(override)
            lines, has_plug_in = self._with_plug_in(lines, mode)
            parsed = self.parse(lines)
            refuse_unusable_keys((override.key_or_group for override in parsed if self._is_key(override)), has_plug_in)
            _refuse_fixed_and_swept(parsed)
            composed = self.loader.load_configuration(self._name, lines, mode, from_shell=True)
            if not all(group in composed for group in GROUPS):
                raise InputError(f"The config {self._name} must start with `defaults: [config, _self_]`.")
            if mode is RunMode.MULTIRUN and (params := composed.hydra.sweeper.get("params")):
                is_grid = composed.hydra.sweeper._target_.endswith(".BasicSweeper")
                fixed = [override for override in parsed if not (is_grid or override.is_sweep_override())]
                _refuse_fixed_and_swept([*fixed, *self.parse([f"{key}={value}" for key, value in params.items()])])
            if self._dir:
                self._keys_in_own_files(lines, mode)
            if _is_another_env(composed, parsed):
                return self.compose(["env=gym", *overrides], mode)
            if presets := self._plugin_presets(composed):
                given = composed.hydra.overrides
                composed = self.loader.load_configuration(self._name, [*lines, *presets], mode, from_shell=True)
                composed.hydra.overrides = given
            self._refuse_undone_presets(composed, parsed)
            return composed

    def parse(self, overrides: Sequence[str]) -> list[Override]:
        with _as_input_errors():
            return OverridesParser.create(self.loader).parse_overrides(list(overrides))

    def require_dir_used(self) -> None:
        """Refuse a config folder that had no effect. Call this after composing every config that will run."""
        if self._dir and not self._dir_is_used and not _is_packaged(Path(self._dir)):
            raise InputError(
                f"No file in the config folder {self._dir} is used. Name one, as in `-cn mine` for mine.yaml, or "
                "`algorithm=slow` for algorithm/slow.yaml."
            )

    def _with_plug_in(self, lines: list[str], mode: RunMode) -> tuple[list[str], bool]:
        """If the config names a user's agent, add the preset and the overrides that it brings. Tell whether it does."""
        given = {override.key_or_group: override for override in self.parse(lines)}
        if not (TARGET in given or self._dir):
            return lines, False
        # The agent's own keys are in no preset, so Hydra must be told that it may add them.
        spelled = [f"++{line}" if line.startswith("algorithm.") else line for line in lines]
        if any(key in given and given[key].is_sweep_override() for key in (TARGET, "algorithm")):
            return spelled, True
        choosing = [
            line
            for line, override in zip(spelled, self.parse(lines), strict=True)
            if override.key_or_group == TARGET or self.loader.repository.group_exists(override.key_or_group)
        ]
        draft = self.loader.load_configuration(self._name, choosing, mode, from_shell=True)
        if (target := OmegaConf.select(draft, TARGET)) is None:
            return lines, False
        own = plug_in_type(target).config_type
        has_chosen = "algorithm" in given or draft.hydra.runtime.choices.get("algorithm") != DEFAULT_ALGORITHM
        preset = [] if has_chosen else [f"algorithm={own.preset}"]
        taken = {*given, *(self._keys_in_own_files([*preset, *choosing], mode) if self._dir else ())}
        brought = [f"++{line.lstrip('+')}" for line in own.overrides if line.partition("=")[0] not in taken]
        return [*preset, *brought, *spelled], True

    def _plugin_presets(self, composed: DictConfig) -> list[str]:
        chosen = {f"{kind}_preset": composed.hydra.runtime.choices[f"hydra/{kind}"] for kind in ("launcher", "sweeper")}
        return [f"{group}={name}" for group, name in chosen.items() if name in self.loader.get_group_options(group)]

    def _check(self, override: Override) -> None:
        key = override.key_or_group
        if key in (*GROUPS, "hydra/launcher", "hydra/sweeper") and not override.is_delete():
            options = self.loader.get_group_options(key)
            bases = BASE_ALGORITHMS if key == "algorithm" else ()
            values = override.sweep_string_iterator() if override.is_sweep_override() else [override.value()]
            for value in values:
                if not isinstance(value, dict) and value not in (*options, *bases):
                    extra = PLUGIN_EXTRAS.get(str(value)) if key.startswith("hydra/") else None
                    advice = advice_to_install(extra) if extra else suggest(str(value), options)
                    if key == "algorithm" and re.search(r"\.[A-Z]", str(value)):
                        advice = f"To name an agent's class, say {TARGET}={value}."
                    raise InputError(f"There is no preset {key}={value}. {advice}")

    def _is_key(self, override: Override) -> bool:
        """Tell a key of our config from a group, an item of a list, and a key of Hydra's."""
        key = override.key_or_group
        return not (key.startswith(("hydra.", "hydra/", "env.wrappers.")) or self.loader.repository.group_exists(key))

    def _keys_in_own_files(self, lines: list[str], mode: RunMode) -> list[str]:
        """Return the keys that the user's files set, and refuse any that a packaged file would silently overwrite."""
        set_in: dict[str, str] = {}
        for default in self.loader.compute_defaults_list(self._name, lines, mode).defaults:
            file = self.loader.repository.load_config(str(default.config_path))
            assert file is not None
            plain: Any = OmegaConf.to_container(file.config)
            keys = flatten(plain, f"{default.package}." if default.package else "")
            if file.provider == USER:
                set_in |= dict.fromkeys(keys, str(default.config_path))
                self._dir_is_used = True
            elif key := next((key for key in keys if key in set_in), None):
                raise InputError(
                    f"The config {set_in[key]} sets {key}, but the packaged {default.config_path} comes after it and "
                    "would undo that. Put `_self_` last in its `defaults`. If it is there already, move the key to the "
                    "file that you name with -cn."
                )
        return list(set_in)

    def _refuse_undone_presets(self, composed: DictConfig, overrides: list[Override]) -> None:
        """A user's file is merged after the presets, so it would silently win over one named on the command line."""
        named = [key for override in overrides for key in _keys_given(override)]
        final = flatten(OmegaConf.to_container(composed))  # type: ignore[arg-type]
        for override in overrides:
            group = override.key_or_group
            if group not in GROUPS or override.is_sweep_override() or not isinstance(override.value(), str):
                continue
            preset = self.loader.repository.load_config(f"{group}/{override.value()}")
            if preset is None or override.value() in PLAIN_PRESETS:
                continue
            prefix = "" if preset.header["package"] == "_global_" else f"{group}."
            for key, wanted in flatten(OmegaConf.to_container(preset.config), prefix).items():  # type: ignore[arg-type]
                taker = key.replace("algorithm.hints.", "model.")
                undone = [key] if final.get(key, wanted) != wanted else []
                if taker != key and final.get(taker, wanted) not in (wanted, f"${{{key}}}"):
                    undone.append(taker)
                for name in undone:
                    if not any(f"{name}.".startswith(f"{given}.") for given in named if given not in GROUPS):
                        raise InputError(
                            f"{group}={override.value()} sets {name} to {wanted}, but the config {self._name} would "
                            f"undo that with {final.get(name)}. Delete the key there, or give it on the command line."
                        )


def resolve(composed: DictConfig, run_dir: str) -> Config:
    """Resolve interpolations, make paths absolute, and check."""
    with _as_input_errors(), _hydra_config(composed):
        keys = flatten(_without_hydra(composed))
        refuse_unusable_keys(keys, keys.get(TARGET) is not None)
        plain = _resolved(composed)
    plain["run_dir"] = run_dir
    parse_config(plain)
    for key in PATH_KEYS:
        *parents, name = key.split(".")
        section = reduce(lambda section, parent: section.get(parent, {}), parents, plain)
        if section.get(name):
            section[name] = absolute(section[name])
    return parse_config(plain)


def show(composed: DictConfig, part: str, resolved: bool) -> str:
    with _as_input_errors(), _hydra_config(composed):
        plain = {} if part == "hydra" else _resolved(composed) if resolved else _without_hydra(composed)
    # Hydra's own node refers to values that only a running job has.
    hydra = {"hydra": OmegaConf.to_container(composed.hydra, enum_to_str=True)} if part != "job" else {}
    is_unicode = (sys.stdout.encoding or "utf").lower().startswith("utf")
    return yaml.safe_dump(hydra | plain, sort_keys=False, allow_unicode=is_unicode)


def _without_hydra(composed: DictConfig) -> Any:
    plain: Any = OmegaConf.to_container(composed, enum_to_str=True)
    return {key: value for key, value in plain.items() if key != "hydra"}


def _resolved(composed: DictConfig) -> Any:
    """Resolve every interpolation, except the environment variables among the env's arguments."""
    unresolved = _without_hydra(composed)
    plain: Any = OmegaConf.to_container(OmegaConf.create(unresolved), resolve=True, throw_on_missing=True)
    env = unresolved["env"] if isinstance(unresolved.get("env"), dict) else {}
    own = {key: variables.escaped(env[key]) for key in variables.KEYS if key in env}
    if any(own[key] != env[key] for key in own):
        escaped = OmegaConf.create(unresolved | {"env": env | own}).env
        plain["env"] |= {key: OmegaConf.to_container(escaped[key], resolve=True) for key in own}
    return plain


def output_dir(composed: DictConfig, default_key: str) -> str:
    with _as_input_errors(), _hydra_config(composed):
        given = composed.get("run_dir")
        if not isinstance(given, str | None):
            raise InputError(f"run_dir is {given!r}, but must be text, or null.")
        return absolute(given or OmegaConf.select(composed, default_key))


def with_overrides(config: Config, overrides: Sequence[str]) -> Config:
    """Return a stored config with some values replaced."""
    plain = config.to_plain()
    with _as_input_errors():
        for override in OverridesParser.create().parse_overrides([_spelled_for_hydra(line) for line in overrides]):
            key = override.key_or_group
            if override.is_sweep_override() or override.is_delete() or key in GROUPS:
                raise InputError(f"{override.input_line} cannot be given to resume, which takes only key=value.")
            *parents, name = key.split(".")
            section = plain
            for parent in parents:
                if not isinstance(section := section.get(parent), dict):  # type: ignore[assignment]
                    raise unknown_key(key)
            section[name] = override.value()
    return parse_config(plain)


def absolute(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path))


def quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def _refuse_fixed_and_swept(overrides: list[Override]) -> None:
    """A sweeper would silently drop one of the two."""
    swept, given = set(), list[str]()
    for override in overrides:
        if override.is_sweep_override():
            swept.add(override.key_or_group)
        given += _keys_given(override)
    for key, count in Counter(given).items():
        require(count == 1 or key not in swept, f"{key} is swept, and is also given another time. Give it once.")


def _keys_given(override: Override) -> list[str]:
    value = None if override.is_sweep_override() else override.value()
    return list(flatten({override.key_or_group: value})) if isinstance(value, dict) else [override.key_or_group]


def _is_another_env(composed: DictConfig, overrides: list[Override]) -> bool:
    """An id given without a preset must not inherit the default task's run length."""
    named = [override.key_or_group for override in overrides]
    preset, env_id = DEFAULT_TASK
    is_default = "env" not in named and composed.hydra.runtime.choices.get("env") == preset
    return is_default and ("env.id" in named or composed.env.get("id") != env_id)


def _spelled_for_hydra(line: str) -> str:
    key, _, value = line.partition("=")
    # Hydra's grammar has no room for most of the characters in a path, and would read 2027 as a number.
    needs_quotes = re.fullmatch(r"\d[\d._e+-]*", value) or re.search(r"[^\w/.,:${}+%@ -]", value, re.ASCII)
    if key in PATH_KEYS and needs_quotes and not value.startswith(("'", '"')):
        line = f"{key}={quoted(value)}"
    return f"++{line}" if f"{key}.".startswith(FREE_FORM) else line


def _refuse_hidden_files(config_dir: Path) -> None:
    """Hydra looks in the package first, and would silently ignore a user's file with the name of one there."""
    if not config_dir.is_dir():
        raise InputError(f"The config folder {config_dir} does not exist.")
    packaged = Path(str(resources.files(PACKAGE)))
    for name in (path.relative_to(packaged) for path in packaged.rglob("*.yaml")):
        if (config_dir / name).exists() and not _is_packaged(config_dir):
            raise InputError(
                f"{config_dir / name} has the name of a packaged config, and would be ignored. Rename it, for example "
                f"to my_{name.name}, and start it with `defaults: [{name.stem}, _self_]`."
            )


def _is_packaged(config_dir: Path) -> bool:
    return config_dir.samefile(str(resources.files(PACKAGE)))


@contextmanager
def _hydra_config(composed: DictConfig) -> Iterator[None]:
    """Let `${hydra:...}` resolve."""
    holder = HydraConfig.instance()
    previous = holder.cfg
    if "hydra" in composed:
        holder.set_config(composed.copy())
    try:
        yield
    finally:
        holder.cfg = previous


@contextmanager
def _as_input_errors() -> Iterator[None]:
    try:
        yield
    except OverrideParseException as error:
        raise InputError(f"Cannot read the override {error.override}: {str(error).splitlines()[0]}") from error
    except (yaml.YAMLError, UnicodeDecodeError) as error:
        raise unreadable("A config file", error) from error
    except (HydraException, OmegaConfBaseException) as error:
        if (refused := re.match(r"Could not override '(\S+)'", str(error))) and refused[1] in known_keys():
            raise unknown_key(refused[1]) from error
        text = str(error).partition("Config search path:")[0].strip()
        cause = f"\n{error.__cause__}" if isinstance(error, HydraException) and error.__cause__ else ""
        raise InputError(re.sub(r"\n\s*(object|reference)_type=.*", "", text + cause)) from error
