"""Synonyms from WordNet's database files, or from a user's list."""

import os
import re
from collections import defaultdict
from collections.abc import Callable
from functools import cache
from pathlib import Path

from textkiln.data.tables.text_file import TextFile
from textkiln.errors import InputError, require

# From a lemma and its UPOS tag to other lemmas.
Thesaurus = Callable[[str, str], list[str]]

_WORDNET_FILES = {"NOUN": "noun", "VERB": "verb", "ADJ": "adj", "ADV": "adv"}


def read_list(path: Path) -> Thesaurus:
    require(path.is_file(), f"There is no file of synonyms at {path}.")
    others: dict[str, list[str]] = defaultdict(list)
    for number, line in enumerate(TextFile.open(path, str(path), None).lines(), start=1):
        group = [word for cell in re.split("[,;\t，]", line) if (word := cell.strip().strip('"'))]
        require(
            len(group) != 1, f"{path}, line {number} has one entry. Separate synonyms by commas."
        )
        for word in group:
            others[word.lower()] += [other.lower() for other in group if other != word]
    return lambda lemma, _: others.get(lemma, [])


def find_wordnet(given: str | None) -> Path:
    usual = [os.environ.get("WNSEARCHDIR"), "/usr/share/wordnet", "~/nltk_data/corpora/wordnet"]
    for folder in filter(None, [given] if given else usual):
        if (path := Path(folder).expanduser()).joinpath("index.noun").is_file():
            return path
    raise InputError(
        f"WordNet is not {f'in {given}' if given else 'installed'}. Install Debian's wordnet-base, "
        "or give `synonyms=` its folder or a list of your own."
    )


def read_wordnet(folder: Path) -> Thesaurus:
    """Words whose commonest sense is the same, since rarer senses change what a text means."""

    @cache
    def by_first_sense(kind: str) -> dict[str, list[str]]:
        groups = defaultdict(list)
        for line in (folder / f"index.{kind}").read_text("utf-8").splitlines():
            fields = line.split()
            if not line.startswith(" ") and fields[0].isalpha() and len(fields[0]) > 2:
                groups[fields[-int(fields[2])]].append(fields[0])
        return {
            word: [w for w in group if w != word] for group in groups.values() for word in group
        }

    def synonyms(lemma: str, upos: str) -> list[str]:
        return by_first_sense(_WORDNET_FILES[upos]).get(lemma, []) if upos in _WORDNET_FILES else []

    return synonyms
