"""Copy a user's model, here or to a worker, whatever it has computed and kept."""

import copy
import copyreg
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from torch import Tensor, nn
from torch.nn.utils.parametrize import is_parametrized
from torch.overrides import TorchFunctionMode

Module = TypeVar("Module", bound=nn.Module)


class _Detaching(TorchFunctionMode):
    """torch copies no tensor that has a history, as under weight_norm or pruning."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0].detach().clone()
        return func(*args, **kwargs or {})


def copied(model: Module, shared: Iterable[Any] = ()) -> Module:
    """The `shared` parts are not copied."""
    with _Detaching():
        return copy.deepcopy(model, {id(part): part for part in shared})


def allow_pickling(model: nn.Module) -> None:
    """torch refuses a parametrized layer, whose class it made. cloudpickle can send that too."""
    for layer in filter(is_parametrized, model.modules()):
        copyreg.pickle(type(layer), lambda own: (object.__new__, (type(own),), vars(own)))
