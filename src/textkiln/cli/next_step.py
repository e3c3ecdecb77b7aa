"""The likely next command, with which a result ends."""

import shlex
from pathlib import Path

from textkiln._support.progress import printable
from textkiln.data.tables.options import TableOptions


def print_next(purpose: str, *words: object) -> None:
    """A word in capitals stands for a file or a name that only the user knows."""
    command = shlex.join(["textkiln", *map(_typed, words)])
    print(f"\nNext, {purpose}:\n  {printable(command)}")


def print_evaluate(model: Path) -> None:
    print_next("score it on rows that it has not seen", "evaluate", model, "TEST.csv")


def reading_flags(reading: TableOptions, label: str | None, separator: str | None) -> list[str]:
    """For the next command to read a table as this one did."""
    given = {"label": label, "label-separator": separator}
    given |= {"sheet": reading.sheet, "encoding": reading.encoding}
    flags = [f"--{flag}={value}" for flag, value in given.items() if value]
    return [*(f"--text={name}" for name in reading.text or ()), *flags]


def _typed(word: object) -> str:
    if not isinstance(word, Path) or not str(word).startswith("-"):
        return str(word)
    return "DATA" if str(word) == "-" else f"./{word}"  # Standard input cannot be read again.
