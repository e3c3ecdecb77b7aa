"""Load pretrained encoders, and say how well one fits the texts."""

from collections.abc import Sequence
from pathlib import Path

from textkiln._support.devices import choose_device
from textkiln._support.inputs import note_input
from textkiln._support.manifest import undamaged
from textkiln._support.progress import log
from textkiln.encoders.combined import Combined, equal_scales
from textkiln.encoders.remembering import Remembering
from textkiln.encoders.sample_texts import SAMPLE_TEXTS
from textkiln.encoders.spec import EncoderSpec
from textkiln.encoders.transformer import TransformerEncoder
from textkiln.errors import InputError, require


def load_encoder(spec: EncoderSpec, device: str) -> TransformerEncoder:
    note_input(Path(spec.source))
    with undamaged(Path(spec.source)):  # The encoder may be a model's.
        return TransformerEncoder.load(spec, choose_device(device))


def load_each(specs: Sequence[EncoderSpec], device: str) -> list[TransformerEncoder]:
    return [(load_extra if specs[1:] else load_encoder)(spec, device) for spec in specs]


def load_extra(spec: EncoderSpec, device: str) -> TransformerEncoder:
    """One of several. Going on without it would make another model than elsewhere."""
    choose_device(device)  # A wrong one is no encoder's fault.
    try:
        return load_encoder(spec, device)
    except InputError as error:
        raise InputError(f"{error} To go on without it, name the others with `model=`.") from error


def load_frozen(specs: Sequence[EncoderSpec], device: str) -> Remembering:
    """One encoder, or two side by side where no labels can choose between them."""
    require(len(specs) <= 2, "Give `model=` one encoder or two here: they are used together.")
    encoders = load_each(specs, device)
    log.info("The encoder is %s.", " + ".join(spec.source for spec in specs))
    if len(encoders) == 1:
        return Remembering(encoders[0])
    return Remembering(Combined(encoders, equal_scales([e.embed(SAMPLE_TEXTS) for e in encoders])))


def report_fit(encoder: TransformerEncoder, texts: Sequence[str]) -> None:
    limit = f"{encoder.spec.windows * encoder.tokens.max_length:,} tokens"
    if long := sum(map(encoder.overflowing(texts).__contains__, texts)):
        log.warning(
            "%s of %s texts are too long to read whole, so %s %s are read. %s changes that.",
            f"{long:,}",
            f"{len(texts):,}",
            limit,
            "spread over each" if encoder.reach.spread else "from the start of each",
            "`windows=`" if encoder.spec.windows > 1 else "`max_length=`",
        )
    else:
        log.info("No text will be truncated: all fit %s.", limit)
    unknown = encoder.tokens.unknown_share(texts, encoder.tokenizer.unk_token_id)
    if unknown > 0.1:
        advice = "Choose another with `model=`."
        log.warning("The encoder does not know %.0f%% of the tokens. %s", 100 * unknown, advice)
