"""Adversarial training: FGM, PGD and FreeLB on embeddings, and AWP on weights, behind one call."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator
from contextlib import nullcontext
from functools import cached_property
from typing import Any

from torch import Tensor, nn

from textkiln._support.phrases import some
from textkiln._support.progress import log
from textkiln.errors import InputError, TrainingError, require
from textkiln.training import passes
from textkiln.training.perturbation import Perturbation, find_embeddings
from textkiln.training.weight_shift import WeightShift, matching_parameters

Run = Generator[Tensor, None, None]


class Adversary(ABC):
    """Runs several passes over a batch, and moves uphill between them."""

    def __init__(self, model: nn.Module, epsilon: float | None) -> None:
        _require_size("epsilon", epsilon)
        require(
            not any(isinstance(m, nn.DataParallel) and m.device_ids[1:] for m in model.modules()),
            "An adversary cannot reach DataParallel's copies. Use DistributedDataParallel.",
        )
        self.model = model
        self.epsilon = epsilon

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
        scaled = backward if scaler is None else lambda loss: backward(scaler.scale(loss))
        with passes.undone_on_error(self.model):
            [clean] = self._run(compute_loss, scaled)
        return clean

    @abstractmethod
    def _run(self, compute_loss: Callable[[], Tensor], backward: Callable[[Tensor], object]) -> Run:
        """Pauses once, with the clean loss and before any backward pass, as Lightning needs."""


class _OnEmbeddings(Adversary):
    def __init__(
        self,
        model: nn.Module,
        epsilon: float | None = None,
        *,
        steps: int = 3,
        step_size: float | None = None,
        module: nn.Module | None = None,
        batch_dim: int | None = None,
    ) -> None:
        super().__init__(model, epsilon)
        require(isinstance(steps, int) and steps > 0, "steps must be a positive integer.")
        _require_size("step_size", step_size)
        self.steps, self._step_size = steps, step_size
        self._module, self._batch_dim = module, batch_dim
        # FGM's classic form can name its parameters later.
        if module is not None or not isinstance(self, FGM):
            _ = self._layers

    @cached_property
    def _layers(self) -> list[nn.Module]:
        return find_embeddings(self.model, self._module)

    @abstractmethod
    def _pass_weights(self) -> list[float]:
        """Each pass's share in the parameters' gradients; 0 only looks for a direction."""

    def _run(self, compute_loss: Callable[[], Tensor], backward: Callable[[Tensor], object]) -> Run:
        model, weights = self.model, self._pass_weights()
        static = passes.has_static_graph(model)
        perturbation = Perturbation(model, self._layers, self._batch_dim)
        with perturbation.attached:
            for number, weight in enumerate(weights, start=1):
                last = number == len(weights)
                with (
                    nullcontext() if last or static else passes.unsynced(model),
                    nullcontext() if weight or static else passes.frozen(model),
                ):
                    loss = _checked(perturbation.forward(compute_loss))
                    if number == 1:
                        yield loss.detach().clone()
                    discarded = static and not weight
                    with passes.gradients_set_aside(model) if discarded else nullcontext():
                        backward(loss * (weight or 1.0))
                if not last:
                    perturbation.ascend(self.epsilon, self._step_size, min(1.0, 1.5 / self.steps))


class FGM(_OnEmbeddings):
    """The fast gradient method (Miyato et al. 2017): clean plus adversarial gradients.

    Args:
        model: The model as it is trained; pass the DDP wrapper if there is one.
        epsilon: The L2 norm of each example's perturbation. By default it is 5% of the mean norm
            of that example's embedding vectors.
        module: The layer whose output to perturb; by default ``model.get_input_embeddings()``.
        batch_dim: That output's axis of examples. By default it is found from the model.

    Attributes:
        epsilon: May be changed between batches.

    Examples:
        >>> import torch
        >>> model = torch.nn.Sequential(torch.nn.EmbeddingBag(50, 8), torch.nn.Linear(8, 2))
        >>> ids, labels = torch.randint(50, (4, 6)), torch.tensor([0, 1, 0, 1])
        >>> adversary = FGM(model, module=model[0])
        >>> loss = adversary.backward(lambda: torch.nn.functional.cross_entropy(model(ids), labels))
        >>> model[1].weight.grad.shape
        torch.Size([2, 8])
    """

    def __init__(
        self,
        model: nn.Module,
        epsilon: float | None = None,
        *,
        module: nn.Module | None = None,
        batch_dim: int | None = None,
    ) -> None:
        super().__init__(model, epsilon, steps=1, module=module, batch_dim=batch_dim)
        self._shift = WeightShift()
        self._announced: set[str] = set()

    def _pass_weights(self) -> list[float]:
        return [1.0, 1.0]

    def attack(self, epsilon: float | None = None, emb_name: str | None = None) -> None:
        """The classic form: after a backward pass, move the embedding *weights* by one norm.

        Args:
            epsilon: That norm; by default the constructor's, or else 5% of the mean norm of the
                rows that have a gradient.
            emb_name: Move each trained parameter with this in its name, each by that norm.
        """
        if self._shift.saved:
            raise TrainingError("attack() was called twice. Call restore() in between.")
        _require_size("epsilon", radius := self.epsilon if epsilon is None else epsilon)
        weights = [self._weight()] if emb_name is None else self._matching(emb_name)
        self._shift.apply(weights, radius)
        if not self._shift.saved:
            raise TrainingError(
                "The embedding weights have no gradient. Call loss.backward() before attack(); "
                "with frozen embeddings, use backward(compute_loss) instead."
            )

    def restore(self, emb_name: str | None = None) -> None:
        """Put back, bit for bit, all that `attack` moved. Safe to call in a ``finally`` block."""
        self._shift.restore()
        if emb_name is not None:
            matching_parameters(self.model, emb_name)

    def _matching(self, emb_name: str) -> list[Tensor]:
        found = matching_parameters(self.model, emb_name)
        if emb_name not in self._announced:
            self._announced.add(emb_name)
            # A warning, to be seen: a short name often takes in positions and layer norms too.
            log.warning("FGM: emb_name=%r matches %s.", emb_name, some(list(found), limit=12))
        return list(found.values())

    def _weight(self) -> Tensor:
        weight = getattr(self._layers[0], "weight", None)
        if not isinstance(weight, Tensor):
            raise InputError("attack() needs a module with a weight. Use backward(compute_loss).")
        return weight


class LeanFGM(FGM):
    """Learns from the adversarial pass alone, which saves the clean pass's weight gradients."""

    def _pass_weights(self) -> list[float]:
        return [0.0, 1.0]


class PGD(_OnEmbeddings):
    """Projected gradient ascent (Madry et al. 2018): clean plus final adversarial gradients.

    Args:
        model: The model as it is trained; pass the DDP wrapper if there is one.
        epsilon: The largest L2 norm of each example's perturbation; by default as for `FGM`.
        steps: Steps uphill, which take one pass more than this.
        step_size: The norm of each step; by default 1.5 times `epsilon` over `steps`.
        module: The layer whose output to perturb; by default ``model.get_input_embeddings()``.
        batch_dim: That output's axis of examples. By default it is found from the model.

    Examples:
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


class FreeLB(_OnEmbeddings):
    """FreeLB (Zhu et al. 2020): the mean gradient of several passes on the way uphill.

    It takes the arguments of `PGD`, but `steps` counts all the passes, of which the first is clean.

    Examples:
        >>> import torch
        >>> table, ids = torch.nn.Embedding(50, 8), torch.randint(50, (4, 6))
        >>> loss = FreeLB(table, steps=3, module=table).backward(lambda: table(ids).square().mean())
        >>> table.weight.grad.shape
        torch.Size([50, 8])
    """

    def _pass_weights(self) -> list[float]:
        return [1.0 / self.steps] * self.steps


class AWP(Adversary):
    """Adversarial weight perturbation (Wu et al. 2020): the gradient at the worst nearby weights.

    Args:
        model: The model as it is trained; pass the DDP wrapper if there is one.
        epsilon: How far each trained matrix moves, as a share of its norm. Biases and the other
            vectors stay.
        start_step: Steps of plain training before the first attack.

    Attributes:
        step: Counts the calls of `backward`. Set it yourself to count otherwise, or on resuming.

    Examples:
        >>> import torch
        >>> model, inputs = torch.nn.Linear(8, 2), torch.randn(4, 8)
        >>> loss = AWP(model).backward(lambda: model(inputs).square().mean())
        >>> model.weight.grad.shape
        torch.Size([2, 8])
    """

    def __init__(
        self, model: nn.Module, epsilon: float | None = 5e-5, *, start_step: int = 0
    ) -> None:
        super().__init__(model, 5e-5 if epsilon is None else epsilon)
        require(start_step >= 0, f"start_step is {start_step}. Use 0 or more.")
        self.start_step, self.step = start_step, 0

    def _run(self, compute_loss: Callable[[], Tensor], backward: Callable[[Tensor], object]) -> Run:
        model, shift, attacks = self.model, WeightShift(), self.step >= self.start_step
        waits = attacks and not passes.has_static_graph(model)
        try:
            with passes.unsynced(model) if waits else nullcontext():
                yield (loss := _checked(compute_loss())).detach().clone()
                if attacks:
                    with passes.gradients_set_aside(model):
                        backward(loss)
                        matrices = (p for p in model.parameters() if p.ndim > 1)
                        shift.apply(matrices, self.epsilon, share=True)
                    require(shift.saved, "No gradient reached a weight matrix of AWP's model.")
            backward(_checked(compute_loss()) if attacks else loss)
        finally:
            shift.restore()
        self.step += 1


ADVERSARIES: dict[str, type[Adversary]] = {"fgm": FGM, "pgd": PGD, "freelb": FreeLB, "awp": AWP}


def _require_size(name: str, value: float | None) -> None:
    fits = value is None or (not isinstance(value, str) and 0 <= value < math.inf)
    require(fits, f"{name} is {value!r}. Use a finite number, 0 or more.")


def _checked(loss: Any) -> Tensor:
    require(
        isinstance(loss, Tensor) and loss.numel() == 1,
        "The function must return the loss as a tensor with one value, "
        "as in lambda: model(**batch).loss.",
    )
    return loss
