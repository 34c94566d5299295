"""Find the rows below a table's column names that may be no jobs. Only the user can tell."""

import math
import re
from collections.abc import Iterator, Sequence

from broker.formats.tables.cells import number_in
from broker.formats.tables.rows import Row

_TOTAL = re.compile(
    r"(grand |sub-?)?totals?\b.*|.* total|(gesamt|summe|totaal|totale|итого|合計|合计)\W*", re.I
)
# These words are also the values of a parameter, such as a network's kind of pooling.
_SUMMARY = re.compile(r"(sum|mean|average|median|count)\W*", re.IGNORECASE)
_UNIT = re.compile(r"\[[^\d\]][^\]]*\]|\([^\d)][^)]*\)")


def doubtful_rows(header: Row, rows: Sequence[Row]) -> dict[int, str]:
    """Map the number of each such row to the reason."""
    doubts = {row.number: reason for row in rows for reason in _own_doubts(row, header)}
    others = [row for row in rows if row.number not in doubts]
    if len(others) > 1 and _is_total(others[-1], others[:-1]):
        doubts[others.pop().number] = "looks like a row of totals"
    if len(others) > 1 and _is_units(others[0], others[1:], header):
        doubts[others[0].number] = "looks like a row of units"
    return doubts


def _own_doubts(row: Row, header: Row) -> Iterator[str]:
    """The most telling reason comes last."""
    filled = row.filled
    if len(filled) < len(header.filled):
        if len(filled) == 1 and " " in filled[0]:
            yield "looks like a note"
        if _TOTAL.fullmatch(filled[0]) or _SUMMARY.fullmatch(filled[0]):
            yield "looks like a row of totals"
    if row.cells == header.cells:
        yield "repeats the column names"
    if row.cells[0].startswith("#"):
        yield "starts with #, as a comment does"
    if row.is_merged:
        yield "has a cell that is merged over several columns"
    if row.is_hidden:
        yield "is hidden"


def _is_total(last: Row, above: Sequence[Row]) -> bool:
    if _TOTAL.fullmatch(label := last.filled[0]) and not any(label in row.cells for row in above):
        return True
    numbers = {at: number for at, cell in enumerate(last.cells) if (number := number_in(cell))}
    sums = [len(above) > 1 and _is_sum(number, _column(above, at)) for at, number in numbers.items()]
    if len(last.filled) < len(above[-1].filled):
        return any(sums)
    # A full row needs more evidence, because 3 is also the sum of 1 and 2.
    return len(above) > 2 and bool(sums) and all(sums) and len(numbers) < len(last.filled)


def _is_sum(number: float, cells: list[str]) -> bool:
    terms = [term for cell in cells if (term := number_in(cell))]
    return len(terms) > 1 and math.isclose(number, sum(terms), rel_tol=1e-6)


def _is_units(first: Row, below: Sequence[Row], header: Row) -> bool:
    """A row of units has words above every column of numbers, and brackets or no first cell."""
    above_numbers = [
        cell
        for at, cell in enumerate(first.cells)
        if cell and all(number_in(each) is not None for each in _column(below[:20], at))
    ]
    if not above_numbers or any(number_in(cell) is not None for cell in above_numbers):
        return False
    name = first.cells[header.cells.index(header.filled[0])]
    is_unnamed = name in ("", "-") or name.lower() in ("unit", "units")
    return is_unnamed or any(_UNIT.fullmatch(cell) for cell in above_numbers)


def _column(rows: Sequence[Row], at: int) -> list[str]:
    return [row.cells[at] if at < len(row.cells) else "" for row in rows]
