"""Train all of a round's sites at once, for ReLU networks under plain SGD and cross-entropy.

Each site's matrices are one slice of a batched product, and the gradients are written out.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from textkiln.federated.messages import Order, Update
from textkiln.federated.settings import Rounds
from textkiln.federated.tasks.modules.rows import Rows
from textkiln.federated.weights import Weights, as_tensor

_SITES_AT_ONCE = 16
_ROWS_PER_BLOCK = 60


def can_batch(model: nn.Module, sites: Iterable[Rows]) -> bool:
    if type(model) is not nn.Sequential or not len(model):
        return False
    flattens = type(model[0]) is nn.Flatten and (model[0].start_dim, model[0].end_dim) == (1, -1)
    layers = list(model)[flattens:]
    linears = len(layers) // 2 + 1
    parameters = list(model.parameters())
    return (
        [type(layer) for layer in layers] == [nn.Linear, nn.ReLU] * (linears - 1) + [nn.Linear]
        and len(parameters) == 2 * linears  # every bias is there, and nothing is tied
        and all(p.requires_grad and p.dtype == torch.float32 for p in parameters)
        and not any(m._forward_hooks or m._forward_pre_hooks for m in model.modules())
        and not any(m._backward_hooks or list(m.buffers()) for m in model.modules())
        and len(parameters[-1]) > 1
        and all(_fits(rows.columns, flattens, parameters) for rows in sites)
    )


def _fits(columns: Any, flattens: bool, parameters: list[nn.Parameter]) -> bool:
    if not isinstance(columns, tuple) or list(map(type, columns)) != [np.ndarray] * 2:
        return False
    inputs, targets = columns
    return (
        (inputs.dtype, targets.dtype, targets.ndim) == (np.float32, np.int64, 1)
        and (flattens or inputs.ndim == 2)
        and inputs[0].size == parameters[0].shape[1]
        and 0 <= targets.min() <= targets.max() < len(parameters[-1])
    )


@dataclass(frozen=True)
class BatchedTransport:
    model: nn.Module
    sites: Mapping[str, Rows]
    batch_rows: Callable[[int, Rounds, int], Iterator[np.ndarray]]  # from a site's rows and seed
    settings: Rounds
    device: torch.device

    def __call__(self, orders: Iterable[Order]) -> Iterator[Update]:
        orders = iter(orders)
        while group := list(islice(orders, _SITES_AT_ONCE)):
            updates = {update.site: update for update in self._train(group)}
            yield from (updates[order.site] for order in group)

    @torch.inference_mode()
    def _train(self, orders: list[Order]) -> list[Update]:
        settings, names = self.settings, [name for name, _ in self.model.named_parameters()]
        rows = {order.site: len(self.sites[order.site]) for order in orders}
        plans = {o.site: list(self.batch_rows(rows[o.site], settings, o.seed)) for o in orders}
        # Longest first, so that the sites still training are always a leading slice.
        sites = sorted(plans, key=lambda site: -len(plans[site]))
        start = [as_tensor(orders[0].weights[name]).to(self.device) for name in names]
        matrices = [matrix.T.repeat(len(sites), 1, 1) for matrix in start[::2]]
        biases = [bias.repeat(len(sites), 1, 1) for bias in start[1::2]]
        losses = torch.zeros(len(sites), device=self.device)
        batch = max(len(plan[0]) for plan in plans.values())
        steps = max(1, _ROWS_PER_BLOCK // batch)
        for first in range(0, len(plans[sites[0]]), steps):
            block = {s: own for s in sites if (own := plans[s][first : first + steps])}
            active = slice(len(block))
            inputs, classes, shares = self._gather(block, batch)
            losses[active] += _train_block(
                [matrix[active] for matrix in matrices],
                [bias[active] for bias in biases],
                inputs,
                classes,
                shares,
                batch,
                settings.lr,
            )
        updates = []
        for index, (site, loss) in enumerate(zip(sites, losses.tolist(), strict=True)):
            pairs = zip(matrices, biases, strict=True)
            tensors = [t for matrix, bias in pairs for t in (matrix[index].T, bias[index, 0])]
            weights: Weights = {n: t.cpu().numpy() for n, t in zip(names, tensors, strict=True)}
            done = len(plans[site])
            updates.append(Update(site, weights, rows[site], done, loss / done))
        return updates

    def _gather(self, block: dict[str, list[np.ndarray]], batch: int) -> list[Tensor]:
        """Inputs, classes, and each row's share of its batch, which is 0 for filler rows."""
        shape = (len(block), max(map(len, block.values())) * batch)
        width = self.sites[next(iter(block))].arrays[0][0].size
        inputs = np.empty((*shape, width), np.float32)
        classes, shares = np.empty(shape, np.int64), np.zeros(shape, np.float32)
        for index, (site, batches) in enumerate(block.items()):
            rows = np.full(shape[1], batches[0][0])
            for step, chosen in enumerate(batches):
                places = slice(step * batch, step * batch + len(chosen))
                rows[places], shares[index, places] = chosen, 1 / len(chosen)
            all_inputs, all_classes = self.sites[site].arrays
            inputs[index], classes[index] = all_inputs[rows].reshape(-1, width), all_classes[rows]
        return [torch.from_numpy(array).to(self.device) for array in (inputs, classes, shares)]


def _train_block(
    matrices: list[Tensor],
    biases: list[Tensor],
    inputs: Tensor,
    classes: Tensor,
    shares: Tensor,
    batch: int,
    lr: float,
) -> Tensor:
    """Take a few steps in place, and return each site's summed loss.

    The first layer is the largest, and reading it every step would bind the run to memory speed.
    Its steps add products of earlier rows and their errors, so it is read once and written once a
    block, and in between corrected through the rows' dot products with each other.
    """
    uncorrected = torch.baddbmm(biases[0], inputs, matrices[0])
    several_steps = inputs.shape[1] > batch
    # The 1 stands for the bias, a weight whose input is always 1.
    overlaps = torch.bmm(inputs, inputs.mT).add_(1) if several_steps else inputs
    errors = torch.empty_like(uncorrected)
    wanted = nn.functional.one_hot(classes, biases[-1].shape[2]).to(inputs.dtype)
    rates, all_logits = -lr * shares[:, :, None], []
    for start in range(0, inputs.shape[1], batch):
        now = slice(start, start + batch)
        values = uncorrected[:, now]
        if start:
            values = torch.baddbmm(values, overlaps[:, now, :start], errors[:, :start])
        hidden = []
        for matrix, bias in zip(matrices[1:], biases[1:], strict=True):
            hidden.append(values.relu())
            values = torch.baddbmm(bias, hidden[-1], matrix)
        all_logits.append(values)
        error = values.softmax(dim=2).sub_(wanted[:, now]).mul_(rates[:, now])
        for matrix, bias, below in zip(matrices[:0:-1], biases[:0:-1], hidden[::-1], strict=True):
            passed_down = torch.bmm(error, matrix.mT).mul_(below.sign())
            matrix.baddbmm_(below.mT, error)
            bias += error.sum(dim=1, keepdim=True)
            error = passed_down
        errors[:, now] = error
    matrices[0].baddbmm_(inputs.mT, errors)
    biases[0] += errors.sum(dim=1, keepdim=True)
    logs = torch.cat(all_logits, dim=1).log_softmax(dim=2).gather(2, classes[:, :, None])
    return -(logs[:, :, 0] * shares).sum(dim=1)
