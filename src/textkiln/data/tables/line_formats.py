"""Formats with one text a line: plain, and fastText's."""

import json
import re
from collections.abc import Iterator

from textkiln.data.tables.table import Row, Table
from textkiln.data.tables.text_file import TextFile
from textkiln.errors import require

# As in fastText, a label is any word with this start, and only ASCII spaces end a word.
FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S*)", re.ASCII)


def read_plain(file: TextFile) -> Table:
    def rows() -> Iterator[Row]:
        for number, line in enumerate(file.lines(), start=1):
            yield number, [line.rstrip("\r\n")] if line.strip() else []

    return Table(file.name, ["text"], rows)


def read_fasttext(file: TextFile) -> Table:
    def rows() -> Iterator[Row]:
        for number, line in enumerate(file.lines(), start=1):
            labels = list(dict.fromkeys(FASTTEXT_LABEL.findall(line)))
            require(
                not any(re.search("[,;].", label) for label in labels),
                f"{file.name}, line {number} has a separator within its label. Put a space after "
                "each label; or, if this is a CSV file, add a header such as label,text.",
            )
            cell = json.dumps(labels, ensure_ascii=False) if labels[1:] else "".join(labels)
            yield number, [FASTTEXT_LABEL.sub("", line).strip(), cell]

    return Table(file.name, ["text", "label"], rows, format="fastText")
