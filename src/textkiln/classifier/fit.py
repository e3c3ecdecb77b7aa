"""From texts and labels to a model: fine-tune the encoder, then fit and calibrate the head."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from textkiln.classifier import head_fit
from textkiln.classifier.default_encoder import default_encoder
from textkiln.classifier.encoder import Encoder
from textkiln.classifier.finetune import fine_tune, weight_blender
from textkiln.classifier.model import Model
from textkiln.classifier.objective import Objective, Prototypes
from textkiln.classifier.recipe import Recipe
from textkiln.classifier.repair import count_words
from textkiln.devices import choose_device
from textkiln.errors import TrainingError, require
from textkiln.perturb.augment import Augmenter
from textkiln.perturb.resources import Resources
from textkiln.progress import log
from textkiln.training.checkpoint import Checkpoint
from textkiln.training.labels import class_sums

MAX_CLASSES = 5000
_CALIBRATION_ROWS = range(30, 1001)
_ROWS_WORTH_A_NAME = 10
_BLENDS = (0.5, 1.0)


def fit_model(
    texts: list[str],
    labels: Sequence[Any],
    recipe: Recipe,
    device: str = "auto",
    checkpoint: Checkpoint | None = None,
    resources: Resources = Resources(),
) -> Model:
    names, classes = number_labels(labels)
    augment = Augmenter(recipe.augment, texts, resources)
    recipe, encoder = load_encoder(texts, recipe, device)
    rng = np.random.default_rng(recipe.seed)
    epochs = recipe.epochs_for(len(texts))

    # With fine-tuning to come, the frozen encoder need only show where the classes lie.
    unseen = _calibration_rows(classes, rng, share=0.1 if epochs else 1.0)
    sample = _sample(classes, unseen, rng) if epochs else np.arange(len(texts))
    sample_texts = [texts[row] for row in sample]
    embeddings = _embed(encoder, sample_texts, "Embedding")
    ngram_share, frozen_temperature = head_fit.tune(sample_texts, embeddings, classes[sample], rng)
    provenance = {"rows": len(texts), "epochs": epochs, "ngram_share": ngram_share}
    if epochs:
        held = np.isin(sample, unseen)
        sums = class_sums(embeddings[~held], classes[sample][~held], len(names))
        objective = Objective(encoder, Prototypes(sums), recipe)
        blend = weight_blender(encoder)
        seen = np.setdiff1d(np.arange(len(texts)), unseen)
        seen_texts = [texts[row] for row in seen]
        fine_tune(objective, seen_texts, classes[seen], epochs, augment, checkpoint)

        trials = []
        for share in _BLENDS if len(unseen) else _BLENDS[:1]:
            blend(share)
            tried = _embed(encoder, sample_texts, "Checking")
            loss = head_fit.unseen_loss(sample_texts, tried, classes[sample], held, ngram_share)
            trials.append((loss, share, tried))
        _, provenance["blend"], tried = min(trials, key=lambda trial: trial[0])
        blend(provenance["blend"])
        rest = np.setdiff1d(np.arange(len(texts)), sample)
        embeddings = np.empty((len(texts), tried.shape[1]), np.float32)
        embeddings[sample] = tried
        embeddings[rest] = _embed(encoder, [texts[row] for row in rest], "Embedding")

    name_texts, name_classes = _names_as_examples(names, classes)
    head = head_fit.fit_head(
        texts + name_texts,
        np.vstack([embeddings, encoder.embed(name_texts)]),
        np.concatenate([classes, name_classes]),
        unseen,
        ngram_share=ngram_share,
        balance=recipe.balance,
        fallback_temperature=frozen_temperature,
        rng=rng,
    )
    words = count_words(texts) if recipe.repair else {}
    return Model(encoder, head, names, recipe, words, provenance)


def number_labels(labels: Sequence[Any]) -> tuple[list[Any], np.ndarray]:
    names = sorted(set(labels))
    require(len(names) > 1, f"Every row has the label {names[0]!r}. Training needs two classes.")
    require(
        len(names) <= MAX_CLASSES,
        f"There are {len(names):,} classes, and the limit is {MAX_CLASSES:,}. "
        "Is the right column used for the labels?",
    )
    numbers = {name: number for number, name in enumerate(names)}
    return names, np.array([numbers[label] for label in labels])


def load_encoder(texts: Sequence[str], recipe: Recipe, device: str) -> tuple[Recipe, Encoder]:
    """Settle which encoder to use, load it, and say how well it fits the texts."""
    place = choose_device(device)
    source = recipe.model or default_encoder(texts)
    encoder = Encoder.load(source, recipe.max_length, place)
    truncated, unknown_share = encoder.tokens.survey(texts, encoder.tokenizer.unk_token_id)
    if truncated:
        log.warning(
            "%s of %s texts will be truncated to %d tokens. --max-length changes that.",
            *(f"{truncated:,}", f"{len(texts):,}", encoder.tokens.max_length),
        )
    else:
        log.info("No text will be truncated: all fit %d tokens.", encoder.tokens.max_length)
    if unknown_share > 0.1:
        log.warning(
            "The encoder does not know %.0f%% of the tokens. Choose another with --model.",
            100 * unknown_share,
        )
    return replace(recipe, model=source), encoder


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


def _embed(encoder: Encoder, texts: list[str], title: str) -> np.ndarray:
    embeddings = encoder.embed(texts, title if texts else None)
    if not np.isfinite(embeddings).all():
        raise TrainingError(
            "The encoder puts out NaN, so no model was made. "
            "Lower the learning rate (--lr), or try another encoder."
        )
    return embeddings
