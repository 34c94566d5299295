"""Print tables, JSON and messages. Text passes through `printable`, since names can come from anyone."""

import json
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice

from broker.client.lazy_typing import Any

# A type of broker.model.views stays plain JSON here, because decoding it would triple start-up time.
View = dict[str, Any]

ROWS_AT_ONCE = 5000

_GAP = "  "
_NARROWEST_WRAP = 24
COLOURS = {  # The values are ANSI colour codes.
    **dict.fromkeys(("done", "up", "now", "ok"), 32),
    **dict.fromkeys(("failed", "down", "never", "abandoned", "needs-login"), 31),
    **dict.fromkeys(("held", "suspended", "cancelled", "draining", "avoided", "ignored"), 33),
    "running": 36,
}
_COLOURED_COLUMNS = ("STATE", "FIT", "FATE")


def printable(text: str) -> str:
    """Escape control characters, so that they cannot steer the terminal."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else each.encode("unicode_escape").decode() for each in text)


def printable_lines(text: str) -> str:
    return "\n".join(printable(line.expandtabs()) for line in text.split("\n"))


def say(text: str) -> None:
    print(printable(text), flush=True)


def complain(message: str) -> None:
    print(f"broker: {printable_lines(message)}", file=sys.stderr, flush=True)


def warn(message: str) -> None:
    complain(f"warning: {printable(message)}")


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2 if os.isatty(1) else None))


def print_json_list(parts: Iterable[list[View]]) -> None:
    """Print the same as `print_json` would for all the parts together, without keeping them."""
    indent, comma, end = (2, ",", "\n]") if os.isatty(1) else (None, ", ", "]")
    opening = "["
    for part in filter(None, parts):
        print(opening + json.dumps(part, indent=indent)[1 : -len(end)], end="")
        opening = comma
    print("[]" if opening == "[" else end)


def write_bytes(descriptor: int, data: bytes) -> None:
    """Write without a buffer, so that a thread can do it while the interpreter exits."""
    left = memoryview(data)
    while left:
        left = left[os.write(descriptor, left) :]


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> bool:
    """Print aligned columns, and tell whether there was a row.

    On a terminal, states have colour and the last column wraps. Empty columns are left out, except from a
    long table, which is printed in parts.
    """
    cells = ([_cell(value) for value in row] for row in rows)
    part = list(islice(cells, ROWS_AT_ONCE))
    is_long = len(part) == ROWS_AT_ONCE
    used = [at for at in range(len(headings)) if is_long or any(row[at] != "-" for row in part)]
    coloured = [at for at, column in enumerate(used) if headings[column] in _COLOURED_COLUMNS]
    widths = _print_aligned([[row[at] for at in used] for row in [list(headings), *part]], coloured)
    while more := list(islice(cells, ROWS_AT_ONCE)):
        widths = _print_aligned(more, coloured, widths)
    return bool(part)


def print_fields(fields: Mapping[str, object]) -> None:
    """Print each name with its value, or with a list of values on several lines. Skip empty values."""
    rows = [
        [name if at == 0 else "", _cell(each)]
        for name, value in fields.items()
        for at, each in enumerate(value if isinstance(value, list) else [value])
        if each not in (None, "")
    ]
    _print_aligned(rows, [])


def shorten(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def _cell(value: object) -> str:
    return "-" if value is None or value == "" else printable(str(value))


def _print_aligned(rows: list[list[str]], coloured: list[int], least: Sequence[int] = ()) -> list[int]:
    """Return the widths of the columns, which are no narrower than `least`."""
    if not rows or not rows[0]:
        return []
    needed = [max(map(_width, column)) for column in zip(*rows, strict=True)][:-1]
    widths = list(map(max, needed, least or needed))
    indent = sum(widths) + len(_GAP) * len(widths)
    columns = os.get_terminal_size(1).columns if os.isatty(1) else 0
    if not columns or os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb":
        coloured = []
    lines = []
    for row in rows:
        padding = [" " * (width - _width(cell)) + _GAP for cell, width in zip(row, widths, strict=False)]
        cells = [*row[:-1], _wrap(row[-1], indent, columns - indent)]
        for at in coloured:
            if colour := COLOURS.get(cells[at]):
                cells[at] = f"\x1b[{colour}m{cells[at]}\x1b[0m"
        lines.append("".join(cell + pad for cell, pad in zip(cells, [*padding, ""], strict=True)))
    print("\n".join(lines))
    return widths


def _wrap(text: str, indent: int, room: int) -> str:
    if len(text) <= room or room < _NARROWEST_WRAP:
        return text
    import textwrap

    lines = textwrap.wrap(text, room, break_long_words=False, break_on_hyphens=False)
    return f"\n{' ' * indent}".join(lines)


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from unicodedata import combining, east_asian_width

    return sum(0 if combining(each) else 2 if east_asian_width(each) in "WF" else 1 for each in text)
