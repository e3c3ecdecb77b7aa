"""Train the student: a table of word pieces and pairs, and one hidden layer."""

from dataclasses import replace
from random import Random

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn
from torch.nn import functional

from textkiln._support.chunks import chunks
from textkiln._support.progress import progress
from textkiln.encoders.static import Bags, StaticEncoder
from textkiln.fitting.distillation.lessons import WIDTH, Lessons
from textkiln.fitting.outputs import OUTPUTS
from textkiln.heads.head import Head, Term
from textkiln.heads.terms.linear import Layer, Offset
from textkiln.perturb.augment import Augmenter
from textkiln.tasks.links import Link, OpenSoftmax

_HIDDEN = 512
_BATCH, _EPOCHS, _STEPS = 128, 20, (300, 6000)
_LR, _TABLE_LR, _WARM_UP_STEPS = 3e-3, 0.01, 20
_EMBEDDING_WEIGHT = 5.0
# Pairs are easy to memorise, while a lost piece may be the one that the answer rests on.
_PIECES_DROPPED, _PAIRS_DROPPED = 0.1, 0.5
_MISSPELT = 0.3
_DOUBT_WIDTH = 2.0


class _Network(nn.Module):
    def __init__(self, lessons: Lessons, link: Link) -> None:
        super().__init__()
        self._link, self._targets = link, torch.from_numpy(lessons.targets)
        self._familiarity = torch.from_numpy(lessons.familiarity)
        self._embeddings = torch.from_numpy(lessons.embeddings)
        self._centre = self._embeddings.mean(dim=0, dtype=torch.float32)
        self.hidden = nn.Linear(WIDTH, _HIDDEN)
        self.labels = nn.Linear(_HIDDEN, self._targets.shape[1])
        # Matching the teacher's embedding too teaches far more of each text than its label does.
        self.echo = nn.Linear(_HIDDEN, self._embeddings.shape[1])
        # Added to every label alike, it makes the best score say how familiar a text is.
        self.level = nn.Linear(_HIDDEN, 1)
        self.labels.bias.data = torch.logit(self._targets.mean(dim=0), 1e-3)

    def forward(self, sums: Tensor, rows: np.ndarray) -> Tensor:
        hidden = self.hidden(functional.normalize(sums) * WIDTH**0.5).relu()
        logits = self.labels(hidden)
        wrong = OUTPUTS[type(self._link.closed)].loss(logits, self._targets[rows])
        if isinstance(self._link, OpenSoftmax):
            odds = (logits.detach().amax(dim=1) + self.level(hidden)[:, 0]) / _DOUBT_WIDTH
            wrong = wrong + functional.binary_cross_entropy_with_logits(
                odds, self._familiarity[rows]
            )
        wanted = self._embeddings[rows].float() - self._centre
        near = functional.cosine_similarity(self.echo(hidden), wanted).mean()
        return wrong - _EMBEDDING_WEIGHT * near

    def head(self) -> Head:
        found = {name: value.numpy() for name, value in self.state_dict().items()}
        layer = Layer(np.vstack([found["hidden.weight"].T * WIDTH**0.5, found["hidden.bias"]]))
        weights, bias = found["labels.weight"].T.copy(), found["labels.bias"][None]
        link = type(self._link)()
        if isinstance(self._link, OpenSoftmax):
            weights, bias = weights + found["level.weight"].T, bias + found["level.bias"]
            link = replace(self._link, temperature=1.0, centre=0.0, width=_DOUBT_WIDTH)
        return Head([Term(layer, weights), Term(Offset(), bias)], link)


def train_student(
    bags: Bags,
    start: np.ndarray,
    fixed: np.ndarray,
    lessons: Lessons,
    link: Link,
    seed: int,
    title: str,
) -> tuple[StaticEncoder, Head]:
    """On the CPU, where a step is too small to gain from anything else.

    The table's `fixed` rows stay as they are in `start`.
    """
    rng, count, table = np.random.default_rng(seed), len(lessons.texts), start.copy()
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        network = _Network(lessons, link)
    misspelt = Augmenter("typos")(list(map(bags.spec.reach, lessons.texts)), Random(seed))
    rows, bounds = _all_rows(bags, [*lessons.texts, *misspelt])
    steps = int(np.clip(_EPOCHS * count / _BATCH, *_STEPS))
    order = np.concatenate([rng.permutation(count) for _ in range(steps * _BATCH // count + 1)])
    optimizer = torch.optim.AdamW(network.parameters(), fused=True)
    squares = np.zeros(len(table), np.float32)
    with progress(title, steps) as advance, torch.enable_grad():
        for step, batch in enumerate(order[: steps * _BATCH].reshape(steps, _BATCH)):
            used, bag = _thinned(
                rows, bounds, batch + count * (rng.random(_BATCH) < _MISSPELT), rng
            )
            sums = torch.from_numpy(bag @ table[used]).requires_grad_()
            optimizer.zero_grad()
            network(sums, batch).backward()
            share = min((step + 1) / _WARM_UP_STEPS, 1) * (1 - step / steps)
            optimizer.param_groups[0]["lr"] = _LR * share
            optimizer.step()
            # Adagrad with one rate a row, which touches only the rows in use.
            gradient = bag.T @ np.asarray(sums.grad)
            gradient[fixed[used]] = 0
            squares[used] += np.einsum("ij,ij->i", gradient, gradient) / WIDTH
            table[used] -= gradient * (_TABLE_LR * share / (squares[used] ** 0.5 + 1e-6))[:, None]
            advance()
    return StaticEncoder(bags, table.astype(np.float16)), network.head()


def _all_rows(bags: Bags, texts: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """As `bags` gives them, but a chunk at a time, since its work takes many times their memory."""
    found = map(bags, chunks(texts, len, 1_000_000))
    rows, sizes = zip(*((own.astype(np.int32), np.diff(ends)) for own, ends in found), strict=True)
    return np.concatenate(rows), np.append(0, np.cumsum(np.concatenate(sizes)))


def _thinned(
    rows: np.ndarray, bounds: np.ndarray, texts: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, sparse.csr_array]:
    """The table's rows that these texts use after dropout, and each text's count of them."""
    sizes = bounds[texts + 1] - bounds[texts]
    text = np.repeat(np.arange(len(texts)), sizes)
    place = np.arange(len(text)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    chances = np.where(place % 2, _PIECES_DROPPED, _PAIRS_DROPPED) * (place > 0)
    kept = rng.random(len(text)) >= chances
    used, columns = np.unique(rows[bounds[texts][text] + place][kept], return_inverse=True)
    # What is kept counts for more, so that pieces and pairs weigh as they will in use.
    counts = (1 / (1 - chances[kept])).astype(np.float32)
    return used, sparse.csr_array((counts, (text[kept], columns)), (len(texts), len(used)))
