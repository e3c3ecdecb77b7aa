"""Load an encoder for training, and say how well it fits the texts."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from textkiln._support.devices import choose_device
from textkiln._support.inputs import note_input
from textkiln._support.manifest import undamaged
from textkiln._support.progress import log
from textkiln.encoders.base import Encoder
from textkiln.encoders.pair import Pair, equal_scales
from textkiln.encoders.reach import START, Reach
from textkiln.encoders.sample_texts import SAMPLE_TEXTS
from textkiln.encoders.transformer import TransformerEncoder
from textkiln.errors import InputError, require
from textkiln.fitting.recipe import Recipe


def load_encoder(
    source: str,
    recipe: Recipe,
    device: torch.device,
    plain: bool = False,
    reach: Reach | None = None,
) -> TransformerEncoder:
    """`reach` is a stored model's or run's. Without it, a plain encoder reads texts' starts."""
    note_input(Path(source))
    with undamaged(Path(source)):  # The encoder may be a model's.
        encoder = TransformerEncoder.load(source, recipe.max_length, device, plain)
    encoder.windows, encoder.reach = recipe.windows, reach or (START if plain else recipe.reach)
    return encoder


def load_each(
    sources: Sequence[str], recipe: Recipe, device: torch.device, reach: Reach | None = None
) -> list[tuple[str, Any]]:
    """With their names. Going on without one would make another model than the command does."""
    try:
        return [(source, load_encoder(source, recipe, device, reach=reach)) for source in sources]
    except InputError as error:
        if len(sources) == 1:
            raise
        raise InputError(f"{error} To go on without it, name the others with --model.") from error


def load_frozen(
    sources: Sequence[str], recipe: Recipe, device: str
) -> tuple[tuple[str, ...], Encoder]:
    """One encoder, or two side by side where no labels can choose between them; and their names."""
    sources = list(dict.fromkeys(sources))
    require(len(sources) <= 2, "Give --model once or twice here: the encoders are used together.")
    names, encoders = zip(*load_each(sources, recipe, choose_device(device)), strict=True)
    log.info("The encoder is %s.", " + ".join(names))
    if len(encoders) == 1:
        return names, encoders[0]
    return names, Pair(encoders, equal_scales([e.embed(SAMPLE_TEXTS) for e in encoders]))


def report_fit(encoder: TransformerEncoder, texts: Sequence[str]) -> None:
    limit = f"{encoder.windows * encoder.tokens.max_length:,} tokens"
    if long := sum(map(encoder.overflowing(texts).__contains__, texts)):
        log.warning(
            "%s of %s texts are too long to read whole, so %s %s are read. %s changes that.",
            f"{long:,}",
            f"{len(texts):,}",
            limit,
            "spread over each" if encoder.reach.spread else "from the start of each",
            "--windows" if encoder.windows > 1 else "--max-length",
        )
    else:
        log.info("No text will be truncated: all fit %s.", limit)
    unknown = encoder.tokens.unknown_share(texts, encoder.tokenizer.unk_token_id)
    if unknown > 0.1:
        advice = "Choose another with --model."
        log.warning("The encoder does not know %.0f%% of the tokens. %s", 100 * unknown, advice)
