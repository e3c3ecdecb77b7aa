"""`Task`: a user's model and data, which the commands name with `task=`."""

import os
import pkgutil
import re
import sys
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from textkiln.errors import InputError, first_line, require


@dataclass(frozen=True)
class Task:
    """What a federation trains across machines. The coordinator and each site import their own.

    Args:
        model: Builds the model. It is called with the run's seed set.
        data: From the path that a site names, or the coordinator for its test rows, to the rows,
            in any of the forms that `simulate` takes.
        loss: As for `simulate`, like the three after it.
        collate_fn: From a list of rows to a batch.
        optimizer: A class, or a function from the parameters to an optimiser.
        local_step: Trains on one batch, and returns the loss.
        evaluate: At the coordinator, from the model to further JSON values for a round's record.

    Examples:
        >>> import numpy, torch
        >>> def read(path):
        ...     table = numpy.loadtxt(path, delimiter=",")
        ...     return table[:, :-1], table[:, -1]
        >>> task = Task(model=lambda: torch.nn.Linear(4, 3), data=read)
    """

    model: Callable[[], nn.Module]
    data: Callable[[Path], Any]
    _: KW_ONLY
    loss: Callable[[Any, Tensor], Tensor] = nn.functional.cross_entropy
    collate_fn: Callable[[list[Any]], Any] | None = None
    optimizer: Callable[..., torch.optim.Optimizer] | None = None
    local_step: Callable[[nn.Module, Any, torch.optim.Optimizer], Any] | None = None
    evaluate: Callable[[nn.Module], dict[str, Any]] | None = None

    def __post_init__(self) -> None:
        require(
            callable(self.model) and not isinstance(self.model, nn.Module),
            "A Task's model is a function or class that builds it, as in model=lambda: Net().",
        )


def import_task(name: str) -> Task:
    """From the user's own flag, and never from a message. The current folder is searched too."""
    require(
        re.fullmatch(r"[\w.]+:[\w.]+", name) and ".py:" not in name,
        f"`task=` is {name!r}. Write it as package.module:name, such as my_task:task.",
    )
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        task = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"Cannot import the task {name} ({first_line(error)}). "
            "Run this in the folder that has its module, or install that."
        ) from error
    require(isinstance(task, Task), f"{name} is not a textkiln.federated.Task.")
    return task
