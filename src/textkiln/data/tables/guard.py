"""The apostrophe that keeps a spreadsheet from running a cell of a CSV or TSV as a formula.

A cell that looks guarded already gets one more, so `unguarded` undoes `guarded` exactly.
"""

import re

_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@]")
_NUMBER = re.compile(r"[+-]?\d+([.,]\d+)?([eE][+-]?\d+)?")


def guarded(cell: str) -> str:
    if not _runs(bare := cell.lstrip("'")):
        return cell
    marks = len(cell) - len(bare)
    # People type '-' in a pair of quotes, so that form stands for itself, and -' takes two marks.
    if cell.endswith("'") and marks < 2:
        return cell if marks else "''" + cell
    return "'" + cell


def unguarded(cell: str) -> str:
    if cell[:1] != "'" or not _runs(bare := cell.lstrip("'")):
        return cell
    marks = len(cell) - len(bare)
    if cell.endswith("'") and marks < 3:
        return cell if marks == 1 else bare
    return cell[1:]


def _runs(cell: str) -> bool:
    """A signed number is no formula."""
    return bool(_FORMULA.match(cell)) and not _NUMBER.fullmatch(cell)
