"""The settings that decide what an annotation says."""

import re
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Literal, Self, get_args

from textkiln.errors import MissingExtraError, require

EngineName = Literal["stanza", "spacy"]
FormatName = Literal["jsonl", "conllu", "babylm", "parquet"]
Unit = Literal["line", "paragraph", "running"]


@dataclass(frozen=True)
class Settings:
    """What to annotate with.

    Parameters
    ----------
    engine
        By default Stanza if it is installed, unless the model is one of spaCy's.
    model
        For Stanza, a package such as default_accurate, or a folder of models. For spaCy, an
        installed pipeline or its folder.
    lang
        The language's code.
    parse
        Add constituency trees (Stanza only).
    dependencies
        Add each word's head and relation.
    entities
        Add named entities.
    max_tokens
        Cut longer records into pieces of at most this many tokens.
    tokenizer
        The Hugging Face tokenizer, by name or folder, that counts those tokens. By default words
        and punctuation marks are counted.
    fast
        Leave out spaCy's parser, which changes a few of its tags for the worse.
    """

    engine: EngineName | None = None
    model: str | None = None
    lang: str = "en"
    parse: bool = False
    dependencies: bool = False
    entities: bool = False
    max_tokens: int | None = None
    tokenizer: str | None = None
    fast: bool = False

    def resolved(self) -> Self:
        """Settle the engine and the model, and check that they can do what is asked."""
        require(self.engine in (None, "stanza", "spacy"), "The engine must be stanza or spacy.")
        require(self.max_tokens is None or self.max_tokens > 0, "`max_tokens=` must be 1 or more.")
        require(self.max_tokens or not self.tokenizer, "`tokenizer=` needs `max_tokens=`.")
        require(
            not (self.fast and self.dependencies), "`dependencies=True` cannot go with `fast=True`."
        )
        engine = self.engine or self._likely_engine()
        if not find_spec(engine):
            raise MissingExtraError(
                f"The {engine} engine is not installed. "
                f"Install the extra: pip install '.[{engine}]' in textkiln's folder."
            )
        require(
            engine == "stanza" or not self.parse,
            'spaCy has no constituency parser. Use `engine="stanza"`, or leave out `parse=True`.',
        )
        genre = "web" if self.lang in ("en", "zh") else "news"
        model = self.model or ("default" if engine == "stanza" else f"{self.lang}_core_{genre}_sm")
        if Path(model).is_dir():
            model = str(Path(model).resolve())
        else:
            require(re.fullmatch(r"[\w-]+", model), f"There is no folder of models at {model}.")
        return replace(self, engine=engine, model=model)

    def _likely_engine(self) -> EngineName:
        model = self.model or ""
        if re.fullmatch(r"[a-z]{2,3}_(core|dep|ent|sent)_\w+", model):
            return "spacy"
        if model and (Path(model) / "meta.json").is_file():
            return "spacy"
        return "spacy" if find_spec("spacy") and not find_spec("stanza") else "stanza"


@dataclass(frozen=True)
class Reading:
    """How the files are read.

    Parameters
    ----------
    unit
        What makes a record: a line, a paragraph between blank lines, or a stretch of running
        text that ends where a line ends a sentence.
    text
        Read the files as tables, and annotate this column.
    keep
        A table's columns to carry into the output. For CoNLL-U, the columns to leave as given,
        such as upos, or all.
    sheet
        The sheet to read, in a workbook with several.
    encoding
        Of text files; UTF-8 by default.
    """

    unit: Unit = "line"
    text: str | None = None
    keep: tuple[str, ...] | None = None
    sheet: str | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        require(self.unit in get_args(Unit), "The unit must be line, paragraph or running.")
