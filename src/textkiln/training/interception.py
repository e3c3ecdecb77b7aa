"""Get at a layer's output, also in a compiled model, which passes over hooks."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from enum import IntEnum
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import nn

from textkiln._support.progress import log

Hook = Callable[[nn.Module, tuple[Any, ...], Any], Any]


class _Way(IntEnum):
    HOOK = 0
    GRAPH_BREAK = 1
    UNCOMPILED = 2


_WAYS: WeakKeyDictionary[nn.Module, _Way] = WeakKeyDictionary()


class Interception(ExitStack):
    """Has `hook` called on the layers' outputs, in the fastest way that is found to work."""

    def __init__(self, model: nn.Module, layers: list[nn.Module], hook: Hook) -> None:
        super().__init__()
        self._layers, self._hook = layers, hook
        compiled = any("_orig_mod" in part._modules for part in model.modules())
        self._way = _WAYS.get(layers[0], _Way(compiled))
        self._attach()

    def run(self, forward: Callable[[], bool], eager: bool) -> bool:
        """`forward` runs the model, and says whether the hook was called; so does this."""
        known = self._way
        while not self._try(forward, eager):
            if self._way is _Way.UNCOMPILED or "torch._dynamo" not in sys.modules:
                return False
            self._way = _Way(self._way + 1)
            self._attach()
        if self._way is not known:
            _WAYS[self._layers[0]] = self._way
            if self._way is _Way.UNCOMPILED:
                log.warning(
                    "The adversary's passes run without torch.compile, which allowed no graph "
                    "break at the embeddings. Leave out fullgraph=True to compile them."
                )
        return True

    def _try(self, forward: Callable[[], bool], eager: bool) -> bool:
        if self._way is _Way.HOOK:
            return forward()
        if eager or self._way is _Way.UNCOMPILED:
            with torch.compiler.set_stance("force_eager"):
                return forward()
        try:
            return forward()
        except torch._dynamo.exc.Unsupported:
            return False

    def _attach(self) -> None:
        self.close()
        for layer in self._layers:
            if self._way is _Way.HOOK:
                self.enter_context(layer.register_forward_hook(untraced(self._hook)))
            else:
                self.enter_context(replacing(layer, "forward", self._hooked(layer)))

    def _hooked(self, layer: nn.Module) -> Callable[..., Any]:
        inner = layer.forward

        def forward(*inputs: Any, **options: Any) -> Any:
            return self._hook(layer, inputs, inner(*inputs, **options))

        return torch.compiler.disable(forward)


def untraced(hook: Callable[..., Any]) -> Callable[..., Any]:
    """Does nothing in code that is being compiled, where it would outlast its removal."""
    return partial(_unless_compiling, hook)


def _unless_compiling(hook: Callable[..., Any], *arguments: Any) -> Any:
    return None if torch.compiler.is_compiling() else hook(*arguments)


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
