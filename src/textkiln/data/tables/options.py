"""What a user can say about how a table is read."""

from dataclasses import dataclass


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
    """

    text: tuple[str, ...] | None = None
    sheet: str | None = None
    encoding: str | None = None
