"""Read the rows of an Excel workbook (.xlsx), with each cell as the text that a program would expect."""

import io
import re
import warnings
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta
from typing import Any
from zipfile import ZipFile

import openpyxl
from lxml import etree
from openpyxl.utils.cell import coordinate_to_tuple, range_boundaries

from broker.formats.reading import FormatError
from broker.formats.tables.cells import UNCALCULATED
from broker.formats.tables.rows import Row, TableOptions, likely_header, names_among
from broker.model.units import MIB, format_size

MAX_UNPACKED_BYTES = 64 * MIB
MAX_CELLS = 2_000_000  # The empty cells above and to the left of a sheet's last value count too.


@dataclass
class _Layout:
    """openpyxl's streaming reader leaves these facts out, and its other one has no bound on its memory."""

    height: int = 0
    width: int = 0
    hidden: set[int] = field(default_factory=set)
    uncalculated: list[tuple[int, int]] = field(default_factory=list)
    merged: list[tuple[int, int, int, int]] = field(default_factory=list)  # left, top, right, bottom


def read_workbook(data: bytes, path: str, options: TableOptions) -> list[Row]:
    if options.encoding:
        raise FormatError(path, None, "a workbook names its own encoding; leave out --encoding")
    try:
        with warnings.catch_warnings(action="ignore"):  # openpyxl warns of what it could not write back.
            sheets = _sheets(data, path, options.sheet)
    except FormatError:
        raise
    except Exception:  # A damaged file makes openpyxl raise errors of every kind.
        raise FormatError(path, None, "this is no readable .xlsx workbook; save it as .xlsx or CSV") from None
    fitting = [
        name
        for name, rows in sheets.items()
        if names_among(likely_header(rows, options.used).cells, options.used)
    ]
    if len(names := fitting or list(sheets)) > 1:
        listed = ", ".join(map(repr, names))
        raise FormatError(path, None, f"the sheets {listed} could each be meant; choose with --sheet NAME")
    return sheets[names[0]] if names else []


def _sheets(data: bytes, path: str, wanted: str | None) -> dict[str, list[Row]]:
    """Return the sheet that is asked for, or else all that are visible. Empty ones are left out."""
    with ZipFile(io.BytesIO(data)) as archive:
        # Python's zipfile reads no more of a member than the size that it declares.
        if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
            most = format_size(MAX_UNPACKED_BYTES)
            raise FormatError(path, None, f"a workbook may unpack to at most {most}; save the sheet as CSV")
        # Libraries that cannot calculate set this flag, and some store 0 as each formula's value.
        is_stale = bool(re.search(rb'fullCalcOnLoad="(1|true)"', archive.read("xl/workbook.xml")))
    book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True, keep_links=False)
    chosen = [
        sheet
        for sheet in book.worksheets
        if (sheet.title.casefold() == wanted.casefold() if wanted else sheet.sheet_state == "visible")
    ]
    if wanted and not chosen:
        listed = ", ".join(repr(sheet.title) for sheet in book.worksheets)
        raise FormatError(path, None, f"there is no sheet {wanted!r}; give --sheet one of {listed}")
    layouts = [_layout(sheet, is_stale) for sheet in chosen]
    if sum(map(_cells_in, layouts)) > MAX_CELLS:
        raise FormatError(
            path, None, f"it spans more than {MAX_CELLS:,} cells; choose one --sheet, or save that as CSV"
        )
    pairs = zip(chosen, layouts, strict=True)
    return {sheet.title: rows for sheet, layout in pairs if layout.height and (rows := _rows(sheet, layout))}


def _layout(sheet: Any, is_stale: bool) -> _Layout:
    layout, number = _Layout(), 0
    with sheet._get_source() as source:
        for _, element in etree.iterparse(source, tag=("{*}row", "{*}mergeCell"), resolve_entities=False):
            if merged := element.get("ref"):
                layout.merged.append(range_boundaries(merged))
                continue
            number = int(element.get("r", number + 1))
            if element.get("hidden") in ("1", "true"):
                layout.hidden.add(number)
            _note_cells(layout, number, element, is_stale)
            element.clear()
    return layout


def _note_cells(layout: _Layout, number: int, row: etree._Element, is_stale: bool) -> None:
    column = 0
    for cell in row:
        column = coordinate_to_tuple(place)[1] if (place := cell.get("r")) else column + 1
        if len(cell):
            layout.height, layout.width = max(layout.height, number), max(layout.width, column)
        if cell.find("{*}f") is not None and (is_stale or not (cell.findtext("{*}v") or cell.get("t"))):
            layout.uncalculated.append((number, column))


def _cells_in(layout: _Layout) -> int:
    merged = sum(max(min(bottom, layout.height) - top, 0) for _, top, _, bottom in layout.merged)
    return layout.height * layout.width + merged


def _rows(sheet: Any, layout: _Layout) -> list[Row]:
    stored = sheet.iter_rows(min_row=1, min_col=1, max_row=layout.height, max_col=layout.width)
    cells = [[_text(cell.value, cell.number_format or "") for cell in row] for row in stored]
    for number, column in layout.uncalculated:
        cells[number - 1][column - 1] = UNCALCULATED
    spanning = set()
    for left, top, right, bottom in layout.merged:
        for number in range(top, min(bottom, len(cells)) + 1) if left <= layout.width else ():
            cells[number - 1][left - 1] = cells[top - 1][left - 1]
            if right > left:
                spanning.add(number)
    return [
        Row(number, row, number in layout.hidden, number in spanning)
        for number, row in enumerate(cells, 1)
        if any(row)
    ]


def _text(value: object, number_format: str) -> str:
    match value:
        case None:
            return ""
        case bool():
            return str(value).upper()
        case int() | float():
            # Excel shows 15 digits, which hides the binary error of a sum such as 0.1 + 0.2.
            digits = str(value) if isinstance(value, int) else f"{value:.15g}"
            return digits.zfill(len(number_format)) if re.fullmatch("0+", number_format) else digits
        case datetime() if value.time() == time() and "h" not in number_format.lower():
            return value.date().isoformat()
        case date() | time():
            return value.isoformat()
        case timedelta():
            minutes, seconds = divmod(round(abs(value.total_seconds())), 60)
            return f"{'-' * (value.days < 0)}{minutes // 60:02}:{minutes % 60:02}:{seconds:02}"
    return str(value).strip()
