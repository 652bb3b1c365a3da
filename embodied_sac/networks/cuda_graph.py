"""Recording a program's GPU work once, and replaying it with a single launch."""

import gc
from collections.abc import Sequence

import torch
from torch import Tensor

from embodied_sac.networks.compiler import Program


def recorded(program: Program, example: list[Tensor]) -> Program:
    """`program` must be pure, and must never wait for the device. The result takes tensors shaped like `example`."""
    device, inputs = example[0].device, [tensor.clone(memory_format=torch.contiguous_format) for tensor in example]
    with torch.cuda.device(device):
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        # Libraries set themselves up in their first call on a stream, which cannot be recorded.
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            program(inputs)
        # Freeing an earlier run's graph in the middle of the recording would spoil it, as could an env's own thread.
        gc.collect()
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            outputs = program(inputs)

    def replay(tensors: list[Tensor]) -> Sequence[Tensor]:
        with torch.cuda.device(device):
            for slot, tensor in zip(inputs, tensors, strict=True):
                slot.copy_(tensor)
            graph.replay()
            # The next replay overwrites `outputs`, and a state that was handed out must never change.
            return [output.clone() for output in outputs]

    return replay
