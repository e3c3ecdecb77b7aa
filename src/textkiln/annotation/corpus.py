"""`annotate_files`: a corpus on disk, in parallel and resumably."""

import os
from collections.abc import Iterable
from pathlib import Path

from textkiln._support.progress import reporting
from textkiln.annotation.launch import Rank
from textkiln.annotation.runner import Run
from textkiln.annotation.settings import EngineName, FormatName, Reading, Settings, Unit
from textkiln.annotation.summary import Summary

Place = str | os.PathLike[str]


def annotate_files(
    inputs: Place | Iterable[Place],
    out: Place,
    *,
    format: FormatName = "jsonl",
    engine: EngineName | None = None,
    model: Place | None = None,
    lang: str = "en",
    parse: bool = False,
    dependencies: bool = False,
    entities: bool = False,
    fast: bool = False,
    max_tokens: int | None = None,
    tokenizer: str | None = None,
    unit: Unit = "line",
    text: str | None = None,
    keep: str | Iterable[str] = (),
    sheet: str | None = None,
    encoding: str | None = None,
    workers: int | None = None,
    ray: str | None = None,
    device: str = "auto",
    retry_failed: bool = False,
    verbose: bool = False,
) -> Summary:
    """Do what ``textkiln annotate`` does. The same call again finishes a run that was stopped.

    The keywords from `engine` to `tokenizer` are those of `annotate`.

    Args:
        inputs: Files and folders: text, CoNLL-U or tables, compressed or not.
        out: The folder to write to, one file for each input file.
        format: jsonl, conllu, babylm or parquet.
        unit: What makes a record of a text file: a line, a paragraph or running text.
        text: Read the files as tables, and annotate this column.
        keep: A table's columns to carry into the output, or CoNLL-U's columns to leave as given.
        sheet: The sheet to read, in a workbook with several.
        encoding: Of text files; UTF-8 by default.
        workers: Processes; by default one for each GPU or core.
        ray: The address of a Ray cluster to run the workers on.
        device: auto, cpu, cuda or mps.
        retry_failed: Try the records that failed in an earlier run again.
        verbose: Show messages and progress on standard error.

    Examples:
        >>> summary = annotate_files("books", "tagged", unit="paragraph")  # doctest: +SKIP
        >>> summary.files[0].output, summary.words_per_second  # doctest: +SKIP
    """
    paths = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    layers = (parse, dependencies, entities, max_tokens, tokenizer, fast)
    settings = Settings(engine, os.fspath(model) if model else None, lang, *layers).resolved()
    kept = (keep,) if isinstance(keep, str) else tuple(keep or ())
    reading = Reading(unit, text, kept or None, sheet, encoding)
    run = Run(settings, reading, format, device, workers, ray, retry_failed)
    with reporting(verbose):
        return run(list(map(Path, paths)), Path(out), Rank.from_environment())
