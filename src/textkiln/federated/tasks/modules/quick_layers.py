"""The same steps of plain SGD in less time, for an `nn.Sequential` of torch's own layers on a CPU.

In such a model each layer runs once a step, and none minds how its input lies in memory.
"""

from functools import cache, partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

_KNOWN = (
    *(nn.Conv2d, nn.Linear, nn.Flatten, nn.MaxPool2d, nn.AvgPool2d, nn.AdaptiveAvgPool2d),
    *(nn.ReLU, nn.LeakyReLU, nn.Tanh, nn.Sigmoid, nn.LogSoftmax),
)
# Below or above these, torch's own way is the faster.
_LEAST_WEIGHTS, _LEAST_KERNEL, _LEAST_CHANNELS, _WIDEST = 200_000, 5, 16, 32


def quicken(model: Any, lr: float) -> None:
    """In place, and only for training. Any other kind of model is left as it is."""
    if not _is_plain(model):
        return
    for place, (layer, following) in enumerate(pairwise([*model, None])):
        if type(layer) is nn.ReLU and type(following) is nn.MaxPool2d:
            # Either order gives the same, and pooling leaves fewer values.
            model[place], model[place + 1] = following, layer
        elif type(layer) is nn.Conv2d:
            layer.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
            if _suits_fourier(layer):
                layer.forward = partial(_convolve, layer)  # type: ignore[method-assign]
        elif type(layer) is nn.Linear and layer.weight.numel() >= _LEAST_WEIGHTS:
            layer.forward = partial(_step_as_it_goes, layer, lr)  # type: ignore[method-assign]


def _is_plain(model: nn.Module) -> bool:
    parameters = [own for _, own in model.named_parameters(remove_duplicate=False)]
    hooks = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
    return (
        type(model) is nn.Sequential
        and all(type(layer) in _KNOWN for layer in model)
        and len(set(parameters)) == len(parameters)
        and all(p.requires_grad and p.is_cpu and p.dtype == torch.float32 for p in parameters)
        and not any(getattr(part, name) for part in model.modules() for name in hooks)
    )


def _step_as_it_goes(layer: nn.Linear, lr: float, inputs: Tensor) -> Tensor:
    outputs = _Stepping.apply(inputs, layer.weight, lr)
    return outputs if layer.bias is None else outputs + layer.bias


class _Stepping(torch.autograd.Function):
    """It moves its weights in the backward pass, and never stores their large gradient."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, lr: float) -> Tensor:
        context.kept = inputs, weight, lr
        return inputs @ weight.T

    @staticmethod
    def backward(context: Any, errors: Tensor) -> tuple[Tensor | None, None, None]:
        inputs, weight, lr = context.kept
        passed_down = errors @ weight if context.needs_input_grad[0] else None
        rows, errors = (own.reshape(-1, own.shape[-1]) for own in (inputs, errors))
        weight.addmm_(errors.T, rows, alpha=-lr)
        return passed_down, None, None


def _suits_fourier(layer: nn.Conv2d) -> bool:
    return (
        (layer.stride, layer.dilation, layer.groups) == ((1, 1), (1, 1), 1)
        and layer.padding_mode == "zeros"
        and layer.padding == tuple((size - 1) / 2 for size in layer.kernel_size)
        and layer.kernel_size[1] >= _LEAST_KERNEL
        and min(layer.in_channels, layer.out_channels) >= _LEAST_CHANNELS
    )


def _convolve(layer: nn.Conv2d, images: Tensor) -> Tensor:
    """Along the rows by Fourier's transform, which takes a third of the products."""
    if images.ndim < 4 or images.shape[3] > _WIDEST or images.shape[2] < layer.kernel_size[0]:
        return nn.Conv2d.forward(layer, images)
    count, channels, height, width = images.shape
    of_images, of_kernels, back = _transforms(width, layer.kernel_size[1])
    waves = of_images @ images.permute(3, 2, 0, 1).reshape(width, -1)
    kernels = of_kernels @ layer.weight.permute(2, 3, 1, 0).flatten(2)
    mixed = _DownColumns.apply(
        waves.view(len(waves), -1, channels), kernels.unflatten(2, (channels, -1)), count
    )
    outputs = (back @ mixed.flatten(1)).view(width, height, count, -1)
    outputs = outputs if layer.bias is None else outputs + layer.bias
    return outputs.permute(2, 3, 1, 0).contiguous(memory_format=torch.channels_last)


@cache
def _transforms(width: int, kernel: int) -> tuple[Tensor, Tensor, Tensor]:
    """Three real products stand for each complex one (Gauss's trick)."""
    reach = kernel // 2
    size, parts = width + reach, []
    for number in range(size // 2 + 1):
        places = np.arange(width), np.arange(reach, -reach - 1, -1)
        row, taps = (np.exp(-2j * np.pi * number * own / size) for own in places)
        if 2 * number % size == 0:
            parts.append((row.real, taps.real, row.real / size))
            continue
        real, imaginary = 2 * row.real / size, 2 * row.imag / size
        parts.append((row.real, taps.real, real - imaginary))
        parts.append((row.imag, taps.imag, -real - imaginary))
        parts.append((row.real + row.imag, taps.real + taps.imag, imaginary))
    images, kernels, back = (torch.tensor(np.float32(own)) for own in zip(*parts, strict=True))
    return images, kernels, back.T.contiguous()


class _DownColumns(torch.autograd.Function):
    """A convolution in one direction, as products of shifted views that need no copy.

    It takes (waves, height x images, channels), and kernels of (height, waves, channels, outputs).
    """

    @staticmethod
    def forward(context: Any, waves: Tensor, kernels: Tensor, images: int) -> Tensor:
        middle, length = len(kernels) // 2, waves.shape[1]
        shifts = [(tap - middle) * images for tap in range(len(kernels))]
        spans = [
            (slice(max(0, -by), length - max(0, by)), slice(max(0, by), length - max(0, -by)))
            for by in shifts
        ]
        context.kept = waves, kernels, spans
        outputs = waves @ kernels[middle]
        for tap, (written, read) in enumerate(spans):
            if tap != middle:
                outputs[:, written].baddbmm_(waves[:, read], kernels[tap])
        return outputs

    @staticmethod
    def backward(context: Any, errors: Tensor) -> tuple[Tensor, Tensor, None]:
        waves, kernels, spans = context.kept
        middle, of_kernels = len(kernels) // 2, torch.empty_like(kernels)
        of_waves = errors @ kernels[middle].mT
        for tap, (written, read) in enumerate(spans):
            if tap != middle:
                of_waves[:, read].baddbmm_(errors[:, written], kernels[tap].mT)
            torch.bmm(waves[:, read].mT, errors[:, written], out=of_kernels[tap])
        return of_waves, of_kernels, None
