"""`embodied-sac export`: a policy as an ONNX or a `torch.export` file, checked against the live one."""

import io
import json
import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from embodied_sac.agents.actor import Actor, batched_carry
from embodied_sac.config.schema import Config
from embodied_sac.errors import RunError, require
from embodied_sac.runs.folder import RunFolder
from embodied_sac.spaces import Observation
from embodied_sac.system.files import prepare_output, write_atomically
from embodied_sac.system.imports import from_extra
from embodied_sac.training.policy import chosen_checkpoint, load_policy

FORMAT = "embodied-sac policy 1"
SUFFIXES = (".onnx", ".pt2")
TOLERANCE = 1e-4
"""An exported action may be off by this share of the action's range."""
PROBES = 64
OPSET = 18

CARRY, NEXT_CARRY = "carry/", "next_carry/"

Runner = Callable[[Observation], list[np.ndarray]]


class _Module(torch.nn.Module):
    """The deterministic policy. If acting changes its carry, that follows the observation in, and the action out."""

    def __init__(self, actor: Actor, probes: Observation) -> None:
        super().__init__()
        self.actor, self._initial = actor, actor.agent.initial_carry()
        first = batched_carry(self._initial, PROBES)
        _, after = actor.forward({name: torch.from_numpy(part) for name, part in probes.items()}, first)
        is_constant = all(torch.equal(after[name], first[name]) for name in first)
        self.example_carry = {} if is_constant else {CARRY + name: after[name].contiguous().clone() for name in first}
        action = "action_out" if "action" in actor.inputs.observation else "action"
        self.outputs = [action, *(NEXT_CARRY + name for name in first if not is_constant)]

    def forward(self, *inputs: Tensor) -> Any:
        observation = dict(zip(self.actor.inputs.observation, inputs, strict=False))
        if not self.example_carry:
            return self.actor.forward(observation, batched_carry(self._initial, inputs[0].shape[0]))[0]
        action, carry = self.actor.forward(
            observation, dict(zip(self._initial, inputs[len(observation) :], strict=True))
        )
        return action, *(carry[name].clone() for name in self._initial)


def export(folder: RunFolder, out: Path, which: Literal["final", "best"], trust: bool) -> str:
    (config, record), actor = folder.read(), load_policy(folder, which, trust).actor
    prepare_output(out, SUFFIXES)
    beside, is_onnx = out.with_suffix(".json"), out.suffix.lower() == ".onnx"
    source = {"run_id": record.run_id, "env_steps": chosen_checkpoint(folder, which).env_steps}
    if beside.exists():
        # It may describe a file in the other format, and can do so only for the same policy.
        is_shared = any(out.with_suffix(suffix).exists() for suffix in SUFFIXES if suffix != out.suffix.lower())
        ours = json.dumps(source) if is_shared else FORMAT
        require(
            ours.encode() in beside.read_bytes(),
            f"{beside} describes something else, and would be overwritten. Name another file.",
        )
    for package in ("onnx", "onnxscript", "onnxruntime") if is_onnx else ():
        from_extra(package, "export", "An .onnx file")
    module = _Module(actor, probes := _probes(actor))
    probes |= {name: rows.numpy() for name, rows in module.example_carry.items()}
    try:
        with _quietly():
            program = _program(module, probes)
            content, run = _as_onnx(program, list(probes), module.outputs) if is_onnx else _as_pt2(program)
            gap = max(_gap(module, run, {name: part[:size] for name, part in probes.items()}) for size in (1, PROBES))
    except Exception as error:
        raise RunError(f"The policy cannot be exported: {str(error).strip().splitlines()[0]}") from error
    if not gap <= TOLERANCE:
        raise RunError(f"The exported policy is off by {gap:.2g} of the action range, so nothing was written.")
    example = {name: part[:1] for name, part in probes.items()}
    write_atomically(out, content)
    write_atomically(
        beside,
        (
            json.dumps({"format": FORMAT, "source": source} | _description(config, module, example), default=repr)
            + "\n"
        ).encode(),
    )
    return f"Wrote {out} and {beside.name}. The largest error on {PROBES} inputs is {gap:.1g} of the action range."


def _probes(actor: Actor) -> Observation:
    """Draw random observations. Where the run kept their moments, they are as large as those that it saw."""
    rng, encoder, scaling = np.random.default_rng(0), actor.agent.encoder, actor.snapshot.scaling
    probes = actor.inputs.stacked(encoder.frames).empty_observation(PROBES)
    for name, part in actor.inputs.observation.items():
        shape = probes[name].shape
        if part.choices:
            lowest, count = np.array(part.choices).T.reshape(2, *part.shape)
            probes[name][:] = rng.integers(lowest, lowest + count, shape)
        elif part.dtype == "uint8":
            probes[name][:] = rng.integers(256, size=shape)
        elif scaling and name in encoder.plain:
            mean, std = (scaling[key][encoder.columns(name)].numpy().reshape(part.shape) for key in ("mean", "std"))
            probes[name][:] = rng.normal(mean, np.nan_to_num(std, posinf=0), shape)
        else:
            probes[name][:] = rng.normal(size=shape)
    return probes


def _program(module: _Module, probes: Observation) -> torch.export.ExportedProgram:
    example, batch = tuple(map(torch.from_numpy, probes.values())), torch.export.Dim("batch")
    program = torch.export.export(module.eval(), example, dynamic_shapes=(tuple({0: batch} for _ in example),))
    # These would carry this machine's paths.
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)
    return program


def _as_onnx(program: torch.export.ExportedProgram, names: list[str], outputs: list[str]) -> tuple[bytes, Runner]:
    import onnxruntime

    converted = torch.onnx.export(program, input_names=names, output_names=outputs, opset_version=OPSET, verbose=False)
    assert converted is not None
    model = converted.model_proto
    for node in model.graph.node:
        del node.metadata_props[:]
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.shape.dim[0].dim_param = "batch"
    del model.graph.value_info[:]
    content = model.SerializeToString()
    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    return content, lambda inputs: session.run(None, inputs)


def _as_pt2(program: torch.export.ExportedProgram) -> tuple[bytes, Runner]:
    torch.export.save(program, memory := io.BytesIO())
    module = torch.export.load(io.BytesIO(memory.getvalue())).module()
    return memory.getvalue(), lambda inputs: _called(module, inputs)


def _called(module: Callable[..., Any], inputs: Observation) -> list[np.ndarray]:
    outputs = module(*map(torch.from_numpy, inputs.values()))
    return [output.numpy(force=True) for output in ([outputs] if isinstance(outputs, Tensor) else outputs)]


def _gap(module: _Module, run: Runner, inputs: Observation) -> float:
    """Return the largest error, as a share of the action's range, or for a carry of its size."""
    (action, *carry), (live, *live_carry), spaces = run(inputs), _called(module, inputs), module.actor.inputs
    span = np.subtract(spaces.action_high or 0, spaces.action_low or 0)
    gaps = [np.abs(action - live).reshape(len(live), -1) / np.where(span, span, 1)]
    gaps += [np.abs(1.0 * ours - theirs) / (1 + np.abs(theirs)) for ours, theirs in zip(carry, live_carry, strict=True)]
    return float(np.max([gap.max() for gap in gaps]))


def _description(config: Config, module: _Module, example: Observation) -> dict[str, Any]:
    env, spaces, output, action = config.env, module.actor.inputs, module.outputs[0], _called(module, example)[0]
    carry = [
        {
            "input": CARRY + name,
            "output": NEXT_CARRY + name,
            "dtype": str(first.numpy().dtype),
            "initial": first.tolist(),
        }
        for name, first in module.actor.agent.initial_carry().items()
        if module.example_carry
    ]
    leading = ["batch", "frames"] if env.frame_stack > 1 else ["batch"]
    inputs = []
    for name, part in spaces.observation.items():
        axes = [f"axis{n}" for n in range(len(part.shape))]
        if part.is_image:
            axes = (
                ["channel", "height", "width"] if part.channels_first else ["height", "width", "channel"][: len(axes)]
            )
        shape = ["batch", *example[name].shape[1:]]
        inputs.append(
            {"name": name, "dtype": part.dtype, "shape": shape, "layout": leading + axes, "choices": part.choices}
        )
    bounds = {"low": spaces.action_low, "high": spaces.action_high, "discrete": spaces.discrete}
    return {
        "env": env.id,
        "inputs": inputs,
        "output": {"name": output, "dtype": str(action.dtype), "shape": ["batch", *action.shape[1:]]} | bounds,
        "frame_history": {"frames": env.frame_stack, "order": "oldest first; an episode's first frame fills the rest"},
        "carry": carry,
        "action_repeat": env.action_repeat,
        "wrappers_not_inside": env.wrappers,
        "rendered": {"image_size": env.image_size, "cameras": env.cameras} if env.pixels else None,
        "test": {"inputs": {name: part.tolist() for name, part in example.items()}, "output": action.tolist()},
    }


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporters talk of packages and operators that no policy uses."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
