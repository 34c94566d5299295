"""Read the axes of `--grid`, and make a job for each combination of their values."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from decimal import Decimal
from itertools import chain, product
from typing import NamedTuple

from broker.formats.option_values import count
from broker.model.errors import InvalidError
from broker.model.indices import MAX_ARRAY_SIZE, Indices
from broker.model.spec import Array
from broker.model.units import MIB, format_size

MAX_GRID_BYTES = 32 * MIB  # The values of all jobs travel to the daemon in one request.

_NUMBER = r"\d{1,18}(?:\.\d{1,9})?"
_RANGE = re.compile(rf"(-?{_NUMBER})-(-?{_NUMBER})(?::({_NUMBER}))?", re.ASCII)
_CELL_OVERHEAD = len('"",')


class Range(NamedTuple):
    """A range is counted before its values are made, so that a grid that is too large is refused at once."""

    first: Decimal
    step: Decimal
    size: int
    format: str

    def values(self) -> list[str]:
        return [format(self.first + at * self.step, self.format) for at in range(self.size)]


class Axis(NamedTuple):
    name: str
    items: tuple[str | Range, ...]
    throttle: int | None

    @property
    def size(self) -> int:
        return sum(1 if isinstance(item, str) else item.size for item in self.items)


def parse_axis(text: str) -> Axis:
    name, equals, listed = text.partition("=")
    if not equals or not re.fullmatch(r"[^\W\d][\w-]*", name):
        raise InvalidError(f"{name!r} is no axis; write NAME=VALUES, as in lr=0.1,0.01 or seed=1-5")
    throttle = None
    if throttled := re.search(r"(?<!\\)%(\d+)\Z", listed):
        listed, throttle = listed[: throttled.start()], count(throttled[1])
    items = [item.strip() for item in re.split(r"(?<!\\),", listed)]
    if not all(items):
        raise InvalidError(f"{name} has an empty value; write its values with one comma between them")
    return Axis(name, tuple(_range(item) or _value(item) for item in items), throttle)


def _value(text: str) -> str:
    """Other tools write 1..5, [1,2] or range(1,5), which must not pass for values."""
    if re.fullmatch(rf"\{{?-?{_NUMBER}\.\.-?{_NUMBER}\}}?", text):
        raise InvalidError(f"write a range as 1-5, not {text}; if it is one value, put \\ before a point")
    if any(text.count(opening) != text.count(closing) for opening, closing in ("()", "[]", "{}")):
        raise InvalidError(
            f"the value {text!r} has half a pair of brackets; list values without brackets, as in 1,2 "
            "or 1-5, and write \\, for a comma inside a value"
        )
    return re.sub(r"\\([,%.-])", r"\1", text)


def _range(text: str) -> Range | None:
    if not (found := _RANGE.fullmatch(text)):
        return None
    first, last, step = found.groups("1")
    as_text = "if it is one value, write '{}'".format(text.replace("-", r"\-"))
    if "." in text and not found[3]:
        raise InvalidError(f"the range {text} needs a step, as in 0.1-0.5:0.1; {as_text}")
    if Decimal(first) > Decimal(last) or not Decimal(step):
        raise InvalidError(f"the range {text} does not count upwards; {as_text}")
    decimals = max(len(number.partition(".")[2]) for number in (first, step))
    is_padded = any(re.match(r"-?0\d", end) for end in (first, last))
    width = f"0{max(len(first), len(last))}" if is_padded else ""
    size = int((Decimal(last) - Decimal(first)) // Decimal(step)) + 1
    return Range(Decimal(first), Decimal(step), size, f"{width}.{decimals}f")


def grid_array(axes: Sequence[Axis], table: Array | None) -> Array:
    """The rows of `table` count as the first axis. The last axis changes fastest."""
    columns = (*(table.columns if table else ()), *(axis.name for axis in axes))
    if name := _repeated(columns):
        raise InvalidError(f"--grid: {{{name}}} gets values twice; list them in one place, or rename an axis")
    throttles = {each.throttle for each in (*axes, table) if each and each.throttle}
    if len(throttles) > 1:
        raise InvalidError("--grid: %N limits the whole sweep, and is given several times; keep one")
    sizes = [*([len(table.rows)] if table else []), *(axis.size for axis in axes)]
    if (jobs := math.prod(sizes)) > MAX_ARRAY_SIZE:
        factors = " x ".join(f"{size:,}" for size in sizes)
        raise InvalidError(f"--grid: an array holds at most {MAX_ARRAY_SIZE:,} jobs, not {factors}; split it")
    parts = [*([table.rows] if table else []), *([(value,) for value in _values(axis)] for axis in axes)]
    if sum(_bytes_of(part) * (jobs // len(part)) for part in parts) > MAX_GRID_BYTES:
        most = format_size(MAX_GRID_BYTES)
        raise InvalidError(f"--grid: the values of the {jobs:,} jobs take more than {most}; split the sweep")
    return Array(
        Indices.span(1, jobs),
        throttle=next(iter(throttles), None),
        index_name=None if "index" in columns else "index",
        columns=columns,
        rows=tuple(tuple(chain(*combination)) for combination in product(*parts)),
    )


def _values(axis: Axis) -> list[str]:
    values = [value for item in axis.items for value in ([item] if isinstance(item, str) else item.values())]
    if value := _repeated(values):
        raise InvalidError(f"--grid: {axis.name} has {value!r} twice; to repeat jobs, add an axis: run=1-2")
    return values


def _repeated(texts: Sequence[str]) -> str | None:
    return next((text for text, times in Counter(texts).items() if times > 1), None)


def _bytes_of(rows: Sequence[tuple[str, ...]]) -> int:
    return sum(len(cell) + _CELL_OVERHEAD for row in rows for cell in row)
