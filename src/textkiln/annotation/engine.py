"""What an engine is asked, and how one is loaded and identified."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Protocol

from textkiln._support.storage import file_checksum
from textkiln.annotation.records import Draft, Token
from textkiln.annotation.settings import Settings


class Engine(Protocol):
    most_tokens: int  # of a sentence that it is given

    def __call__(self, texts: Sequence[str], parse: bool) -> list[list[Draft]]: ...

    def fill(self, sentences: Sequence[list[Token]], parse: bool) -> list[Draft]:
        """A draft for each, with just its words, numbered from 1."""


def load_engine(settings: Settings, device: str, worker: int = 0) -> Engine:
    if settings.engine == "spacy":
        from textkiln.annotation.spacy_engine import SpacyEngine

        return SpacyEngine(settings, device, worker)
    from textkiln.annotation.stanza_engine import StanzaEngine

    return StanzaEngine(settings, device, worker)


def needs_download(settings: Settings) -> bool:
    named_stanza = settings.engine == "stanza" and not Path(str(settings.model)).is_dir()
    return named_stanza or settings.tokenizer is not None


def model_identity(settings: Settings) -> dict[str, str | None]:
    """Changes whenever the engine or the model does."""
    model = str(settings.model)
    identity: dict[str, str | None] = {"engine": version(str(settings.engine)), "model": None}
    if Path(model).is_dir():
        folder = Path(model) / settings.lang if settings.engine == "stanza" else Path(model)
        digest = hashlib.sha256()
        for path in sorted(path for path in folder.rglob("*") if path.is_file()):
            digest.update(bytes.fromhex(file_checksum(path)))
        identity["model"] = digest.hexdigest()
    elif settings.engine == "spacy":
        with suppress(PackageNotFoundError):  # Loading the model will say so, with the fix.
            identity["model"] = version(model)
    return identity
