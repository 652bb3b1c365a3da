"""Using a user's `nn.Module` where the built-in `MLP` would go."""

import inspect
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from embodied_sac.errors import InputError, in_a_line, require
from embodied_sac.networks.mlp import MLP, selected
from embodied_sac.networks.weights import FIXED, Tensors, under
from embodied_sac.system.devices import cudnn_settings
from embodied_sac.system.imports import imported

BODY = "body."


class ModuleNetwork:
    """A user's module followed by a linear layer, called like an `MLP` as a pure function of its weights.

    The module always runs in `eval` mode. All members of the ensemble share its buffers and frozen parameters, which
    never change. `key` is the config key that names the module, for error messages.
    """

    def __init__(
        self,
        spec: Mapping[str, Any],
        key: str,
        input_shape: tuple[int, ...],
        outputs: int,
        members: int = 1,
        last_bound: float | None = None,
        columns: tuple[slice, ...] = (),
    ) -> None:
        self._columns = columns
        self._spec, self._key, self._input_shape, self.members = dict(spec), key, input_shape, members
        self._module, size = self._build(0)
        self._is_recurrent = any(isinstance(layer, nn.RNNBase) for layer in self._module.modules())
        self._head = MLP(size, (), outputs, "relu", members, last_bound=last_bound)

    def init(self, rng: np.random.Generator) -> Tensors:
        """Return initial weights, random or loaded from a file. Trainable ones are shaped `[members, ...]`."""
        modules = [self._build(int(rng.integers(2**32)))[0] for _ in range(self.members)]
        if path := self._spec.get("_weights_"):
            for module in modules:
                self._load(module, Path(path))
        trained = [name for name, weight in modules[0].named_parameters() if weight.requires_grad]
        weights = {BODY + name: torch.stack([m.get_parameter(name).detach() for m in modules]) for name in trained}
        tensors = dict(modules[0].named_parameters()) | dict(modules[0].named_buffers())
        fixed = {BODY + name + FIXED: tensor.detach() for name, tensor in tensors.items() if name not in trained}
        return weights | self._head.init(rng) | fixed

    def draw_dropout(self, rng: np.random.Generator, updates: int, rows: int, members: int) -> list[Tensor]:
        return []

    def __call__(self, weights: Tensors, x: Tensor, dropped: list[Tensor] | None = None) -> Tensor:
        """Map `[B, *input_shape]` to `[members, B, outputs]`."""
        bodies, x = [], selected(x, self._columns)
        for member in range(len(weights["bias0"])):
            tensors = {
                name.removesuffix(FIXED): weight if name.endswith(FIXED) else weight[member]
                for name, weight in under(BODY, weights).items()
            }
            # cuDNN cannot differentiate a recurrent layer in eval mode, but torch's own kernels can.
            with cudnn_settings(enabled=False) if self._is_recurrent else nullcontext():
                bodies.append(torch.func.functional_call(self._module, tensors, (x,)).flatten(1))
        return self._head(weights, torch.stack(bodies))

    def training(self, weights: Tensors, x: Tensor, dropped: list[Tensor] | None = None) -> tuple[Tensor, Tensors]:
        return self(weights, x), {}

    def _build(self, seed: int) -> tuple[nn.Module, int]:
        """Build the module, and return it with the size of its flattened output for one input."""
        from hydra.utils import instantiate

        target, shape = self._spec["_target_"], [2, *self._input_shape]
        spec = {name: value for name, value in self._spec.items() if name not in ("_weights_", "_frozen_")}
        constructor = imported(target, f"{self._key} names {target}")
        require(callable(constructor), f"{self._key} names {target}, which is not a class or a function.")
        if "input_shape" in inspect.signature(constructor).parameters:
            spec = {"input_shape": list(self._input_shape)} | spec
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            torch.default_generator.manual_seed(seed)
            try:
                module = instantiate(spec, _convert_="all")
            except Exception as error:
                cause = in_a_line(error.__cause__ or error)
                raise InputError(f"{self._key} cannot be made from {spec}: {cause}") from error
            require(isinstance(module, nn.Module), f"{self._key}: {target} gave {type(module).__name__}, not a Module.")
            try:
                # This also gives lazy layers their sizes.
                output = module.eval()(torch.zeros(shape))
            except Exception as error:
                raise InputError(f"{self._key}: {target} fails on a batch {shape}: {in_a_line(error)}") from error
        require(
            isinstance(output, Tensor) and output.ndim >= 2 and len(output) == 2,
            f"{self._key}: {target} must return one tensor [B, ...] for a batch {shape}.",
        )
        if self._spec.get("_frozen_"):
            module.requires_grad_(False)
        return module, output[0].numel()

    def _load(self, module: nn.Module, path: Path) -> None:
        try:
            if path.suffix == ".safetensors":
                from safetensors.torch import load_file

                module.load_state_dict(load_file(path))
            else:
                module.load_state_dict(torch.load(path, "cpu", weights_only=True))
        except Exception as error:
            cause = " ".join(str(error).split())[:400] if type(error).__name__ != "UnpicklingError" else "it holds code"
            raise InputError(
                f"{self._key}._weights_ must be the module's state_dict, from torch.save or as .safetensors. "
                f"{path} cannot be used: {cause}"
            ) from error


Network = MLP | ModuleNetwork


def or_module(mlp: MLP, spec: Mapping[str, Any], key: str) -> Network:
    """Return the user's module in the place of `mlp`, if the config names one."""
    return (
        ModuleNetwork(spec, key, (mlp.inputs,), mlp.outputs, mlp.members, mlp.last_bound, mlp.columns) if spec else mlp
    )
