"""The `adversary=` of an integration: what makes an adversary, and that as plain data."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from torch import nn

from textkiln.errors import require
from textkiln.training.adversaries import ADVERSARIES, AWP, Adversary

Maker = Callable[[nn.Module], Adversary]


def as_maker(given: Any) -> Maker:
    """From a class or function, a name such as "pgd", or a dict of a "name" and keywords."""
    require(
        not isinstance(given, Adversary),
        "Give adversary= a class such as FGM, or partial(FGM, epsilon=1.0), and not an instance: "
        "it must be made for the model as the trainer wraps it.",
    )
    if callable(given):
        return given
    keywords = dict(given) if isinstance(given, Mapping) else {"name": given}
    name = str(keywords.pop("name", None)).lower()
    require(name in ADVERSARIES, f"adversary is {given!r}. Use one of {', '.join(ADVERSARIES)}.")
    return partial(ADVERSARIES[name], **keywords)


def for_step(make: Maker, model: nn.Module, step: int) -> Adversary:
    """`step` is the trainer's count of optimiser steps, which survives resuming."""
    adversary = make(model)
    if isinstance(adversary, AWP):
        adversary.step = step
    return adversary


def as_data(make: Maker) -> dict[str, Any] | None:
    """What `as_maker` reads back and torch loads safely from a checkpoint, if there is such."""
    call = partial(make)
    plain = all(type(value) in (int, float, type(None)) for value in call.keywords.values())
    name = next((name for name, kind in ADVERSARIES.items() if kind is call.func), None)
    return {"name": name, **call.keywords} if name and plain and not call.args else None
