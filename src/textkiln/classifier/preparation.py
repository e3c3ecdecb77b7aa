"""What central and federated training both do first: number the labels, and load the encoder."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from textkiln.classifier.recipe import Recipe
from textkiln.devices import choose_device
from textkiln.encoders.defaults import default_encoder
from textkiln.encoders.transformer import TransformerEncoder
from textkiln.errors import require
from textkiln.progress import log
from textkiln.training.labels import MAX_CLASSES, sorted_classes


def number_labels(labels: Sequence[Any]) -> tuple[list[Any], np.ndarray]:
    names, classes = sorted_classes(labels)
    require(len(names) > 1, f"Every row has the label {names[0]!r}. Training needs two classes.")
    require(
        len(names) <= MAX_CLASSES,
        f"There are {len(names):,} classes, and the limit is {MAX_CLASSES:,}. "
        "Is the right column used for the labels?",
    )
    return names, classes


def load_encoder(
    texts: Sequence[str], recipe: Recipe, device: str
) -> tuple[Recipe, TransformerEncoder]:
    """Settle which encoder to use, load it, and say how well it fits the texts."""
    place = choose_device(device)
    source = recipe.model or default_encoder(texts)
    encoder = TransformerEncoder.load(source, recipe.max_length, place)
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
