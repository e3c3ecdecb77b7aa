"""Compare frozen encoders by the leave-one-out loss of a head on each."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from textkiln.encoders.base import Encoder
from textkiln.encoders.combined import Combined, equal_scales
from textkiln.encoders.transformer import TransformerEncoder
from textkiln.fitting.rows import Rows
from textkiln.heads.fit import Settings

# Long texts get fewer rows. On half of the fewest, chance can hide a tenth of the loss.
_FEWEST_ROWS, _ROWS, _CHARACTERS = 300, 1000, 200_000
# A candidate whose loss on a quarter of the rows is this much above the best is given up.
_FEWEST_TO_GLANCE, _HOPELESS = 100, 0.2
# A smaller gain in loss counts as a tie, which goes to the cheaper encoder, and to the last layer.
GAIN = 0.02
_GAIN_TO_COMBINE = 0.05  # A second encoder slows training and every prediction.
_PARTNERS = 2


@dataclass
class Candidate:
    members: list[tuple[TransformerEncoder, int]]  # each with the last layers that it is to lose
    vectors: np.ndarray  # of the rows that it was tried on
    loss: float
    scales: list[float] = field(default_factory=list)

    @property
    def cost(self) -> float:
        return sum(
            own.weights * (1 - dropped / own.model.config.num_hidden_layers)
            for own, dropped in self.members
        )

    @property
    def names(self) -> list[str]:
        return [own.spec.source for own, _ in self.members]

    def facts(self) -> dict[str, Any]:
        own, dropped = max(self.members, key=lambda member: member[0].spec.reads_pairs)
        return {
            "encoder": " + ".join(self.names),
            "reading": own.spec.reading,
            "hypothesis": own.spec.hypothesis,
            "layers_dropped": 0 if self.scales else own.spec.dropped_layers + dropped,
            "rows": len(self.vectors),
            "loss": self.loss,
        }

    def built(self) -> Encoder:
        """This spoils the other candidates that have the same weights."""
        for own, dropped in self.members:
            own.drop_layers(dropped)
        encoders = [own for own, _ in self.members]
        return Combined(encoders, self.scales) if self.scales else encoders[0]


class Contest:
    def __init__(self, rows: Rows, approximate: bool = False) -> None:
        self._approximate = approximate
        self._rows, most = rows, 4 * rows.recipe.windows * rows.recipe.max_length
        usual = np.mean([min(len(text), most) for text in rows.texts])
        size = int(np.clip(_CHARACTERS / (usual + 1), _FEWEST_ROWS, _ROWS))
        self.sample = rows.splitter.balanced_sample(size)
        self.texts = [rows.texts[row] for row in self.sample]
        self.tried: list[Candidate] = []

    @property
    def left(self) -> list[Candidate]:
        """Those that were tried on the whole sample, the best first."""
        whole = (own for own in self.tried if len(own.vectors) == len(self.sample))
        return sorted(whole, key=lambda own: own.loss)

    @cached_property
    def blind_loss(self) -> float:
        """From knowing only the classes' sizes."""
        link, matrix = self._rows.task.link, self._rows.matrix[self.sample]
        return link.fitted(np.broadcast_to(matrix.mean(axis=0), matrix.shape), matrix)[1]

    def enter(self, encoder: TransformerEncoder, depths: int) -> None:
        """With up to `depths` - 1 of its last layers dropped, where it does better so."""
        encoder.approximate = self._approximate
        depths = min(depths, encoder.model.config.num_hidden_layers)
        layers = np.zeros((len(self.sample), depths, encoder.width), np.float32)
        glance = self._glance if self.tried else self._glance[:0]
        if len(glance):
            layers[glance] = self._embed(encoder, glance, depths)
            early = self._at_best_depth(encoder, glance, layers)
            if early.loss > (1 + _HOPELESS) * self._loss(glance, self.left[0].vectors[glance]):
                self.tried.append(early)
                return
        rest = np.setdiff1d(everything := np.arange(len(self.sample)), glance)
        layers[rest] = self._embed(encoder, rest, depths)
        self.tried.append(self._at_best_depth(encoder, everything, layers))

    def combine(self, most_weights: float) -> None:
        """The best with each of the next best that leave the two within that cost."""
        best, *others = self.left
        others = [own for own in others if own.cost + best.cost <= most_weights]
        for other in [own for own in others if own.names != best.names][:_PARTNERS]:
            members, parts = best.members + other.members, [best.vectors, other.vectors]
            scales = equal_scales(parts)
            vectors = Combined([own for own, _ in members], scales).join(parts)
            loss = self._loss(np.arange(len(self.sample)), vectors)
            self.tried.append(Candidate(members, vectors, loss, scales))

    def winner(self, eager_to_combine: bool) -> Candidate:
        best, *dearer = sorted(self.left, key=lambda own: (bool(own.scales), own.cost))
        for other in dearer:
            needed = GAIN * best.loss
            if other.scales and not best.scales:
                # Near to blind guessing, a small fall in the loss is a large rise in accuracy.
                room = min(best.loss, 2 * (self.blind_loss - best.loss))
                needed = max(needed, _GAIN_TO_COMBINE * room)
                if eager_to_combine:  # Once fine-tuned, two nearly always beat the better one.
                    needed = -_GAIN_TO_COMBINE * best.loss
            best = other if other.loss < best.loss - needed else best
        return best

    @cached_property
    def _glance(self) -> np.ndarray:
        """Places in the sample; none if that is too small to be worth cutting short."""
        size = max(len(self.sample) // 4, _FEWEST_TO_GLANCE)
        some = self._rows.splitter.balanced_sample(size) if 2 * size <= len(self.sample) else ()
        return np.flatnonzero(np.isin(self.sample, some))

    def _embed(self, encoder: TransformerEncoder, places: np.ndarray, depths: int) -> np.ndarray:
        texts, title = [self.texts[at] for at in places], f"Trying {encoder.spec.source}"
        if depths > 1:
            return encoder.embed_layers(texts, depths, title)
        return encoder.embed(texts, title)[:, None]

    def _at_best_depth(
        self, encoder: TransformerEncoder, places: np.ndarray, layers: np.ndarray
    ) -> Candidate:
        losses = [self._loss(places, layers[places, depth]) for depth in range(layers.shape[1])]
        dropped = int(np.argmin([losses[0] * (1 - GAIN), *losses[1:]]))
        return Candidate([(encoder, dropped)], layers[places, dropped], losses[dropped])

    def _loss(self, places: np.ndarray, vectors: np.ndarray) -> float:
        rows = self.sample[places]
        return self._rows.loss(rows, self._rows.examples(rows, vectors), None, Settings())
