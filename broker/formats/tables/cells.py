"""Check the cells that a job uses for what a spreadsheet shows to people, and no program can read."""

import re
import unicodedata
from collections.abc import Sequence

from broker.formats.reading import FormatError
from broker.formats.tables.rows import CellForm, Row

UNCALCULATED = "\0"  # This stands for a formula without a value. No table can hold the character.

_ERROR = re.compile(r"#(N/A|NAME\?|(DIV/0|NULL|NUM|REF|VALUE|SPILL|CALC)!)|#{5,}")
_SPACES = "\xa0\u202f\u2009'\u2019"  # Any locale may put one of these between thousands.
_MARKS = {"decimal-point": (".", ","), "decimal-comma": (",", ".")}  # before decimals, between thousands
_FORMS = {
    form: re.compile(rf"[-+]?([1-9]\d{{0,2}}([{group}{_SPACES}]\d{{3}})+|\d+)([{mark}]\d+)?([eE][-+]?\d+)?")
    for form, (mark, group) in _MARKS.items()
}
_FOR_PEOPLE = re.compile(rf"[,{_SPACES}]|[^\x00-\x7f]")
_UNSEEN = re.compile("[\xa0\u200b\ufeff]")  # Pasted text brings these, and they look like a space or nothing.
_MISSING = frozenset({"", "-", "na", "n/a", "nan", "none", "null"})


def _is_missing(cell: str) -> bool:
    return cell.lower() in _MISSING


def number_in(cell: str) -> float | None:
    return next((float(_plain(cell, form)) for form in _FORMS if _fits(cell, form)), None)


def column_values(rows: Sequence[Row], at: int, name: str, form: CellForm | None, path: str) -> list[str]:
    cells = [row.cells[at] for row in rows]
    is_numeric = all(_is_missing(cell) or number_in(cell) is not None for cell in cells)
    for row, cell in zip(rows, cells, strict=True):
        if problem := _problem(cell, is_numeric, form):
            raise FormatError(path, row.number, f"{name} {problem}")
    if is_numeric and form and form != "as-written":
        return [cell if _is_missing(cell) else _plain(cell, form) for cell in cells]
    return cells


def _problem(cell: str, is_numeric: bool, form: CellForm | None) -> str | None:
    as_written = "pass it on with --cells as-written"
    if cell == UNCALCULATED:
        return "is a formula that was never calculated; open the workbook in a spreadsheet and save it"
    if form == "as-written" or _is_missing(cell):
        return None
    if _ERROR.fullmatch(cell):
        return f"is the spreadsheet error {cell}; mend it, or {as_written}"
    if not is_numeric:
        unseen = _UNSEEN.search(cell)
        return unseen and f"has a {unicodedata.name(unseen[0]).lower()} in it; retype it, or {as_written}"
    if form and not _fits(cell, form):
        return f"is {cell!r}, which does not fit --cells {form}; write all numbers in one way"
    if not form and _FOR_PEOPLE.search(cell):
        ways = ", ".join(f"--cells {each} for {_plain(cell, each)}" for each in _FORMS if _fits(cell, each))
        return f"is {cell!r}, which few programs read as a number; add {ways}, or {as_written}"
    return None


def _plain(cell: str, form: str) -> str:
    mark, group = _MARKS[form]
    return unicodedata.normalize("NFKC", re.sub(f"[{group}{_SPACES}]", "", cell).replace(mark, "."))


def _fits(cell: str, form: str) -> bool:
    """Japanese and Chinese keyboards type a point of full width."""
    return bool(_FORMS[form].fullmatch(cell.replace("\N{FULLWIDTH FULL STOP}", ".")))
