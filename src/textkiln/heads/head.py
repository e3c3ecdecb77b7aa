"""`Head`: a sum of terms, each of which weighs some features, and a link to probabilities."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from textkiln.heads.terms.base import Features
from textkiln.heads.terms.kernel import Centres, Landmarks
from textkiln.heads.terms.linear import Layer, Linear, Offset, Projection
from textkiln.heads.terms.nearness import Nearness
from textkiln.heads.terms.ngrams import FoldedNgrams, Ngrams
from textkiln.heads.terms.waves import Waves
from textkiln.tasks.links import LINKS, Link

FEATURES: dict[str, type[Features]] = {
    own.kind: own
    for own in (
        *(Landmarks, Centres, Waves, Nearness, Ngrams, FoldedNgrams),
        *(Linear, Offset, Projection, Layer),
    )
}


class Term(NamedTuple):
    features: Features
    weights: np.ndarray  # (features, classes), or (features, 1) to add to every class alike


@dataclass(frozen=True)
class Head:
    terms: Sequence[Term]
    link: Link

    def scores(self, texts: Sequence[str], embeddings: np.ndarray) -> np.ndarray:
        first, *rest = (own.scores(texts, embeddings, weights) for own, weights in self.terms)
        return sum(rest, first)

    def probabilities(self, texts: Sequence[str], embeddings: np.ndarray) -> np.ndarray:
        return self.link(self.scores(texts, embeddings))

    def plus(self, features: Features) -> Self:
        """With a term that adds these features to every class alike."""
        return replace(self, terms=[*self.terms, Term(features, np.ones((1, 1), np.float32))])

    def stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """As JSON, and arrays that are named by their term's number."""
        terms, arrays = [], dict[str, np.ndarray]()
        for number, (features, weights) in enumerate(self.terms):
            parts = vars(features) | {"weights": weights}
            own = {name: part for name, part in parts.items() if isinstance(part, np.ndarray)}
            terms.append({"kind": features.kind} | {n: parts[n] for n in parts if n not in own})
            arrays |= {f"{number}.{name}": _compact(array) for name, array in own.items()}
        return {"terms": terms, "link": {"kind": self.link.kind, **asdict(self.link)}}, arrays

    @classmethod
    def restored(cls, header: dict[str, Any], arrays: dict[str, np.ndarray]) -> Self:
        parts, link = [dict(term) for term in header["terms"]], dict(header["link"])
        for key, array in arrays.items():
            number, name = key.split(".")
            is_half = array.dtype == np.float16
            parts[int(number)][name] = array.astype(np.float32) if is_half else array
        terms = []
        for own in parts:
            features, weights = FEATURES[own.pop("kind")], own.pop("weights")
            terms.append(Term(features(**own), weights))
        return cls(terms, LINKS[link.pop("kind")](**link))


@np.errstate(over="ignore")
def _compact(array: np.ndarray) -> np.ndarray:
    """In half precision, if that loses nothing."""
    if array.dtype == np.float32 and np.array_equal(half := array.astype(np.float16), array):
        array = half
    return np.ascontiguousarray(array)
