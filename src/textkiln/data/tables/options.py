"""What a user can say about how a table is read."""

from dataclasses import dataclass

from textkiln.data.tables.spellings import Case


@dataclass(frozen=True)
class TableOptions:
    """How to read a table.

    Parameters
    ----------
    text
        The column of texts, if that is not obvious. Repeat it to join several columns.
    sheet
        The sheet to read, in a workbook with several.
    encoding
        The encoding of a text file, such as utf-8 or gbk. Detected when left out.
    label_case
        Whether labels that differ only in letter case stay apart. Needed if both have many rows.
    """

    text: tuple[str, ...] | None = None
    sheet: str | None = None
    encoding: str | None = None
    label_case: Case = None
