"""Data frames of any library that narwhals knows, such as pandas and polars."""

from collections.abc import Sequence
from typing import Any

from textkiln.errors import require


def column_names(rows: Any) -> list[str]:
    """Empty unless it is a frame whose columns have names."""
    frame = _frame(rows)
    names = [] if frame is None else frame.columns
    return names if all(isinstance(name, str) for name in names) else []


def frame_rows(rows: Any, wanted: Sequence[str] = ()) -> Any:
    """A frame's rows as tuples, of the `wanted` columns if it has them. All else stays as it is."""
    if (frame := _frame(rows)) is None:
        return rows
    names = frame.columns
    if wanted and set(wanted) <= set(names):
        return frame.select(*wanted).rows()
    renamed = len(names) == len(wanted) and set(names).isdisjoint(wanted)
    require(
        renamed or not wanted,
        f"The model reads the columns {list(wanted)}, and the frame has {names[:20]}.",
    )
    return frame.rows()


def _frame(rows: Any) -> Any:
    if not hasattr(type(rows), "columns"):
        return None
    import narwhals  # A light install does without it.

    frame = narwhals.from_native(rows, pass_through=True)
    frame = frame.collect() if isinstance(frame, narwhals.LazyFrame) else frame
    return frame if isinstance(frame, narwhals.DataFrame) else None
