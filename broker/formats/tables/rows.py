"""A table's rows as they stand in its file, and what tells its column names from the rest."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from msgspec import Struct

from broker.model.indices import Indices

SEARCHED_ROWS = 100  # The column names are looked for in this many rows.
COMMENT = re.compile(r"#[ #]|```")

CellForm = Literal["as-written", "decimal-comma", "decimal-point"]


class TableOptions(Struct, frozen=True, kw_only=True):
    """Each field but `used` is the option of that name, which settles what the file leaves open."""

    used: frozenset[str] = frozenset()  # The job has placeholders with these names.
    encoding: str | None = None
    sheet: str | None = None
    header: int | None = None
    rows: Indices | Literal["visible"] | None = None
    cells: CellForm | None = None


class Row(NamedTuple):
    number: int  # This is its line in a text file, or its row in a sheet.
    cells: list[str]
    is_hidden: bool = False
    is_merged: bool = False  # One of its cells spans several columns.

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell]

    @property
    def is_comment(self) -> bool:
        return bool(COMMENT.match(self.cells[0])) or (self.cells[0] == "#" and not any(self.cells[1:]))


def folded(name: str) -> str:
    """Names match whatever their case, and with or without the # that some tools put before the first."""
    return unicodedata.normalize("NFKC", name).lstrip("# ").casefold()


def names_among(cells: Iterable[str], used: frozenset[str]) -> int:
    return len(set(map(folded, cells)) & set(map(folded, used)))


def likely_header(rows: Sequence[Row], used: frozenset[str]) -> Row:
    """Return the row with most of the names that the job uses, or else the first that is no comment."""

    def likelihood(row: Row) -> tuple[int, bool, int]:
        names = names_among(row.cells, used)
        return names, not row.is_comment, len(row.filled) if names else 0

    return max(rows[:SEARCHED_ROWS], key=likelihood)
