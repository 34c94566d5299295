"""Sets of array indices are kept as ranges, so that a large array costs no more than a small one."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from typing import Self

from msgspec import Struct

from broker.model.errors import InvalidError

MAX_ARRAY_SIZE = 1_000_000
MAX_INDEX = 2**31 - 1

_RANGE = re.compile(r"(\d{1,10})(?:\s*-\s*(\d{1,10})(?:\s*:\s*(\d{1,10}))?)?", re.ASCII)


class Indices(Struct, frozen=True):
    """The indices are sorted, disjoint runs of (first, last), with both ends included."""

    runs: tuple[tuple[int, int], ...] = ()

    @classmethod
    def of(cls, indices: Iterable[int]) -> Self:
        return cls._merged((index, index) for index in indices)

    @classmethod
    def span(cls, first: int, last: int, step: int = 1) -> Self:
        if not 0 <= first <= last <= MAX_INDEX or step < 1:
            raise InvalidError(
                f"the indices {first}-{last}{'' if step == 1 else f':{step}'} are not a range; "
                f"count upwards between 0 and {MAX_INDEX}, in steps of 1 or more"
            )
        _check_size((last - first) // step + 1)
        return cls(((first, last),)) if step == 1 else cls.of(range(first, last + 1, step))

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read `1-200`, `1,5,9` or `0-100:10`."""
        runs: list[tuple[int, int]] = []
        size = 0
        for part in text.split(","):
            match = _RANGE.fullmatch(part.strip())
            if not match:
                raise InvalidError(f"{part!r} is not an index range; write one like 1-200, 1,5,9 or 0-100:10")
            span = cls.span(int(match[1]), int(match[2] or match[1]), int(match[3] or 1))
            _check_size(size := size + len(span))
            runs += span.runs
        return cls._merged(runs)

    @classmethod
    def _merged(cls, runs: Iterable[tuple[int, int]]) -> Self:
        merged: list[tuple[int, int]] = []
        for first, last in sorted(runs):
            if merged and first <= merged[-1][1] + 1:
                merged[-1] = (merged[-1][0], max(last, merged[-1][1]))
            else:
                merged.append((first, last))
        return cls(tuple(merged))

    def __len__(self) -> int:
        return sum(last - first + 1 for first, last in self.runs)

    def __bool__(self) -> bool:
        return bool(self.runs)

    def __iter__(self) -> Iterator[int]:
        for first, last in self.runs:
            yield from range(first, last + 1)

    def __contains__(self, index: int) -> bool:
        after = bisect_right(self.runs, (index, MAX_INDEX))
        return after > 0 and index <= self.runs[after - 1][1]

    def __or__(self, other: Self) -> Self:
        return self._merged(self.runs + other.runs)

    def __sub__(self, other: Self) -> Self:
        kept = []
        for first, last in self.runs:
            at = max(bisect_right(other.runs, (first, MAX_INDEX)) - 1, 0)
            while at < len(other.runs) and other.runs[at][0] <= last:
                cut_first, cut_last = other.runs[at]
                if first < cut_first:
                    kept.append((first, cut_first - 1))
                first = max(first, cut_last + 1)
                at += 1
            if first <= last:
                kept.append((first, last))
        return type(self)(tuple(kept))

    def __and__(self, other: Self) -> Self:
        return self - (self - other)

    def __str__(self) -> str:
        return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in self.runs)

    def rank(self, index: int) -> int:
        """Count the indices that come before this one."""
        return sum(min(last + 1, index) - first for first, last in self.runs if first < index)


def _check_size(size: int) -> None:
    if size > MAX_ARRAY_SIZE:
        raise InvalidError(f"an array holds at most {MAX_ARRAY_SIZE:,} jobs, not {size:,}; split it")
