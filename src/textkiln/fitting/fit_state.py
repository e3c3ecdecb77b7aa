"""One fit's encoder, embeddings and held-out scores, and the head that is solved from them.

Every choice, the calibration and the estimate rest on scores of rows that the scoring model never
learnt from.
"""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import torch

from textkiln.encoders.base import Encoder
from textkiln.encoders.defaults import default_candidates
from textkiln.encoders.pair import members_of
from textkiln.fitting import self_training
from textkiln.fitting.preparation import load_encoder, report_fit
from textkiln.fitting.recipe import Recipe
from textkiln.fitting.rows import Rows
from textkiln.fitting.selection import choose_encoder
from textkiln.heads.calibration import temperature_for
from textkiln.heads.examples import Examples, Guesses
from textkiln.heads.fit import Settings, calibrate
from textkiln.heads.head import Head
from textkiln.heads.tuning import tune

# Up to this many rows, all are scored. Beyond, a tenth of them is enough.
SAMPLE_ROWS = 3000
# Fine-tuning on this many more texts no longer overfits, so no row is held back to check it.
POOL_TO_TRUST = 1000


@dataclass
class FitState:
    rows: Rows
    recipe: Recipe
    pool: list[str]  # unlabelled texts
    old: bool  # whether to follow the rules of a version 1 checkpoint
    encoder: Encoder = field(init=False)
    settings: Settings = field(init=False)
    sample: np.ndarray = field(init=False)  # the rows that are embedded more than once
    examples: Examples = field(init=False)  # of those, by the encoder as it now is
    asked: np.ndarray = field(init=False)  # those of them that have held-out scores
    scores: np.ndarray = field(init=False)
    held: np.ndarray = field(init=False)  # those to keep from a single run of fine-tuning
    tuned: np.ndarray | None = None  # those whose scores are from a fine-tuned encoder
    gain: float = 0.0  # in held-out accuracy, from fine-tuning on half the rows

    def __post_init__(self) -> None:
        rows, rng, count = self.rows, np.random.default_rng(self.recipe.seed), len(self.rows.texts)
        spare = rows.spare(rng, 0.1, whole_groups=not self.old)
        self.held = spare[:0] if len(self.pool) >= POOL_TO_TRUST else spare
        asked = np.arange(count) if count <= SAMPLE_ROWS else np.sort(spare)
        drawn = rng.permutation(count)[: SAMPLE_ROWS - len(self.held)]
        firsts = np.unique(rows.targets.strata, return_index=True)[1]
        self.sample = np.unique(np.concatenate([drawn, asked, firsts]))
        self.asked = asked if len(asked) else self.sample

    def choose(self, language: str, device: torch.device) -> dict[str, Any]:
        """Settle the encoder and the head's settings, with nothing fine-tuned yet."""
        rows, recipe, tried = self.rows, self.recipe, list[Any]()
        names = tuple(dict.fromkeys(recipe.model or default_candidates(language)))
        if self.old or (recipe.model and len(names) == 1):
            names = names[:1]
            self.encoder = load_encoder(names[0], recipe, device, self.old, rows.reach)
            self.examples = rows.embedded(self.encoder, self.sample)
        else:
            best, done, tried = choose_encoder(rows, names, recipe, device)
            names, self.encoder = best.names, best.encoder
            self.sample = np.union1d(self.sample, done)
            self.asked = self.asked if len(self.held) or self.pool else self.sample
            self.examples = self._completed(done, rows.examples(done, best.vectors), self.sample)
        self.recipe = replace(recipe, model=names)
        report_fit(self.members[0], rows.texts + self.pool)
        some = np.sort(np.random.default_rng(0).permutation(len(self.sample))[:SAMPLE_ROWS])
        loss = partial(rows.loss, self.sample[some], self.examples[some])
        if self.old:
            self.settings = tune(partial(loss, None), {"ngram_share": (0.05, 0.8)})
        else:
            self.settings = tune(partial(loss, rows.names(self.encoder)))
        self.scores = self.held_out_scores(self.examples, self.asked)
        if self.pool:
            # Note how sure of the pool an honest head is, before any has learnt from it.
            self.embed_pool()
            head = self._calibrated(self._solver(self.examples)()[0])
            self._confidence = head.probabilities(self.pool, self._vectors).max(axis=1).mean()
        return {"candidates": tried, "head": asdict(self.settings)}

    def head(self) -> Head:
        everything = np.arange(len(self.rows.texts))
        examples = self._completed(self.sample, self.examples, everything)
        solve = partial(self._solver(examples), to_store=True)
        if self.pool:
            head, _ = solve(guesses=self.guess(examples))
            # A labelled row lives on in its neighbours' guesses, so none is left to calibrate on.
            scores = head.scores(self.pool, self._vectors)
            return replace(head, temperature=temperature_for(scores, self._confidence))
        if len(everything) <= SAMPLE_ROWS or not len(self.held):
            return self._calibrated(solve()[0])
        head, self.scores = solve(unseen=self.asked)
        return self._calibrated(head)

    @property
    def members(self) -> list[Any]:
        return list(members_of(self.encoder))

    def held_out_scores(self, examples: Examples, asked: np.ndarray) -> np.ndarray:
        return self._solver(examples)(unseen=np.searchsorted(self.sample, asked))[1]

    def embed_pool(self) -> None:
        self._vectors = self.encoder.embed(self.pool, "Embedding unlabelled texts")

    def guess(self, examples: Examples) -> Guesses:
        return self_training.guess(self._solver(examples), self.pool, self._vectors)

    def _solver(self, examples: Examples) -> Callable[..., tuple[Head, np.ndarray]]:
        parts = (examples, self.settings, self.rows.names(self.encoder))
        return partial(self.rows.solve, *parts, balance=self.recipe.balance)

    def _calibrated(self, head: Head) -> Head:
        places, strata = self.rows.distinct(self.asked), self.rows.targets.strata
        if not len(places := places[np.bincount(strata)[strata[self.asked[places]]] > 1]):
            return head
        if self.tuned is not None:
            # The frozen encoder's many scores steady what the fine-tuned one's few say.
            current = places[np.isin(self.asked[places], self.tuned)]
            places = np.append(places, np.tile(current, len(places) // max(len(current), 1) - 1))
        return calibrate(head, self.scores[places], self.rows.targets.classes[self.asked[places]])

    def _completed(self, done: np.ndarray, examples: Examples, wanted: np.ndarray) -> Examples:
        """The `wanted` rows in order, embedding those that are not `done`."""
        rest = np.setdiff1d(wanted, done)
        both = examples + self.rows.embedded(self.encoder, rest)
        return both[np.argsort(np.append(done, rest))]
