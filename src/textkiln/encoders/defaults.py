"""Choose an encoder that can read the texts."""

from collections.abc import Sequence

from textkiln.language import main_language
from textkiln.progress import log

ENGLISH_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


def default_encoder(texts: Sequence[str]) -> str:
    language = main_language(texts)
    if language == "en":
        log.info("The texts are English: using %s.", ENGLISH_ENCODER)
        return ENGLISH_ENCODER
    log.info("Not all texts are English (found %r): using %s.", language, MULTILINGUAL_ENCODER)
    return MULTILINGUAL_ENCODER
