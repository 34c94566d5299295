"""Read the rows of a CSV or TSV file."""

import csv
import io
import re
from collections.abc import Iterator

from broker.formats.reading import FormatError
from broker.formats.tables.rows import COMMENT, SEARCHED_ROWS, Row, TableOptions, likely_header

_DELIMITERS = "\t;,"  # The delimiter that is least likely inside a column's name is tried first.
_ENCODINGS = (
    "name its encoding, such as --encoding cp1252 for Excel's CSV in western Europe and America, "
    "or --encoding utf-16 for its Unicode Text"
)


def read_delimited(data: bytes, path: str, options: TableOptions) -> list[Row]:
    if options.sheet:
        raise FormatError(path, None, "this is no .xlsx workbook, so it has no sheets; leave out --sheet")
    lines = list(io.StringIO(_decode(data, path, options.encoding or "UTF-8"), newline=None))
    if lines and (hint := re.match(r'"?sep=([^"\n])"?[\t;,]*$', lines[0], re.IGNORECASE)):
        return _rows(["\n", *lines[1:]], hint[1], path)
    return _rows(lines, _delimiter(lines, path, options), path)


def _decode(data: bytes, path: str, encoding: str) -> str:
    try:
        text = data.decode(encoding)
    except LookupError:
        raise FormatError(path, None, f"there is no encoding {encoding!r}; {_ENCODINGS}") from None
    except ValueError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise FormatError(path, line, f"this is not {encoding} text; {_ENCODINGS}") from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise FormatError(path, line, f"this line has a NUL character; remove it, or {_ENCODINGS}")
    return text.removeprefix("\ufeff")


def _delimiter(lines: list[str], path: str, options: TableOptions) -> str:
    """The line of column names decides, because titles and cells may hold any character."""
    numbers = [options.header] if options.header else range(1, SEARCHED_ROWS + 1)
    split = (
        Row(number, [cell.strip('" \n') for cell in re.split(f"[{_DELIMITERS}]", lines[number - 1])])
        for number in numbers
        if number <= len(lines)
    )
    rows = [row for row in split if any(row.cells)]
    header = lines[likely_header(rows, options.used).number - 1] if rows else ""
    unquoted = "".join(header.split('"')[::2])
    # With one column there is nothing to go by but the file's name.
    usual = "," if path.lower().endswith(".csv") else "\t"
    return next((each for each in _DELIMITERS if each in unquoted), usual)


def _rows(lines: list[str], delimiter: str, path: str) -> list[Row]:
    rows: list[Row] = []
    start = 1

    def with_plain_comments() -> Iterator[str]:
        """A lone quote in a comment must not open a cell that swallows the next rows."""
        for number, line in enumerate(lines, 1):
            is_comment = number == start and COMMENT.match(line.lstrip())
            yield line.replace('"', "") if is_comment else line

    reader = csv.reader(with_plain_comments(), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            if any(stripped := [cell.strip() for cell in cells]):
                rows.append(Row(start, stripped))
            start = reader.line_num + 1
    except csv.Error as error:
        raise FormatError(
            path, start, f'cannot read this row ({error}); put a cell with quotes in "...", and double them'
        ) from None
    return rows
