"""Load an encoder for training, and say how well it fits the texts."""

from collections.abc import Sequence

import torch

from textkiln.classifier.recipe import Recipe
from textkiln.encoders.transformer import TransformerEncoder
from textkiln.progress import log


def load_encoder(
    source: str, recipe: Recipe, device: torch.device, plain: bool = False
) -> TransformerEncoder:
    encoder = TransformerEncoder.load(source, recipe.max_length, device, plain)
    encoder.windows = recipe.windows
    return encoder


def report_fit(encoder: TransformerEncoder, texts: Sequence[str]) -> None:
    windows, limit = encoder.windows, f"{encoder.windows * encoder.tokens.max_length:,}"
    truncated, unknown = encoder.tokens.survey(texts, windows, encoder.tokenizer.unk_token_id)
    if truncated:
        log.warning(
            "%s of %s texts will be truncated to %s tokens. %s changes that.",
            *(
                f"{truncated:,}",
                f"{len(texts):,}",
                limit,
                "--windows" if windows > 1 else "--max-length",
            ),
        )
    else:
        log.info("No text will be truncated: all fit %s tokens.", limit)
    if unknown > 0.1:
        advice = "Choose another with --model."
        log.warning("The encoder does not know %.0f%% of the tokens. %s", 100 * unknown, advice)
