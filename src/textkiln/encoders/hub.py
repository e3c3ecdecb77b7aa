"""An encoder's files, from a folder, the Hugging Face cache or the Hub.

Many of them are optional, and an encoder that loads without one gives other vectors. transformers
takes a failed request for a missing file, so it is only ever shown a folder that is complete.
"""

import json
import os
from contextlib import suppress
from functools import partial
from pathlib import Path

import huggingface_hub as hub
from huggingface_hub import constants
from huggingface_hub.errors import (
    CachedRepoTreeNotFoundError,
    LocalEntryNotFoundError,
    RemoteEntryNotFoundError,
)

from textkiln._support.progress import log
from textkiln.encoders.defaults import PINS
from textkiln.encoders.sentence_transformers import Find
from textkiln.errors import InputError, first_line, require

# For a program that imported the library before textkiln could set the variable.
if os.environ.get("HF_HUB_DISABLE_TELEMETRY") == "1":
    constants.HF_HUB_DISABLE_TELEMETRY = True

_CONFIG = "config.json"
_WEIGHTS = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
_TOKENIZER_SETTINGS = ("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json")
_VOCABULARIES = (
    "vocab.txt",
    "vocab.json",
    "sentencepiece.bpe.model",
    "spiece.model",
    "spm.model",
    "tokenizer.model",
)


def locate(source: str | Path, revision: str | None) -> tuple[Path, Find, str | None]:
    """The folder with the weights and tokenizer, a way to the other files, and their revision."""
    if (folder := Path(source)).is_dir():
        return folder, partial(_in_folder, folder), None
    require(not folder.is_absolute() and not folder.exists(), "it is not a folder.")
    repository = _Repository(str(source), revision)
    return (folder := repository.snapshot()), repository.find, folder.name


def _in_folder(folder: Path, name: str) -> Path | None:
    # A broken link, as in a copy of a cache's folder, is a file that cannot be read.
    return folder / name if os.path.lexists(folder / name) else None


class _Repository:
    """At one revision: the given one, or else the cached one, or else the latest."""

    def __init__(self, name: str, revision: str | None) -> None:
        self._name, self._revision, self._reached = name, revision or "main", False
        pinned, lacks = PINS.get(name, (None, ()))
        self._lacks = lacks if revision == pinned else ()

    def snapshot(self) -> Path:
        config = self._needed(_CONFIG)
        self._revision = config.parent.name
        for name in _TOKENIZER_SETTINGS:
            self.find(name)
        if not self.find("tokenizer.json"):
            vocabulary = self._any_of(_VOCABULARIES)
            if vocabulary and vocabulary.suffix == ".json":
                self.find("merges.txt")
        weights = self._any_of(_WEIGHTS)
        if weights and weights.suffix == ".json":
            for shard in sorted(set(json.loads(weights.read_bytes())["weight_map"].values())):
                self._needed(shard)
        return config.parent

    def find(self, name: str) -> Path | None:
        if isinstance(cached := self._cached(name), str):
            return Path(cached)
        if cached or name in self._lacks or self._is_unlisted(name):
            return None
        try:
            return self._download(name)
        except Exception as error:  # The client passes on its HTTP library's errors too.
            raise InputError(
                f"its {name} is not in the cache, and the Hugging Face Hub did not give it "
                f"({first_line(error.__cause__ or error)[:200]})."
            ) from error

    def _needed(self, name: str) -> Path:
        if not (file := self.find(name)):
            raise InputError(f"it lacks {name}.")
        return file

    def _any_of(self, names: tuple[str, ...]) -> Path | None:
        cached_first = sorted(names, key=lambda name: not isinstance(self._cached(name), str))
        return next(filter(None, map(self.find, cached_first)), None)

    def _cached(self, name: str) -> object:
        """A path; a mark, if the Hub has said that there is no such file; or None."""
        return hub.try_to_load_from_cache(self._name, name, revision=self._revision)

    def _is_unlisted(self, name: str) -> bool:
        with suppress(CachedRepoTreeNotFoundError):
            listed = hub.get_cached_repo_tree(self._name, revision=self._revision)
            return all(file.path != name for file in listed)
        return False

    def _download(self, name: str) -> Path | None:
        try:
            if not self._reached:
                # One try, since a download would go on retrying when there is no network.
                hub.get_hf_file_metadata(
                    hub.hf_hub_url(self._name, _CONFIG, revision=self._revision)
                )
                self._reached = True
                log.info("Downloading %s.", self._name)
            return Path(hub.hf_hub_download(self._name, name, revision=self._revision))
        except RemoteEntryNotFoundError:
            return None
        except LocalEntryNotFoundError:
            # Mirrors refuse a missing file without saying why. This caches the list of files.
            hub.snapshot_download(self._name, revision=self._revision, allow_patterns=_CONFIG)
            if self._is_unlisted(name):
                return None
            raise
