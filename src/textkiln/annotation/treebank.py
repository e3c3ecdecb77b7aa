"""Read CoNLL-U, whose sentences and words are given."""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

from textkiln.annotation.alignment import place_words
from textkiln.annotation.records import Token, Word
from textkiln.errors import InputError, require

COLUMNS = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
LAYERS = COLUMNS[2:9]
SUFFIXES = (".conllu", ".conllup", ".cupt")
TEXT_COMMENT = re.compile(r"#\s*text\s*=\s?(.*)")

_PLUS = re.compile(r"#\s*global\.columns\s*=(.*)")
_SYNTAX = {"head", "deprel", "deps"}
_ID = re.compile(r"([0-9]{1,9})(?:([-.])([0-9]{1,9}))?")
_FIRST_WORD = re.compile(r"1(-\d+)?(\t[^\t]+){9}\s*")


def looks_like_conllu(lines: Iterable[str]) -> bool:
    rows = (line for line in islice(lines, 200) if line.strip() and not line.startswith("#"))
    return bool(_FIRST_WORD.fullmatch(next(rows, "")))


def without_plus(lines: Iterable[str], path: Path) -> Iterator[str]:
    """CoNLL-U Plus names its columns in its first line. Those that CoNLL-U lacks go into MISC."""
    names, words = list[str](), 0
    for number, line in enumerate(lines, start=1):
        if found := _PLUS.match(line):
            names, line = found[1].split(), ""
            require("FORM" in names, f"{path}, line {number} names no column FORM.")
        elif not line.strip():
            words = 0
        elif names and not line.startswith("#"):
            cells, words = line.rstrip().split("\t"), words + 1
            widths = f"{len(cells)} columns, and its first line names {len(names)}"
            require(len(cells) == len(names), f"{path}, line {number} has {widths}.")
            row = {"ID": str(words)} | dict(zip(names, cells, strict=True))
            *known, misc = (row.pop(name.upper(), "_") for name in COLUMNS)
            more = [f"{name}={cell.replace('|', ';')}" for name, cell in row.items() if cell != "_"]
            line = "\t".join([*known, "|".join([misc] * (misc != "_") + more) or "_"])
        yield line


def kept_layers(names: Collection[str]) -> frozenset[str]:
    """A head, its relation and the enhanced graph only make sense together."""
    wanted = {part.strip().lower() for name in names for part in name.split(",")}
    unknown = sorted(wanted - {*COLUMNS, "all"})
    require(
        not unknown, f"CoNLL-U has no column {unknown}. `keep=` takes all, {', '.join(LAYERS)}."
    )
    wanted |= _SYNTAX if wanted & _SYNTAX else set()
    return frozenset(LAYERS if "all" in wanted else wanted & set(LAYERS))


def sentence_blocks(lines: Iterable[str], path: Path) -> Iterator[tuple[int, str]]:
    """Each sentence's first line number and its lines. Comments wait for the next sentence."""
    block: list[str] = []
    first = words = covered = 0
    for number, line in enumerate(chain(lines, [""]), start=1):
        if line.strip():
            first = first if block else number
            block.append(line := line.rstrip("\r\n"))
            if not line.startswith("#"):
                words, covered = _checked(line, words, covered, f"{path}, line {number}")
        elif words:
            require(covered <= words, f"{path}, line {first}: a multi-word token lacks words.")
            yield first, "\n".join(block)
            block, words, covered = [], 0, 0
    require(not block, f"{path}, line {first} begins a sentence that has no words.")


def _checked(line: str, words: int, covered: int, place: str) -> tuple[int, int]:
    """The sentence's words so far, and the last one that a multi-word token covers."""
    cells = line.rstrip().split("\t")
    if len(cells) != len(COLUMNS) or not cells[1].strip():
        raise InputError(
            f"{place} is not CoNLL-U: a word has 10 filled columns, with tabs between."
        )
    found = _ID.fullmatch(cells[0])
    if found and found[2] == ".":
        return words, covered
    if not found or int(found[1]) != words + 1:
        raise InputError(
            f"{place} has the id {cells[0][:20]!r} where {words + 1} is due. "
            "Number each sentence's words from 1, and end it with a blank line."
        )
    if not found[2]:
        return words + 1, covered
    require(covered <= words < int(found[3]) - 1, f"{place} has an impossible range of words.")
    return words, int(found[3])


@dataclass(frozen=True)
class Given:
    """One sentence of a treebank."""

    comments: list[str]
    rows: list[list[str]]

    @classmethod
    def read(cls, block: str) -> "Given":
        lines = block.split("\n")
        rows = (line.rstrip().split("\t") for line in lines if not line.startswith("#"))
        return cls([line for line in lines if line.startswith("#")], list(rows))

    @property
    def is_annotated(self) -> bool:
        return any(cell != "_" for row in self.rows for cell in row[2:9])

    def tokens(self, keep: Collection[str]) -> tuple[str, list[Token]]:
        """The text, and the tokens in it. Their words have the values of the `keep` columns."""
        heads = [row[6] for row in self.rows if row[0].isdigit()]
        if not all(head.isascii() and head.isdigit() for head in heads):
            keep = set(keep) - {"head", "deprel"}
        tokens: list[Token] = []
        spaced, covered = "", 0
        for row in self.rows:
            first, _, last = row[0].partition("-")
            if first.isdigit() and int(first) > covered:
                covered = int(last or first)
                tokens.append(Token(row[1].strip(), 0, []))
                spaced += tokens[-1].text + " " * ("SpaceAfter=No" not in row[9].split("|"))
            if row[0].isdigit():
                tokens[-1].words.append(_word(row, keep))
        stated = [found[1] for line in self.comments if (found := TEXT_COMMENT.match(line))]
        return next(text for text in (*stated, spaced.rstrip()) if _find(tokens, text)), tokens


def _word(row: list[str], keep: Collection[str]) -> Word:
    lemma, upos, xpos, feats, head, deprel = (
        cell if name in keep and cell != "_" else None
        for name, cell in zip(LAYERS, row[2:8], strict=False)
    )
    tags = (lemma, upos, xpos, feats)
    return Word(int(row[0]), row[1], *tags, 0, 0, None if head is None else int(head), deprel)


def _find(tokens: list[Token], text: str) -> bool:
    """Give the tokens their places, if the text is just these with spaces between."""
    position = 0
    for token in tokens:
        token.start = text.find(token.text, position)
        if token.start < 0 or text[position : token.start].strip():
            return False
        position = place_words(token.words, text, token.start, token.end)
    return not text[position:].strip()
