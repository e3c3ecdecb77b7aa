"""From texts and labels to a model: fine-tune the encoder, then fit and calibrate the head."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from textkiln.classifier import self_training
from textkiln.classifier.finetune import fine_tune, weight_blender
from textkiln.classifier.model import Model
from textkiln.classifier.objective import Objective, Prototypes
from textkiln.classifier.preparation import load_encoder, number_labels
from textkiln.classifier.recipe import Recipe
from textkiln.classifier.repair import count_words
from textkiln.encoders.transformer import TransformerEncoder
from textkiln.errors import TrainingError
from textkiln.heads import fit as head_fit
from textkiln.heads.calibration import temperature_for
from textkiln.heads.fit import Examples, Guesses, solve_head
from textkiln.heads.head import Head
from textkiln.perturb.augment import Augmenter
from textkiln.perturb.resources import Resources
from textkiln.progress import log
from textkiln.training.checkpoint import Checkpoint
from textkiln.training.labels import class_sums

_CALIBRATION_ROWS = range(30, 1001)
_ROWS_WORTH_A_NAME = 100
_BLENDS = (0.5, 1.0)
# Fine-tuning on this many more texts no longer overfits, so all of its change is kept.
_POOL_TO_TRUST = 1000


def fit_model(
    texts: list[str],
    labels: Sequence[Any],
    recipe: Recipe,
    device: str = "auto",
    checkpoint: Checkpoint | None = None,
    resources: Resources = Resources(),
    unlabelled: Sequence[str] = (),
) -> Model:
    names, classes = number_labels(labels)
    pool = self_training.choose_pool(unlabelled, texts, recipe.seed)
    augment = Augmenter(recipe.augment, texts + pool, resources)
    recipe, encoder = load_encoder(texts + pool, recipe, device)
    rng = np.random.default_rng(recipe.seed)
    epochs = recipe.epochs_for(len(texts))
    unseen = _calibration_rows(classes, rng, share=0.1 if epochs else 1.0)
    if len(pool) >= _POOL_TO_TRUST:
        unseen = unseen[:0]
    # With fine-tuning to come, the frozen encoder need only show where the classes lie.
    sample = _sample(classes, unseen, rng) if epochs else np.arange(len(texts))
    work = _Fitting(encoder, recipe, texts, classes, _names_as_examples(names, classes), pool)
    frozen = work.embedded(sample)
    work.ngram_share, frozen_temperature = head_fit.tune(frozen, rng)
    provenance = {"rows": len(texts), "epochs": epochs, "ngram_share": work.ngram_share}
    if pool:
        provenance["unlabelled"] = len(pool)
        work.meet_pool(frozen, frozen_temperature)

    examples = frozen
    if epochs:
        held = np.isin(sample, unseen)
        provenance["epochs"], blend = work.fine_tune(frozen, held, unseen, augment, checkpoint)
        provenance["blend"], tuned = work.best_blend(blend, sample, held)
        rest = np.setdiff1d(np.arange(len(texts)), sample)
        examples = (tuned + work.embedded(rest))[np.argsort(np.append(sample, rest))]
        work.embed_pool()
    head = work.head(examples, unseen, frozen_temperature)
    words = count_words(texts + pool) if recipe.repair else {}
    return Model(encoder, head, names, recipe, words, provenance)


@dataclass
class _Fitting:
    """The steps of one fit. Each embeds with the encoder as it then is."""

    encoder: TransformerEncoder
    recipe: Recipe
    texts: list[str]
    classes: np.ndarray
    names: tuple[list[str], np.ndarray]
    pool: list[str]
    ngram_share: float = 0.0
    _pool_embeddings: np.ndarray = field(init=False)
    _pool_confidence: float = field(init=False)

    def embedded(self, rows: np.ndarray, title: str = "Embedding") -> Examples:
        texts = [self.texts[row] for row in rows]
        return Examples(texts, _embed(self.encoder, texts, title), self.classes[rows])

    def embed_pool(self) -> None:
        self._pool_embeddings = _embed(self.encoder, self.pool, "Embedding unlabelled texts")

    def meet_pool(self, frozen: Examples, temperature: float) -> None:
        """Note how sure of the pool an honest head is, before any has learnt from it."""
        self.embed_pool()
        head = replace(solve_head(frozen, self.ngram_share)[0], temperature=temperature)
        self._pool_confidence = head.probabilities(self.pool, self._pool_embeddings).max(1).mean()

    def fine_tune(
        self,
        frozen: Examples,
        held: np.ndarray,
        unseen: np.ndarray,
        augment: Augmenter,
        checkpoint: Checkpoint | None,
    ) -> tuple[float, Callable[[float], None]]:
        """Train on all but the `unseen` rows, which `held` marks in `frozen`.

        Returns the epochs, and a `weight_blender`.
        """
        count = self.classes.max() + 1
        sums = class_sums(frozen.embeddings[~held], frozen.classes[~held], count)
        seen = np.setdiff1d(np.arange(len(self.texts)), unseen)
        texts, classes = [self.texts[row] for row in seen], self.classes[seen]
        epochs = self.recipe.epochs_for(len(self.texts))
        if self.pool:
            guesses = self._guess(self._with_names(frozen))
            sums += guesses.shares.T @ guesses.embeddings
            texts, classes = self_training.with_confident(texts, classes, guesses)
            epochs = self.recipe.epochs_for(len(texts))
        objective = Objective(self.encoder, Prototypes(sums), self.recipe)
        # Only now is the word table frozen, and so spared being copied.
        blend = weight_blender(self.encoder)
        fine_tune(objective, texts, classes, epochs, augment, checkpoint)
        return epochs, blend

    def best_blend(
        self, blend: Callable[[float], None], sample: np.ndarray, held: np.ndarray
    ) -> tuple[float, Examples]:
        """Keep as much of the weights' change as suits the held rows, and embed the sample."""
        if not held.any():
            share = _BLENDS[-1] if len(self.pool) >= _POOL_TO_TRUST else _BLENDS[0]
            blend(share)
            return share, self.embedded(sample, "Checking")
        trials = []
        for share in _BLENDS:
            blend(share)
            tried = self.embedded(sample, "Checking")
            _, loss = solve_head(tried, self.ngram_share, unseen=np.flatnonzero(held))
            trials.append((loss, share, tried))
        _, share, tried = min(trials, key=lambda trial: trial[0])
        blend(share)
        return share, tried

    def head(self, examples: Examples, unseen: np.ndarray, frozen_temperature: float) -> Head:
        examples = self._with_names(examples)
        solve = partial(solve_head, examples, self.ngram_share, self.recipe.balance)
        if not self.pool:
            head, _ = solve(unseen=unseen)
            return head if len(unseen) else replace(head, temperature=frozen_temperature)
        head, _ = solve(guesses=self._guess(examples))
        # A labelled row lives on in its neighbours' guesses, so none is left to calibrate on.
        scores = head.scores(self.pool, self._pool_embeddings)
        return replace(head, temperature=temperature_for(scores, self._pool_confidence))

    def _with_names(self, examples: Examples) -> Examples:
        texts, classes = self.names
        return examples + Examples(texts, self.encoder.embed(texts), classes)

    def _guess(self, examples: Examples) -> Guesses:
        log.info("Guessing the labels of %s texts.", f"{len(self.pool):,}")
        settings = (self.ngram_share, self.recipe.balance)
        return self_training.guess(examples, self.pool, self._pool_embeddings, *settings)


def _first_rows(classes: np.ndarray) -> np.ndarray:
    return np.unique(classes, return_index=True)[1]


def _sample(classes: np.ndarray, unseen: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A few thousand rows, among them the unseen ones and one of every class."""
    drawn = rng.permutation(len(classes))[: head_fit.TUNING_ROWS - len(unseen)]
    return np.unique(np.concatenate([drawn, unseen, _first_rows(classes)]))


def _calibration_rows(classes: np.ndarray, rng: np.random.Generator, share: float) -> np.ndarray:
    """Rows to keep from fine-tuning, or none if too few can be spared. The head uses them all."""
    spare = np.bincount(classes)[classes] >= 5
    spare[_first_rows(classes)] = False
    wanted = min(round(share * len(classes)), _CALIBRATION_ROWS[-1])
    rows = rng.permutation(np.flatnonzero(spare))[:wanted]
    return rows if len(rows) in _CALIBRATION_ROWS else rows[:0]


def _names_as_examples(names: list[Any], classes: np.ndarray) -> tuple[list[str], np.ndarray]:
    """A label such as "card_arrival" says something of a class that has few rows to say it."""
    sizes = np.bincount(classes)
    chosen = [
        number
        for number, name in enumerate(names)
        if sizes[number] < _ROWS_WORTH_A_NAME
        and isinstance(name, str)
        and re.search(r"[^\W\d_]{2}", name)
    ]
    texts = [re.sub(r"[_\-./]+|(?<=[a-z])(?=[A-Z])", " ", names[number]) for number in chosen]
    return texts, np.array(chosen, dtype=classes.dtype)


def _embed(encoder: TransformerEncoder, texts: list[str], title: str) -> np.ndarray:
    embeddings = encoder.embed(texts, title if texts else None)
    if not np.isfinite(embeddings).all():
        raise TrainingError(
            "The encoder puts out NaN, so no model was made. "
            "Lower the learning rate (--lr), or try another encoder."
        )
    return embeddings
