"""The texts to choose from: one of each set of duplicates, in a fixed random order."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from hashlib import blake2b

import numpy as np

from textkiln.data.duplicates import duplicate_key
from textkiln.data.language import main_language
from textkiln.encoders import defaults
from textkiln.encoders.pairs import ways_to_read
from textkiln.encoders.remembering import Remembering
from textkiln.encoders.spec import EncoderSpec
from textkiln.labelling.choosing import CANDIDATES, choose
from textkiln.labelling.quick_model import QuickModel
from textkiln.model.recipe import Recipe

_FEW_CLASSES, _CHARACTERS_FOR_TWO = 10, 2_000_000


def text_id(text: str) -> str:
    """Shared by duplicates. It follows from the text alone, so it outlasts any edit of a file."""
    return id_of(duplicate_key(text))


def id_of(key: str) -> str:
    return blake2b(key.encode(), digest_size=8).hexdigest()


class Pool:
    def __init__(self, texts: Sequence[str]) -> None:
        firsts: dict[str, int] = {}
        for row, text in enumerate(texts):
            if text.strip():
                firsts.setdefault(text_id(text), row)
        # The ids are hashes, so their order is a random one that needs no storing.
        self.rows = dict(sorted(firsts.items()))
        self.texts = {key: texts[row] for key, row in self.rows.items()}

    def encoders(self, recipe: Recipe, classes: int) -> list[EncoderSpec]:
        """A few classes are often of tone, form or relation, for which a second one pays."""
        texts = list(self.texts.values())
        both = 0 < classes <= _FEW_CLASSES and sum(map(len, texts)) <= _CHARACTERS_FOR_TWO
        specs = recipe.encoders(
            lambda: defaults.default_candidates(main_language(texts))[: 1 + both]
        )
        if specs[1:] and not recipe.model and (readings := ways_to_read(texts)):
            [second] = recipe.encoders(lambda: [defaults.ENTAILMENT_ENCODER])
            return [specs[0], replace(second, reading=readings[0], dropped_layers=1)]
        return specs

    def suggest(
        self,
        encoder: Remembering,
        model: QuickModel | None,
        taken: Collection[str],
        known: Iterable[str],
        count: int,
        seed: int = 0,
    ) -> list[str]:
        """The ids of texts that are embedded, not `taken`, and unlike the `known` texts."""
        free = [k for k, text in self.texts.items() if k not in taken and text in encoder.vectors]
        rng, near = np.random.default_rng([seed, len(taken)]), encoder.embed(list(known))
        picks: list[str] = []
        while free and len(picks) < count:
            drawn = [free[at] for at in rng.permutation(len(free))[:CANDIDATES]]
            vectors = encoder.embed([self.texts[key] for key in drawn])
            found = choose(
                vectors, model.gaps(vectors) if model else None, near, count - len(picks)
            )
            picks += [drawn[at] for at in found]
            near, used = np.vstack([near, vectors[found]]), set(picks)
            free = [key for key in free if key not in used]
        return picks
