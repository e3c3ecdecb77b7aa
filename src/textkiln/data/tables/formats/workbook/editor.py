"""Change some cells of a workbook, and copy every other byte of its parts.

Libraries that load a workbook and save it drop what they do not model, such as shapes and the
stored results of formulas. So this edits the XML as text.
"""

import io
import posixpath
import re
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.sax.saxutils import escape

from xlsxwriter.utility import xl_cell_to_rowcol, xl_col_to_name, xl_rowcol_to_cell

from textkiln.data.tables.formats.workbook.cells import (
    DATE,
    DATE_AND_TIME,
    SHEET_ROWS,
    sheet_value,
)
from textkiln.errors import InputError, require

Changes = Mapping[int, Mapping[int, Any]]  # cells by row, counted from 1, and column, from 0

_UNWRITABLE = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
_DAYS_TO_1904 = 1462


class SheetEditor:
    def __init__(self, content: bytes, title: str, name: str) -> None:
        self._content, self._where = content, f"sheet {title!r} of {name}"
        advice = f"Cannot change {name} without loss. Save it as an Excel workbook (.xlsx)."
        try:
            with zipfile.ZipFile(io.BytesIO(content)) as book:
                self._book = _part(book, "", "Type", "/officeDocument")
                sheets = ElementTree.fromstring(book.read(self._book)).iterfind(".//{*}sheet")
                about = next(sheet.attrib for sheet in sheets if sheet.get("name") == title)
                key = next(value for name, value in about.items() if name.endswith("}id"))
                self._sheet = _part(book, self._book, "Id", key)
                self._styles = _part(book, self._book, "Type", "/styles", "")
                names = filter(None, (self._book, self._sheet, self._styles))
                self._parts = {name: book.read(name).decode() for name in names}
        except (zipfile.BadZipFile, KeyError, StopIteration, SyntaxError, UnicodeError) as error:
            raise InputError(advice) from error
        data = next(_elements("sheetData", xml := self._parts[self._sheet]), None)
        # Only within a comment or CDATA could "<" be anything but the start of a tag.
        if data is None or "<!" in xml:
            raise InputError(advice)
        self._data, self._prefix = data, data["prefix"]
        self._rows: dict[int, re.Match[str]] = {}
        number = 0
        for row in _elements("row", data["body"] or ""):
            self._rows[number := int(_attribute(row, "r") or number + 1)] = row
        self._column_styles = [
            (int(_attribute(c, "min") or 0), int(_attribute(c, "max") or 0), _attribute(c, "style"))
            for c in _elements("col", xml[: data.start()])
        ]
        self._is_1904 = bool(re.search(r"""date1904=["'](1|true)""", self._parts[self._book]))

    def write(self, path: Path, changes: Changes) -> None:
        """The workbook as it was read, but for these changes."""
        require(max(changes, default=0) <= SHEET_ROWS + 1, f"There is no room in {self._where}.")
        self._date_styles: dict[int, str] = {}
        self._edited = dict(self._parts)
        rows = {number: row[0] for number, row in self._rows.items()}
        rows |= {number: self._row(number, cells) for number, cells in changes.items()}
        xml, data = self._parts[self._sheet], self._data
        width = max((max(cells, default=0) for cells in changes.values()), default=0)
        self._edited[self._sheet] = (
            _widened(xml[: data.start()], max(rows), width)
            + self._tag("sheetData", "", "".join(rows[number] for number in sorted(rows)))
            + xml[data.end() :]
        )
        # Formulas may depend on the changed cells.
        self._edited[self._book] = re.sub(
            r"(<(?:\w+:)?calcPr\b)",
            r'\1 fullCalcOnLoad="1"',
            _without("fullCalcOnLoad", self._parts[self._book]),
        )
        with zipfile.ZipFile(io.BytesIO(self._content)) as old, zipfile.ZipFile(path, "w") as new:
            for part in old.infolist():
                new.writestr(part, self._edited.get(part.filename) or old.read(part))

    def _row(self, number: int, changes: Mapping[int, Any]) -> str:
        row, old, column = self._rows.get(number), {}, -1
        for cell in _elements("c", (row and row["body"]) or ""):
            place = _attribute(cell, "r")
            old[column := xl_cell_to_rowcol(place.upper())[1] if place else column + 1] = cell
        cells = {column: cell[0] for column, cell in old.items()}
        for column, value in changes.items():
            place = xl_rowcol_to_cell(number - 1, column)
            if before := old.get(column):
                require(
                    not any(_elements("f", before["body"] or "")),
                    f"Cell {place} in {self._where} holds a formula, which would be lost. "
                    "Change or clear it in your spreadsheet, and save.",
                )
                style = _attribute(before, "s")
            else:
                styles = (s for low, high, s in self._column_styles if low <= column + 1 <= high)
                style = (row and _attribute(row, "s")) or next(styles, None)
            cells[column] = self._cell(place, value, style)
        attributes = _without("spans", row["attributes"]) if row else f' r="{number}"'
        return self._tag("row", attributes, "".join(cells[column] for column in sorted(cells)))

    def _cell(self, place: str, cell: Any, style: str | None) -> str:
        value, form = sheet_value(cell)
        if form in (DATE, DATE_AND_TIME) and self._is_1904:
            value = float(value) - _DAYS_TO_1904
        if form and float(value) >= 0 and (dated := self._date_style(form)):
            style = dated
        elif form:
            value = str(cell)
        attributes = f' r="{place}"' + (f' s="{style}"' if style else "")
        if isinstance(value, bool):
            return self._tag("c", attributes + ' t="b"', self._tag("v", "", str(int(value))))
        if not isinstance(value, str):
            return self._tag("c", attributes, self._tag("v", "", repr(value).removesuffix(".0")))
        if not value:
            return self._tag("c", attributes, "")
        text = escape(_UNWRITABLE.sub(lambda m: f"_x{ord(m[0]):04X}_", value), {"\r": "&#13;"})
        inline = self._tag("is", "", self._tag("t", ' xml:space="preserve"', text))
        return self._tag("c", attributes + ' t="inlineStr"', inline)

    def _date_style(self, form: int) -> str | None:
        """The number of a style that shows dates in this form. It is added if need be."""
        if form not in self._date_styles:
            xml = self._edited.get(self._styles, "")
            if not (found := next(_elements("cellXfs", xml), None)):
                return None
            styles, prefix = [xf[0] for xf in _elements("xf", found["body"] or "")], found["prefix"]
            wanted = f'<{prefix}xf numFmtId="{form}" applyNumberFormat="1"/>'
            styles += [wanted] * (wanted not in styles)
            listing = f'<{prefix}cellXfs count="{len(styles)}">{"".join(styles)}</{prefix}cellXfs>'
            self._edited[self._styles] = xml[: found.start()] + listing + xml[found.end() :]
            self._date_styles[form] = str(styles.index(wanted))
        return self._date_styles[form]

    def _tag(self, name: str, attributes: str, body: str) -> str:
        return f"<{self._prefix}{name}{attributes}>{body}</{self._prefix}{name}>"


def _part(book: zipfile.ZipFile, source: str, key: str, value: str, *default: str) -> str:
    """The part that `source` refers to by this id, or by a type with this ending."""
    folder, name = posixpath.split(source)
    links = ElementTree.fromstring(book.read(posixpath.join(folder, "_rels", f"{name}.rels")))
    targets = (
        posixpath.normpath(posixpath.join(folder, link.attrib["Target"])).lstrip("/")
        for link in links
        if (link.attrib[key].endswith(value) if key == "Type" else link.attrib[key] == value)
    )
    return next(targets, *default)


def _elements(name: str, xml: str) -> Iterator[re.Match[str]]:
    start = rf"<(?P<prefix>(?:\w+:)?){name}(?P<attributes>(?:\s[^>]*?)?)"
    return re.finditer(rf"{start}(?:/>|>(?P<body>.*?)</(?P=prefix){name}\s*>)", xml, re.DOTALL)


def _attribute(element: re.Match[str], name: str) -> str | None:
    found = re.search(rf"""\s{name}\s*=\s*["']([^"']*)""", element["attributes"])
    return found[1] if found else None


def _without(attribute: str, xml: str) -> str:
    return re.sub(rf"""\s{attribute}\s*=\s*["'][^"']*["']""", "", xml)


def _widened(head: str, last_row: int, last_column: int) -> str:
    """Some readers stop at the extent that a sheet declares."""

    def widen(found: re.Match[str]) -> str:
        end = xl_col_to_name(max(xl_cell_to_rowcol(found["end"].upper())[1], last_column))
        return f"{found['tag']}A1:{end}{last_row}"

    return re.sub(r"""(?P<tag>\bdimension\s+ref=["'])(\w+:)?(?P<end>\w+)""", widen, head)
