"""The encoders that textkiln knows, and which of them to try for a set of texts."""

import re
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import Any

from textkiln._support.progress import log
from textkiln.encoders.spec import EncoderSpec

ENGLISH_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
# Twice as slow, and far better where tone or form matters more than topic.
OTHER_ENGLISH_ENCODERS = ("intfloat/e5-small-v2",)
# It learnt whether one text follows from another, and knows more of grammar than of topics.
ENTAILMENT_ENCODER = "cross-encoder/nli-deberta-v3-xsmall"
OPINION = "The {} is good."  # Most labels of a span say what the text thinks of it.
# Four to eight times as slow as those, for fits that can afford it.
BASE_ENGLISH_ENCODERS = ("intfloat/e5-base-v2", "sentence-transformers/all-mpnet-base-v2")
BASE_MULTILINGUAL_ENCODER = "sentence-transformers/paraphrase-multilingual-mpnet-base-v2"
BASE_ENTAILMENT_ENCODER = "cross-encoder/nli-deberta-v3-base"
BASE_WEIGHTS = 85.1e6  # besides the table of words

_LACKS_USAGE = ("modules.json", "config_sentence_transformers.json", "sentence_bert_config.json")
# The revision of each, so that results do not change with the Hub; and the files that it lacks.
PINS: dict[str, tuple[str, tuple[str, ...]]] = {
    ENGLISH_ENCODER: ("1110a243fdf4706b3f48f1d95db1a4f5529b4d41", ("added_tokens.json",)),
    MULTILINGUAL_ENCODER: ("e8f8c211226b894fcb81acc59f3b34ba3efd5f42", ("added_tokens.json",)),
    "intfloat/e5-small-v2": (
        "ffb93f3bd4047442299a41ebb6fa998a38507c52",
        ("added_tokens.json", "config_sentence_transformers.json"),
    ),
    ENTAILMENT_ENCODER: ("a150876415327c80daeff35ca6f68f5ed8cf5c24", _LACKS_USAGE),
    "intfloat/e5-base-v2": (
        "f52bf8ec8c7124536f0efb74aca902b2995e5bcd",
        ("added_tokens.json", "config_sentence_transformers.json"),
    ),
    "sentence-transformers/all-mpnet-base-v2": (
        "e8c3b32edf5434bc2275fc9bab85f82640a19130",
        ("added_tokens.json",),
    ),
    BASE_MULTILINGUAL_ENCODER: ("4328cf26390c98c5e3c738b4460a05b95f4911f5", ("added_tokens.json",)),
    BASE_ENTAILMENT_ENCODER: ("6c749ce3425cd33b46d187e45b92bbf96ee12ec7", _LACKS_USAGE),
}
_SHORT = 800  # characters
# E5's model cards ask for this on every text to classify, and their files do not say so.
_PROMPTS = {r"intfloat/(multilingual-)?e5-(small|base|large)(-v2)?": "query: "}


def spec_for(source: str, **settings: Any) -> EncoderSpec:
    """With what is known of that name, unless it is a folder here."""
    if Path(source).is_dir():
        return EncoderSpec(source, **settings)
    prompt = next((text for name, text in _PROMPTS.items() if re.fullmatch(name, source)), "")
    return EncoderSpec(source, PINS.get(source, (None,))[0], prompt=prompt, **settings)


def default_candidates(language: str) -> list[str]:
    if language == "en":
        return [ENGLISH_ENCODER, *OTHER_ENGLISH_ENCODERS]
    log.info("Not all texts are English (found %r).", language)
    return [MULTILINGUAL_ENCODER]


def base_candidates(language: str) -> Sequence[str]:
    return BASE_ENGLISH_ENCODERS if language == "en" else [BASE_MULTILINGUAL_ENCODER]


def is_short(texts: Sequence[str]) -> bool:
    """Whether an entailment model, which learnt from single sentences, can be of use."""
    return median(map(len, texts)) <= _SHORT


def default_encoder(language: str) -> str:
    """One that follows from the language alone, for when sites must agree."""
    log.info("The encoder is %s.", name := default_candidates(language)[0])
    return name
