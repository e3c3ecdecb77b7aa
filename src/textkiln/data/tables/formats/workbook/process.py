"""Read a workbook's sheets in a process of its own, with its memory limited.

calamine allocates the whole rectangle from a sheet's first cell to its last, and aborts when it
cannot. This process reads the workbook on standard input, and pickles to standard output its
sheets' names, and then each wanted sheet's first column and rows.
"""

import io
import pickle
import sys
from contextlib import suppress

from python_calamine import CalamineWorkbook

_BYTES, _BYTES_PER_FILE_BYTE = 400_000_000, 200


def main() -> None:
    content, wanted = pickle.load(sys.stdin.buffer)
    with suppress(ImportError, ValueError):  # Windows has no limits, or a lower one is set.
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_AS, (_BYTES + _BYTES_PER_FILE_BYTE * len(content),) * 2)
    book = CalamineWorkbook.from_filelike(io.BytesIO(content))
    pickle.dump(book.sheet_names, sys.stdout.buffer)
    for title in book.sheet_names if wanted is None else wanted:
        sys.stdout.buffer.flush()
        sheet = book.get_sheet_by_name(title)
        rows = enumerate(sheet.iter_rows() if sheet.start else (), start=1)
        # In one piece, so that a death cannot leave half a sheet.
        filled = [(n, row) for n, row in rows if row.count("") < len(row)]
        sys.stdout.buffer.write(pickle.dumps((sheet.start[1] if sheet.start else 0, filled)))


if __name__ == "__main__":
    main()
