"""Get at a layer's output, also in a compiled model, which would pass over a hook."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any
from weakref import WeakSet

import torch
from torch import nn

from textkiln._support.progress import log

Hook = Callable[[nn.Module, tuple[Any, ...], Any], Any]

_UNBREAKABLE: WeakSet[nn.Module] = WeakSet()  # layers at which the compiled graph cannot break


def intercepting(layers: list[nn.Module], hook: Hook) -> ExitStack:
    """Pass the layers' outputs through `hook`. A compiled graph breaks there."""
    stack = ExitStack()
    for layer in layers:
        stack.enter_context(replacing(layer, "forward", _hooked(layer, hook)))
    return stack


def reaches(layer: nn.Module, forward: Callable[[], bool], eager: bool) -> bool:
    """`forward` runs the model, and says whether the layer was intercepted; so does this.

    The model stays compiled if it can, unless `eager` is asked for.
    """
    if compiled := not eager and layer not in _UNBREAKABLE:
        with suppress(torch._dynamo.exc.Unsupported):
            if forward():
                return True
    with torch.compiler.set_stance("force_eager"):
        reached = forward()
    if reached and compiled:
        _UNBREAKABLE.add(layer)
        log.warning(
            "The adversary's passes run without torch.compile, which allowed no graph break at "
            "the embeddings. Leave out fullgraph=True to compile them."
        )
    return reached


def _hooked(layer: nn.Module, hook: Hook) -> Callable[..., Any]:
    inner = layer.forward

    def forward(*inputs: Any, **options: Any) -> Any:
        return hook(layer, inputs, inner(*inputs, **options))

    return torch.compiler.disable(forward)


@contextmanager
def replacing(owner: Any, name: str, value: Any) -> Iterator[None]:
    """Give one object another method for a while."""
    before = {name: vars(owner)[name]} if name in vars(owner) else {}
    vars(owner)[name] = value
    try:
        yield
    finally:
        del vars(owner)[name]
        vars(owner).update(before)
