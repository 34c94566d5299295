"""Turn a table into an array, with one job for each row below the column names."""

from collections import Counter
from collections.abc import Sequence

from broker.formats.reading import MAX_FILE_BYTES, FormatError
from broker.formats.tables.cells import UNCALCULATED, column_values
from broker.formats.tables.delimited import read_delimited
from broker.formats.tables.doubts import doubtful_rows
from broker.formats.tables.rows import Row, TableOptions, folded, likely_header
from broker.model.indices import Indices
from broker.model.spec import Array
from broker.model.units import format_size, plural

_ZIP, _OLD_OFFICE = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_NO_JOBS = "there are no jobs; write a row of column names, then a row for each job"
_OWN_NAMES = frozenset({"index", "id"})  # These keep their meaning beside a column called Index or ID.


def read_table(data: bytes, path: str, options: TableOptions) -> Array:
    """The jobs are numbered from 1."""
    if not (rows := _all_rows(data, path, options)):
        raise FormatError(path, None, _NO_JOBS)
    header = _header(rows, path, options)
    names = _names(header, path, options.used)
    if not (jobs := _job_rows(header, [row for row in rows if row.number > header.number], path, options)):
        raise FormatError(path, None, _NO_JOBS)
    for row in jobs:
        _check_row(row, header, path)
    columns = [
        column_values(jobs, at, name, options.cells, path)
        if name in options.used
        else [row.cells[at].replace(UNCALCULATED, "") for row in jobs]
        for at, name in names.items()
    ]
    return Array(
        Indices.span(1, len(jobs)),
        index_name=None if "index" in names.values() else "index",
        columns=tuple(names.values()),
        rows=tuple(zip(*columns, strict=True)),
    )


def _all_rows(data: bytes, path: str, options: TableOptions) -> list[Row]:
    if len(data) > MAX_FILE_BYTES:
        raise FormatError(path, None, f"a table may have at most {format_size(MAX_FILE_BYTES)}; split it")
    if data.startswith(_OLD_OFFICE):
        raise FormatError(path, None, "this is an .xls file, or has a password; save it as .xlsx or CSV")
    if data.startswith(_ZIP):
        from broker.formats.tables.workbook import read_workbook

        return read_workbook(data, path, options)
    return read_delimited(data, path, options)


def _header(rows: Sequence[Row], path: str, options: TableOptions) -> Row:
    if options.header:
        if named := next((row for row in rows if row.number == options.header), None):
            return named
        raise FormatError(path, options.header, "this row is empty; give --header the row of column names")
    header = likely_header(rows, options.used)
    for row in rows[: rows.index(header)]:
        if not row.is_comment and len(row.filled) >= len(header.filled):
            raise FormatError(
                path,
                row.number,
                f"this row or row {header.number} may name the columns; "
                f"add --header {header.number} if all above that is a title, or else --header {row.number}",
            )
    return header


def _names(header: Row, path: str, used: frozenset[str]) -> dict[int, str]:
    """Map each named column's position to its name, as the job spells it."""
    for name, count in Counter(header.filled).items():
        if count > 1:
            fix = "give each its own name, or name another row with --header"
            raise FormatError(path, header.number, f"{count} columns are called {name!r}; {fix}")
        if "{" in name or "}" in name:
            raise FormatError(path, header.number, f"the column name {name!r} has braces; leave them out")
    spellings = {folded(name): name for name in sorted(used - _OWN_NAMES - set(header.cells))}
    alike = Counter(map(folded, header.filled))
    return {
        at: name if name in used or alike[folded(name)] > 1 else spellings.get(folded(name), name)
        for at, name in enumerate(header.cells)
        if name
    }


def _job_rows(header: Row, rows: list[Row], path: str, options: TableOptions) -> list[Row]:
    if isinstance(chosen := options.rows, Indices):
        if not rows or chosen.runs[0][0] <= header.number or chosen.runs[-1][1] > rows[-1].number:
            raise FormatError(
                path,
                None,
                f"--rows counts as the file does, where the column names are row {header.number} and the "
                f"last row is {(rows or [header])[-1].number}; name rows after the one and up to the other",
            )
        width = len(header.filled)
        return [
            row for row in rows if row.number in chosen and (len(row.filled) == width or not row.is_comment)
        ]
    rows = [row for row in rows if not row.is_comment and not (row.is_hidden and chosen == "visible")]
    if doubts := doubtful_rows(header, rows):
        raise _doubt(rows, doubts, path)
    return rows


def _doubt(rows: Sequence[Row], doubts: dict[int, str], path: str) -> FormatError:
    first = next(row for row in rows if row.number in doubts)
    every = Indices.of(row.number for row in rows)
    rest = "visible" if first.is_hidden else str(every - Indices.of(doubts))
    without = f"--rows {rest} to leave such rows out, or " if rest else ""
    return FormatError(
        path,
        first.number,
        f"the row {first.filled[0][:40]!r} {doubts[first.number]}; "
        f"add {without}--rows {every} to make a job of every row",
    )


def _check_row(row: Row, header: Row, path: str) -> None:
    names = header.cells
    for at, cell in enumerate(row.cells):
        if cell and (at >= len(names) or not names[at]):
            raise FormatError(
                path,
                row.number,
                f"{cell!r} is in column {at + 1}, which has no name in row {header.number}; "
                "name it, or say with --header ROW where the column names are",
            )
    if any(names[len(row.cells) :]):
        raise FormatError(
            path,
            row.number,
            f"this row has {plural(len(row.cells), 'cell')} for {plural(len(names), 'column')}; "
            "give it one for each, even if empty, or choose the jobs' rows with --rows",
        )
