"""Read the table of `--each`, with one job a row, from TSV or CSV as spreadsheets save it."""

import csv
import io
import re
from collections import Counter

from broker.formats.reading import MAX_FILE_BYTES, FormatError
from broker.model.indices import Indices
from broker.model.spec import Array
from broker.model.units import format_size, plural

Row = tuple[int, list[str]]  # The cells come with their line number.

_DELIMITERS = "\t;,"  # The delimiter that is least likely inside a column's name is tried first.


def read_sheet(data: bytes, path: str) -> Array:
    """The first row names the columns. The jobs are numbered from 1."""
    text = re.sub(r"\Asep=.(?=[\r\n])", "", _decode(data, path))  # Excel's hint adds nothing to the header.
    rows = _rows(text, _delimiter(text, path), path)
    if len(rows) < 2:
        raise FormatError(
            path, None, "there are no jobs; write a row of column names, then a row for each job"
        )
    header_line, header = rows[0]
    _check_names(header, path, header_line)
    named = [at for at, name in enumerate(header) if name]
    for line, cells in rows[1:]:
        _check_row(cells, header, path, line)
    return Array(
        Indices.span(1, len(rows) - 1),
        index_name=None if "index" in header else "index",
        columns=tuple(header[at] for at in named),
        rows=tuple(tuple(cells[at] for at in named) for _, cells in rows[1:]),
    )


def _decode(data: bytes, path: str) -> str:
    if len(data) > MAX_FILE_BYTES:
        raise FormatError(path, None, f"a table may have at most {format_size(MAX_FILE_BYTES)}; split it")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise FormatError(path, line, "this is not UTF-8 text; save the table as CSV UTF-8") from None


def _delimiter(text: str, path: str) -> str:
    header = next((line for line in io.StringIO(text, newline=None) if line.strip()), "")
    unquoted = "".join(header.split('"')[::2])
    # With one column there is nothing to go by but the file's name.
    usual = "," if path.lower().endswith(".csv") else "\t"
    return next((each for each in _DELIMITERS if each in unquoted), usual)


def _rows(text: str, delimiter: str, path: str) -> list[Row]:
    reader = csv.reader(
        io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    rows: list[Row] = []
    line = 1
    try:
        for cells in reader:
            if any(stripped := [cell.strip() for cell in cells]):
                rows.append((line, stripped))
            line = reader.line_num + 1
    except csv.Error as error:
        raise FormatError(
            path, line, f'cannot read this row ({error}); put a cell with quotes in "...", and double them'
        ) from None
    return rows


def _check_names(header: list[str], path: str, line: int) -> None:
    for name, count in Counter(filter(None, header)).items():
        if count > 1:
            raise FormatError(path, line, f"{count} columns are called {name!r}; give each its own name")
        if "{" in name or "}" in name:
            raise FormatError(path, line, f"the column name {name!r} has braces; leave them out")


def _check_row(cells: list[str], header: list[str], path: str, line: int) -> None:
    for at, cell in enumerate(cells):
        if cell and (at >= len(header) or not header[at]):
            raise FormatError(
                path,
                line,
                f"{cell!r} is in column {at + 1}, which has no name; "
                "the first row must name every column, with no title above it",
            )
    if any(header[len(cells) :]):
        raise FormatError(
            path,
            line,
            f"this row has {plural(len(cells), 'cell')} for {plural(len(header), 'column')}; "
            "give it one for each, even if empty",
        )
