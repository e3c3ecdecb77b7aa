"""Let the data choose the encoder, by the leave-one-out loss of a head on each frozen candidate."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from textkiln._support.phrases import count
from textkiln._support.progress import log
from textkiln.encoders.base import Encoder
from textkiln.encoders.defaults import default_candidates
from textkiln.encoders.loading import load_each
from textkiln.encoders.pair import Pair, equal_scales
from textkiln.encoders.remembering import Remembering
from textkiln.encoders.transformer import TransformerEncoder
from textkiln.fitting.rows import Rows
from textkiln.heads.fit import Settings

_ROWS, _CHARACTERS = 1000, 200_000
_DEPTHS = 3
# A smaller gain in loss counts as a tie, which goes to the cheaper encoder, and to the last layer.
_GAIN = 0.02


@dataclass
class Candidate:
    encoder: Encoder
    cost: int  # the weights that each token passes through
    vectors: np.ndarray  # of the sample
    loss: float
    dropped: int = 0  # layers

    def facts(self) -> dict[str, Any]:
        return {
            "encoder": " + ".join(self.encoder.names),
            "layers_dropped": self.dropped,
            "loss": self.loss,
        }


def choose_encoder(
    rows: Rows, language: str, device: str
) -> tuple[Remembering, np.ndarray, list[dict[str, Any]]]:
    """The best candidate, the rows that it has embedded, and what was found of each candidate."""
    recipe = rows.recipe
    encoders = load_each(recipe.encoders(lambda: default_candidates(language)), device)
    if recipe.model and len(encoders) == 1:
        return Remembering(encoders[0]), np.arange(0), []
    usual = np.mean([min(len(text), 4 * recipe.windows * recipe.max_length) for text in rows.texts])
    sample = rows.splitter.balanced_sample(int(np.clip(_CHARACTERS / (usual + 1), 100, _ROWS)))
    texts = [rows.texts[row] for row in sample]

    def loss(vectors: np.ndarray) -> float:
        return rows.loss(sample, rows.examples(sample, vectors), None, Settings())

    # An encoder that the user named is used as its makers meant.
    candidates = [_at_best_depth(e, 1 if recipe.model else _DEPTHS, texts, loss) for e in encoders]
    if recipe.preset == "thorough":
        for a, b in combinations(sorted(candidates, key=lambda c: c.loss)[:2], 2):
            pair = Pair([a.encoder, b.encoder], equal_scales([a.vectors, b.vectors]))
            vectors = pair.join([a.vectors, b.vectors])
            candidates.append(Candidate(pair, a.cost + b.cost, vectors, loss(vectors)))
    best, *dearer = sorted(candidates, key=lambda candidate: candidate.cost)
    for other in dearer:
        best = other if other.loss < best.loss * (1 - _GAIN) else best
    log.info("Leave-one-out loss on %s rows, lower being better:", f"{len(sample):,}")
    for c in candidates:
        shortened = f", without {count(c.dropped, 'last layer')}"
        note = shortened * bool(c.dropped) + " (chosen)" * (c is best)
        log.info("  %.3f  %s%s", c.loss, " + ".join(c.encoder.names), note)
    chosen = Remembering(best.encoder)
    chosen.vectors.update(zip(texts, best.vectors, strict=True))
    return chosen, sample, [candidate.facts() for candidate in candidates]


def _at_best_depth(
    encoder: TransformerEncoder, depths: int, texts: list[str], loss: Callable[[np.ndarray], float]
) -> Candidate:
    """The encoder loses its last layers where it does better without them."""
    depths = min(depths, encoder.model.config.num_hidden_layers)
    title = f"Trying {encoder.spec.source}"
    if depths > 1:
        layers = encoder.embed_layers(texts, depths, title)
    else:
        layers = encoder.embed(texts, title)[:, None]
    losses = [loss(layers[:, depth]) for depth in range(depths)]
    dropped = int(np.argmin([losses[0] * (1 - _GAIN), *losses[1:]]))
    encoder.drop_layers(dropped)
    cost = encoder.model.num_parameters(exclude_embeddings=True)
    return Candidate(encoder, cost, layers[:, dropped], losses[dropped], dropped)
