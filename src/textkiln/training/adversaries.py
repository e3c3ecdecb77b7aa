"""Adversarial training on embeddings: FGM, PGD and FreeLB behind one `backward` call."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from textkiln.errors import InputError, TrainingError, require
from textkiln.training.perturbation import Perturbation, find_embeddings, unit_rows


class Adversary(ABC):
    """Runs several passes over a batch, moving its embeddings uphill between them."""

    def __init__(
        self, model: nn.Module, epsilon: float, step_size: float, module: nn.Module | None
    ) -> None:
        for name, value in (("epsilon", epsilon), ("step_size", step_size)):
            require(0 <= value < math.inf, f"{name} is {value}. Use a finite number, 0 or more.")
        self.model = model
        self.epsilon = epsilon
        self._step_ratio = step_size / epsilon if epsilon else 0.0
        self._layers = find_embeddings(model, module)

    @abstractmethod
    def _pass_weights(self) -> list[float]:
        """Each pass's share in the parameters' gradients; 0 only looks for a direction."""

    def backward(
        self,
        compute_loss: Callable[[], Tensor],
        *,
        scaler: Any = None,
        backward: Callable[[Tensor], object] = Tensor.backward,
    ) -> Tensor:
        """Use in place of ``loss.backward()``. Adds to ``.grad`` and returns the clean loss.

        Args:
            compute_loss: Runs the model on one batch and returns its loss; called once a pass.
            scaler: A ``GradScaler``, if the loop has one.
            backward: A framework's own backward call, such as ``accelerator.backward``.
        """
        perturbation = Perturbation(self._layers)
        weights = self._pass_weights()
        losses = []
        with _undone_on_error(self.model), perturbation.attached():
            for number, weight in enumerate(weights, start=1):
                last = number == len(weights)
                with self._pass_context(sync=last, trains=weight > 0):
                    loss = perturbation.forward(compute_loss)
                    require(
                        isinstance(loss, Tensor) and loss.numel() == 1,
                        "The function must return the loss as a tensor with one value, "
                        "as in lambda: model(**batch).loss.",
                    )
                    losses.append(loss.detach().clone())
                    loss = loss * (weight or 1.0)
                    backward(scaler.scale(loss) if scaler is not None else loss)
                if not last:
                    perturbation.ascend(self._step_ratio * self.epsilon, self.epsilon)
        return losses[0]

    def _pass_context(self, sync: bool, trains: bool) -> ExitStack:
        stack = ExitStack()
        if not sync:
            for part in self.model.modules():
                if isinstance(part, DistributedDataParallel):
                    stack.enter_context(part.no_sync())
        if not trains:
            # Freezing, unlike autograd.grad, also works under reentrant checkpointing.
            for parameter in self.model.parameters():
                if parameter.requires_grad:
                    stack.callback(parameter.requires_grad_, True)
                    parameter.requires_grad_(False)
        return stack


class FGM(Adversary):
    """The fast gradient method (Miyato et al. 2017): clean plus adversarial gradients.

    Args:
        model: The model as it is trained; pass the DDP wrapper if there is one.
        epsilon: The L2 norm of each example's perturbation.
        module: The layer whose output to perturb, batch first. By default the model's
            ``get_input_embeddings()``.

    Attributes:
        epsilon: May be changed between batches.

    Example:
        >>> import torch
        >>> model = torch.nn.Sequential(torch.nn.EmbeddingBag(50, 8), torch.nn.Linear(8, 2))
        >>> ids, labels = torch.randint(50, (4, 6)), torch.tensor([0, 1, 0, 1])
        >>> adversary = FGM(model, epsilon=0.3, module=model[0])
        >>> loss = adversary.backward(lambda: torch.nn.functional.cross_entropy(model(ids), labels))
        >>> model[1].weight.grad.shape
        torch.Size([2, 8])
    """

    def __init__(
        self, model: nn.Module, epsilon: float = 0.3, *, module: nn.Module | None = None
    ) -> None:
        super().__init__(model, epsilon, epsilon, module)
        self._backup: Tensor | None = None

    def _pass_weights(self) -> list[float]:
        return [1.0, 1.0]

    @torch.no_grad()
    def attack(self, epsilon: float | None = None) -> None:
        """The classic form: after a backward pass, move the embedding *weights* by one norm."""
        if self._backup is not None:
            raise TrainingError("attack() was called twice. Call restore() in between.")
        weight = self._weight()
        if weight.grad is None:
            raise TrainingError(
                "The embedding weights have no gradient. Call loss.backward() before attack(); "
                "with frozen embeddings, use backward(compute_loss) instead."
            )
        gradient = weight.grad.to_dense().to(torch.promote_types(weight.dtype, torch.float32))
        step = unit_rows(gradient[None])[0] * (self.epsilon if epsilon is None else epsilon)
        self._backup = weight.clone()
        weight += step.to(weight.dtype)

    @torch.no_grad()
    def restore(self) -> None:
        """Put the weights back bit for bit, in place. Safe to call in a ``finally`` block."""
        if self._backup is not None:
            self._weight().copy_(self._backup)
            self._backup = None

    def _weight(self) -> Tensor:
        weight = getattr(self._layers[0], "weight", None)
        if not isinstance(weight, Tensor):
            raise InputError("attack() needs a module with a weight. Use backward(compute_loss).")
        return weight


class LeanFGM(FGM):
    """Learns from the adversarial pass alone, which saves the clean pass's weight gradients."""

    def _pass_weights(self) -> list[float]:
        return [0.0, 1.0]


class _MultiStep(Adversary):
    def __init__(
        self,
        model: nn.Module,
        epsilon: float = 0.3,
        *,
        steps: int = 3,
        step_size: float | None = None,
        module: nn.Module | None = None,
    ) -> None:
        require(isinstance(steps, int) and steps > 0, "steps must be a positive integer.")
        if step_size is None:
            step_size = min(1.0, 1.5 / steps) * epsilon
        super().__init__(model, epsilon, step_size, module)
        self.steps = steps


class PGD(_MultiStep):
    """Projected gradient ascent (Madry et al. 2018): clean plus final adversarial gradients.

    Args:
        model: The model as it is trained; pass the DDP wrapper if there is one.
        epsilon: The largest L2 norm of each example's perturbation.
        steps: Steps uphill, which take one pass more than this.
        step_size: The norm of each step; by default 1.5 times `epsilon` over `steps`.
        module: The layer whose output to perturb, batch first. By default the model's
            ``get_input_embeddings()``.

    Example:
        >>> import torch
        >>> model = torch.nn.Sequential(torch.nn.EmbeddingBag(50, 8), torch.nn.Linear(8, 2))
        >>> ids, labels = torch.randint(50, (4, 6)), torch.tensor([0, 1, 0, 1])
        >>> adversary = PGD(model, steps=3, module=model[0])
        >>> loss = adversary.backward(lambda: torch.nn.functional.cross_entropy(model(ids), labels))
        >>> model[1].weight.grad.shape
        torch.Size([2, 8])
    """

    def _pass_weights(self) -> list[float]:
        return [1.0, *[0.0] * (self.steps - 1), 1.0]


class FreeLB(_MultiStep):
    """FreeLB (Zhu et al. 2020): the mean gradient of several passes on the way uphill.

    Args:
        model: The model as it is trained; pass the DDP wrapper if there is one.
        epsilon: The largest L2 norm of each example's perturbation.
        steps: Passes, of which the first is the clean one.
        step_size: The norm of each step; by default 1.5 times `epsilon` over `steps`.
        module: The layer whose output to perturb, batch first. By default the model's
            ``get_input_embeddings()``.

    Example:
        >>> import torch
        >>> model = torch.nn.Sequential(torch.nn.EmbeddingBag(50, 8), torch.nn.Linear(8, 2))
        >>> ids, labels = torch.randint(50, (4, 6)), torch.tensor([0, 1, 0, 1])
        >>> adversary = FreeLB(model, steps=3, module=model[0])
        >>> loss = adversary.backward(lambda: torch.nn.functional.cross_entropy(model(ids), labels))
        >>> model[1].weight.grad.shape
        torch.Size([2, 8])
    """

    def _pass_weights(self) -> list[float]:
        return [1.0 / self.steps] * self.steps


ADVERSARIES: dict[str, Callable[..., Adversary]] = {"fgm": FGM, "pgd": PGD, "freelb": FreeLB}


@contextmanager
def _undone_on_error(model: nn.Module) -> Iterator[None]:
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
