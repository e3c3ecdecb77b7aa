"""The encoders to try for a set of texts."""

from textkiln.progress import log

ENGLISH_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
# Twice as slow, and far better where tone or form matters more than topic.
OTHER_ENGLISH_ENCODERS = ("intfloat/e5-small-v2",)


def default_candidates(language: str) -> list[str]:
    if language == "en":
        return [ENGLISH_ENCODER, *OTHER_ENGLISH_ENCODERS]
    log.info("Not all texts are English (found %r).", language)
    return [MULTILINGUAL_ENCODER]


def default_encoder(language: str) -> str:
    """One that follows from the language alone, for when sites must agree."""
    log.info("The encoder is %s.", name := default_candidates(language)[0])
    return name
