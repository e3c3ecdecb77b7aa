"""fastText's format: a text a line, with its labels among its words."""

import json
import re
from collections.abc import Iterator

from textkiln.data.tables.formats.base import Source
from textkiln.data.tables.formats.delimited import sniff
from textkiln.data.tables.table import Row, Table
from textkiln.errors import require

# As in fastText, a label is any word with this start, and only ASCII spaces end a word.
_LABEL = re.compile(r"(?<!\S)__label__(\S*)", re.ASCII)
_UP_TO_A_TAB = re.compile(r"(?<!\S)__label__([^\t]{1,200}?(?=\t| +__label__)|\S*)", re.ASCII)


def read(source: Source) -> Table | None:
    if not _is_fasttext(source):
        return None

    # Where a tab always ends the labels, a space within one is part of its name.
    lines = [line for line in source.start.split("\n")[:-1] if "__label__" in line]
    is_tabbed = len(lines) > 1 and all(re.match(r"__label__[^\t]{1,200}\t", own) for own in lines)
    pattern = _UP_TO_A_TAB if is_tabbed else _LABEL

    def rows() -> Iterator[Row]:
        for number, line in enumerate(source.text.lines(), start=1):
            labels = list(dict.fromkeys(pattern.findall(line)))
            require(
                not any(re.search(r"[,;]\S", label) for label in labels),
                f"{source.name}, line {number} has a separator within its label. Put a space after "
                "each label; or, if this is a CSV file, add a header such as label,text.",
            )
            cell = json.dumps(labels, ensure_ascii=False) if labels[1:] else "".join(labels)
            yield number, [pattern.sub("", line).strip(), cell]

    return Table(source.name, ["text", "label"], rows, format="fastText")


def _is_fasttext(source: Source) -> bool:
    if _LABEL.search(source.start.partition("\n")[0]):
        return True
    if "\n__label__" not in source.start:
        return False
    # The first line is a text with no label, or else a table's header.
    dialect = sniff(source)
    regular = len(dialect.header.cells) > 1 and dialect.header.fit == 1
    return not (regular or dialect.is_evident(source.expected))
