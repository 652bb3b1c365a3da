import argparse
import subprocess
import sys
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

import toy_envs
from embodied_sac.system.fingerprints import class_fingerprint, fingerprint
from runs import with_test_modules

SCALE = 1.0


@dataclass
class Settings:
    scale: float


def holding(value):
    return lambda: toy_envs.Aim(value)


def setting(scale):
    def make_env():
        env = toy_envs.Aim()
        env.scale = scale
        return env

    return make_env


def test_values_that_a_factory_does_not_read_do_not_count(monkeypatch):
    def from_arguments(**values):
        arguments = argparse.Namespace(**values)
        return lambda: toy_envs.Aim(arguments.scale).action_space.seed(0)

    first = fingerprint(from_arguments(scale=1, seed=0))
    monkeypatch.setitem(globals(), "seed", 1)
    assert first == fingerprint(from_arguments(scale=1, seed=1)) != fingerprint(from_arguments(scale=2, seed=0))


def test_factories_that_differ_in_code_or_in_any_value_differ(monkeypatch):
    def scaled():
        return toy_envs.Aim(SCALE)

    factories = [toy_envs.Aim, toy_envs.Drifting, lambda: toy_envs.Aim(1), lambda: toy_envs.Aim(2), scaled]
    factories += [partial(toy_envs.Aim, scale=scale) for scale in (1, 2)]
    factories += [holding(make(n)) for n in (1, 2) for make in (int, Settings, np.ones, lambda n: {"scale": [n]})]
    factories += [holding(value) for value in (np.tanh, np.square, abs, max, torch.ones(1), torch.zeros(1))]
    factories += [setting(1), setting(2)]
    found = [fingerprint(factory) for factory in factories]
    monkeypatch.setitem(globals(), "SCALE", 2.0)
    assert len({*found, fingerprint(scaled)}) == len(factories) + 1


def test_what_a_factory_notes_about_its_own_calls_does_not_count():
    made, calls = [], 0

    def make_env():
        nonlocal calls
        calls += 1
        made.append(toy_envs.Aim())
        return made[-1]

    before = fingerprint(make_env)
    make_env()
    assert fingerprint(make_env) == before


def test_another_process_gets_the_same_fingerprint():
    script = "import toy_envs, embodied_sac.system.fingerprints as f; print(f.fingerprint(toy_envs.Lamp))"
    result = subprocess.run([sys.executable, "-c", script], env=with_test_modules(), capture_output=True, text=True)
    assert result.stdout.strip() == fingerprint(toy_envs.Lamp)


def test_the_tensor_class_is_told_from_a_tensor():
    assert fingerprint([torch.Tensor]) != fingerprint([torch.zeros(1)])


def test_reading_the_annotations_of_a_class_does_not_change_its_fingerprint():
    class Settings:
        scale: float = 1.0

    first = fingerprint(Settings), class_fingerprint(Settings)
    assert Settings.__annotations__ == {"scale": float}
    assert (fingerprint(Settings), class_fingerprint(Settings)) == first
