"""A network's forward and backward passes as CUDA graphs.

A small network keeps a GPU waiting while Python launches its thousands of kernels. A graph launches them all
at once, but only for the shape and the settings that it was recorded with.
"""

import gc
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_unflatten

WARM_UPS = 3


def has_room(device: torch.device) -> bool:
    """Graphs keep a step's memory to themselves, so validation and other shapes need as much again."""
    free, _ = torch.cuda.mem_get_info(device)
    return free > 2 * torch.cuda.max_memory_allocated(device)


class Replay:
    """Takes the place of `network.forward`, which is in training mode and reads nothing from the device.

    Batches shaped like `sample` are replayed. Their backward pass replaces the parameters' gradients, and
    does not add to them.
    """

    def __init__(self, network: nn.Module, sample: Tensor) -> None:
        self.eager, self.images = network.forward, sample.clone()
        self.parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
        self.forward, self.backward = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
        buffers = [(buffer, buffer.clone()) for buffer in network.buffers()]
        stream = torch.cuda.Stream(sample.device)
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(WARM_UPS):  # libraries set themselves up on first use, which no recording may hold
                outputs, self.layout = tree_flatten(self.eager(self.images))
                self.slopes = [torch.zeros_like(output) for output in outputs]  # of the loss, by each output
                _backward(outputs, self.slopes)
        network.zero_grad()
        gc.collect()  # freeing an earlier training's graphs in the middle of a recording would spoil it
        # The loader's thread goes on pinning memory meanwhile.
        options: dict[str, Any] = {"stream": stream, "capture_error_mode": "thread_local"}
        with torch.cuda.graph(self.forward, **options):
            outputs, _ = tree_flatten(self.eager(self.images))
        with torch.cuda.graph(self.backward, pool=self.forward.pool(), **options):
            _backward(outputs, self.slopes)
        self.outputs = [output.detach() for output in outputs]
        self.gradients = [parameter.grad for parameter in self.parameters]
        network.zero_grad()
        for buffer, before in buffers:  # warming up has moved the norms' statistics
            buffer.copy_(before)

    def __call__(self, images: Tensor) -> Any:
        if images.shape != self.images.shape:
            return self.eager(images)
        # Autograd calls `backward` only for a function with an input that wants a gradient.
        return tree_unflatten(_Replayed.apply(self, images, self.parameters[0]), self.layout)


def _backward(outputs: list[Tensor], slopes: list[Tensor]) -> None:
    wanted = [index for index, output in enumerate(outputs) if output.requires_grad]
    torch.autograd.backward([outputs[index] for index in wanted], [slopes[index] for index in wanted])


class _Replayed(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, replay: Replay, images: Tensor, _: Tensor) -> tuple[Tensor, ...]:
        context.replay = replay
        replay.images.copy_(images)
        replay.forward.replay()
        return tuple(output.detach() for output in replay.outputs)

    @staticmethod
    def backward(context: Any, *slopes: Tensor) -> tuple[None, None, None]:
        replay = context.replay
        torch._foreach_copy_(replay.slopes, slopes)
        replay.backward.replay()
        for parameter, gradient in zip(replay.parameters, replay.gradients, strict=True):
            parameter.grad = gradient
        return None, None, None
