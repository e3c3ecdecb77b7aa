"""Let the data choose the encoder, by the leave-one-out loss of a head on each frozen candidate."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import torch

from textkiln._support.phrases import count
from textkiln._support.progress import log
from textkiln.encoders.base import Encoder
from textkiln.encoders.pair import Pair, equal_scales
from textkiln.fitting.preparation import load_each
from textkiln.fitting.recipe import Recipe
from textkiln.fitting.rows import Rows
from textkiln.heads.fit import Settings

_ROWS, _CHARACTERS = 1000, 200_000
_DEPTHS = 3
# A smaller gain in loss counts as a tie, which goes to the cheaper encoder, and to the last layer.
_GAIN = 0.02


@dataclass
class Candidate:
    names: tuple[str, ...]
    encoder: Encoder
    cost: int  # the weights that each token passes through
    vectors: np.ndarray  # of the sample
    loss: float
    dropped: int = 0  # layers

    def facts(self) -> dict[str, Any]:
        return {
            "encoder": " + ".join(self.names),
            "layers_dropped": self.dropped,
            "loss": self.loss,
        }


def choose_encoder(
    rows: Rows, sources: Sequence[str], recipe: Recipe, device: torch.device
) -> tuple[Candidate, np.ndarray, list[dict[str, Any]]]:
    """The best candidate, the rows that its vectors are of, and what was found of each."""
    usual = np.mean([min(len(text), 4 * recipe.windows * recipe.max_length) for text in rows.texts])
    sample = rows.balanced_sample(int(np.clip(_CHARACTERS / (usual + 1), 100, _ROWS)))
    texts = [rows.texts[row] for row in sample]

    def loss(vectors: np.ndarray) -> float:
        return rows.loss(sample, rows.examples(sample, vectors), None, Settings())

    candidates = []
    for source, encoder in load_each(sources, recipe, device, rows.reach):
        # An encoder that the user named is used as its makers meant.
        depths = 1 if recipe.model else min(_DEPTHS, encoder.model.config.num_hidden_layers)
        title = f"Trying {source}"
        layers = (
            encoder.embed_layers(texts, depths, title)
            if depths > 1
            else encoder.embed(texts, title)[:, None]
        )
        losses = [loss(layers[:, depth]) for depth in range(depths)]
        dropped = int(np.argmin([losses[0] * (1 - _GAIN), *losses[1:]]))
        if dropped:
            encoder.drop_layers(dropped)
        table = encoder.get_input_embeddings()
        cost = sum(p.numel() for p in encoder.parameters()) - sum(
            p.numel() for p in table.parameters()
        )
        candidates.append(
            Candidate((source,), encoder, cost, layers[:, dropped], losses[dropped], dropped)
        )
    if recipe.preset == "thorough":
        for a, b in combinations(sorted(candidates, key=lambda c: c.loss)[:2], 2):
            pair = Pair([a.encoder, b.encoder], equal_scales([a.vectors, b.vectors]))
            vectors = pair.join([a.vectors, b.vectors])
            candidates.append(
                Candidate(a.names + b.names, pair, a.cost + b.cost, vectors, loss(vectors))
            )
    best, *dearer = sorted(candidates, key=lambda candidate: candidate.cost)
    for other in dearer:
        best = other if other.loss < best.loss * (1 - _GAIN) else best
    log.info("Leave-one-out loss on %s rows, lower being better:", f"{len(sample):,}")
    for c in candidates:
        shortened = f", without {count(c.dropped, 'last layer')}"
        note = shortened * bool(c.dropped) + " (chosen)" * (c is best)
        log.info("  %.3f  %s%s", c.loss, " + ".join(c.names), note)
    return best, sample, [candidate.facts() for candidate in candidates]
