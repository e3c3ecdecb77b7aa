"""Make a site's optimiser from the class or the factory that a user gives."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.optim import SGD, Optimizer

from textkiln.errors import require
from textkiln.federated.settings import Rounds
from textkiln.federated.strategies.base import Strategy, overrides
from textkiln.federated.weights import trainable

Factory = Callable[..., Optimizer]
_MODEL_NAMES = ("model", "module", "net", "m")


class LeanSGD(SGD):
    """The same steps without torch's bookkeeping, which takes a sixth of a small model's time."""

    def step(self, closure: Any = None) -> Any:
        group, *others = self.param_groups
        hooked = self._optimizer_step_pre_hooks or self._optimizer_step_post_hooks
        if (
            closure
            or others
            or hooked
            or group["momentum"]
            or group["weight_decay"]
            or group["maximize"]
        ):
            # torch runs the hooks around whichever step() it has wrapped, which may be none yet.
            step = SGD.step if hasattr(SGD.step, "hooked") else self.profile_hook_step(SGD.step)
            return step(self, closure)
        if moved := [parameter for parameter in group["params"] if parameter.grad is not None]:
            with torch.no_grad():
                torch._foreach_add_(moved, [p.grad for p in moved], alpha=-group["lr"])
        return None

    step.hooked = True  # type: ignore[attr-defined]


def make_optimizer(
    factory: Factory | None, model: nn.Module, lr: float | None, momentum: float
) -> Optimizer:
    """Without `lr`, the optimiser has its own default, or SGD has ours."""
    require(
        not isinstance(factory, Optimizer),
        "Each site needs an optimiser of its own. Give optimizer= a class, such as "
        "torch.optim.AdamW, or a function from the parameters to an optimiser.",
    )
    make: Factory = factory or LeanSGD
    takes, bound = inspect.signature(make).parameters, getattr(make, "keywords", {})
    given: dict[str, Any] = {}
    if "lr" in takes and "lr" not in bound:
        plain = getattr(make, "func", make) in (SGD, LeanSGD)
        if lr is not None or plain or takes["lr"].default is inspect.Parameter.empty:
            given["lr"] = Rounds.lr if lr is None else lr
    if momentum:
        require(
            "momentum" in takes and "momentum" not in bound,
            "This optimiser takes no momentum=. Set it in the optimiser's factory.",
        )
        given["momentum"] = momentum
    whole = next(iter(takes), None) in _MODEL_NAMES
    optimizer = make(model if whole else list(trainable(model).values()), **given)
    require(isinstance(optimizer, Optimizer), "The factory in optimizer= must return an optimiser.")
    return optimizer


def settled_lr(
    factory: Factory | None, model: nn.Module, lr: float | None, momentum: float
) -> tuple[float, Optimizer]:
    """The rate that sites will train at, and an optimiser like theirs."""
    optimizer = make_optimizer(factory, model, lr, momentum)
    rates = [float(group.get("lr") or Rounds.lr) for group in optimizer.param_groups]
    own = float(optimizer.defaults.get("lr") or rates[0])
    require(
        lr is None or lr in (own, *rates),
        f"lr is {lr}, but the optimiser's factory sets {own}. Give the rate in one place.",
    )
    return lr or own, optimizer


def require_fit(optimizer: Optimizer, settings: Rounds, strategy: Strategy, step: object) -> None:
    """`step` is the user's own, if there is one."""
    groups, defaults = optimizer.param_groups, optimizer.defaults
    plain = isinstance(optimizer, SGD) and not any(
        group["momentum"] or group["lr"] != defaults["lr"] for group in groups
    )
    require(
        plain or not strategy.needs_plain_sgd,
        f"{type(strategy).__name__}'s corrections assume plain SGD. Leave out optimizer=.",
    )
    require(
        settings.strategy != "fednova" or defaults.get("momentum", 0) == settings.momentum,
        "fednova must know the sites' momentum. Give it as `momentum=`, and not in the factory.",
    )
    closure = inspect.signature(optimizer.step).parameters.get("closure")
    needs_closure = closure is not None and closure.default is closure.empty
    require(
        step or overrides(strategy, "local_step") or not needs_closure,
        f"{type(optimizer).__name__} needs a closure. Take its steps in a local_step= of your own.",
    )
