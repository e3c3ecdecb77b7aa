"""What surrounds an adversary's passes: DDP's all-reduce, frozen weights and kept gradients."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel


def has_static_graph(model: nn.Module) -> bool:
    """Such a DDP must see every pass alike: all-reduced, and with every gradient."""
    return any(wrapper.static_graph for wrapper in _wrappers(model))


def unsynced(model: nn.Module) -> ExitStack:
    stack = ExitStack()
    for wrapper in _wrappers(model):
        stack.enter_context(wrapper.no_sync())
    return stack


def frozen(model: nn.Module) -> ExitStack:
    """Unlike autograd.grad, this also works under reentrant checkpointing."""
    stack = ExitStack()
    for parameter in model.parameters():
        if parameter.requires_grad:
            stack.callback(parameter.requires_grad_, True)
            parameter.requires_grad_(False)
    return stack


@contextmanager
def gradients_set_aside(model: nn.Module) -> Iterator[None]:
    """The gradients start from none, and afterwards are as they were."""
    # DDP may keep gradients in the buckets that it all-reduces.
    copies, kept = has_static_graph(model), [(p, p.grad) for p in model.parameters()]
    kept = [(p, own.clone() if copies and own is not None else own) for p, own in kept]
    model.zero_grad()
    try:
        yield
    finally:
        for parameter, gradient in kept:
            parameter.grad = gradient


@contextmanager
def undone_on_error(model: nn.Module) -> Iterator[None]:
    """Let a caller retry a failed batch: half-added gradients would count twice."""
    gradients = [(p, None if p.grad is None else p.grad.clone()) for p in model.parameters()]
    buffers = [(buffer, buffer.clone()) for buffer in model.buffers()]
    try:
        yield
    except BaseException:
        for parameter, gradient in gradients:
            parameter.grad = gradient
        for buffer, saved in buffers:
            if not torch.equal(buffer, saved):
                buffer.detach().copy_(saved)
        raise


def _wrappers(model: nn.Module) -> list[DistributedDataParallel]:
    return [part for part in model.modules() if isinstance(part, DistributedDataParallel)]
