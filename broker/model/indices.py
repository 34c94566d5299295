"""Sets of array indices are kept as ranges, so that a large array costs no more than a small one."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from operator import itemgetter
from typing import Annotated, Self

from msgspec import Meta, Struct

from broker.model.errors import InvalidError

MAX_ARRAY_SIZE = 1_000_000
MAX_INDEX = 2**31 - 1
MOST_LISTED = 1000  # A range with a step is kept as single indices up to this size.

Run = tuple[int, int]

_RANGE = re.compile(r"(\d{1,10})(?:\s*-\s*(\d{1,10})(?:\s*:\s*(\d{1,10}))?)?", re.ASCII)
_FIRST, _LAST = itemgetter(0), itemgetter(1)


class Indices(Struct, frozen=True, eq=False, omit_defaults=True):
    """The indices are sorted, disjoint runs of (first, last), with both ends included.

    A run holds every `step`th number, and any two indices differ by a multiple of `step`.
    """

    runs: tuple[Run, ...] = ()
    step: Annotated[int, Meta(ge=1, le=MAX_INDEX)] = 1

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
        _check_size(len(indices := range(first, last + 1, step)))
        if step > 1 and len(indices) <= MOST_LISTED:
            return cls.of(indices)
        return cls(((first, indices[-1]),), step)

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read `1-200`, `1,5,9` or `0-100:10`."""
        spans: list[Self] = []
        size = 0
        for part in text.split(","):
            match = _RANGE.fullmatch(part.strip())
            if not match:
                raise InvalidError(f"{part!r} is not an index range; write one like 1-200, 1,5,9 or 0-100:10")
            spans.append(cls.span(int(match[1]), int(match[2] or match[1]), int(match[3] or 1)))
            _check_size(size := size + len(spans[-1]))
        return cls._union(spans)

    @classmethod
    def _union(cls, parts: list[Self]) -> Self:
        """The longest step is kept if all the indices agree with it."""
        step = max(each.step for each in parts)
        if step > 1:
            runs = [run for each in parts for run in each._runs_at(step)]
            if len({first % step for first, _ in runs}) == 1:
                return cls._merged(runs, step)
        return cls._merged(run for each in parts for run in each._runs_at(1))

    @classmethod
    def _merged(cls, runs: Iterable[Run], step: int = 1) -> Self:
        merged: list[Run] = []
        for first, last in sorted(runs):
            if merged and first <= merged[-1][1] + step:
                merged[-1] = (merged[-1][0], max(last, merged[-1][1]))
            else:
                merged.append((first, last))
        return cls(tuple(merged), step)

    def _runs_at(self, step: int) -> tuple[Run, ...]:
        return self.runs if step == self.step else tuple((index, index) for index in self)

    def _near(self, other: Self, margin: int = 0) -> tuple[int, int]:
        """Return the bounds of the runs between the other's first and last index. Only those can meet it."""
        return (
            bisect_left(self.runs, other.runs[0][0] - margin, key=_LAST),
            bisect_right(self.runs, other.runs[-1][1] + margin, key=_FIRST),
        )

    def _between(self, low: int, high: int) -> Iterator[int]:
        for first, last in self.runs[slice(*self._near(type(self)(((low, high),))))]:
            yield from range(max(first, low + (first - low) % self.step), min(last, high) + 1, self.step)

    def __eq__(self, other: object) -> bool:
        """The same indices are equal, whether they are kept with a step or one by one."""
        if not isinstance(other, Indices):
            return NotImplemented
        if self.step == other.step:
            return self.runs == other.runs
        return len(self) == len(other) and not self - other

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash((self.runs[0][0], self.runs[-1][1]) if self else ())

    def __len__(self) -> int:
        return (sum(map(_LAST, self.runs)) - sum(map(_FIRST, self.runs))) // self.step + len(self.runs)

    def __bool__(self) -> bool:
        return bool(self.runs)

    def __iter__(self) -> Iterator[int]:
        for first, last in self.runs:
            yield from range(first, last + 1, self.step)

    def __contains__(self, index: int) -> bool:
        after = bisect_right(self.runs, index, key=_FIRST)
        return after > 0 and index <= self.runs[after - 1][1] and (index - self.runs[0][0]) % self.step == 0

    def __or__(self, other: Self) -> Self:
        if not self or not other:
            return self._merged(self.runs + other.runs, (self or other).step)
        if self.step != other.step or (self.runs[0][0] - other.runs[0][0]) % self.step:
            return self._union([self, other])
        start, end = self._near(other, self.step)
        merged = self._merged(self.runs[start:end] + other.runs, self.step)
        return type(self)(self.runs[:start] + merged.runs + self.runs[end:], self.step)

    def __sub__(self, other: Self) -> Self:
        if not self or not other:
            return self
        step, cuts = self.step, other.runs
        if step % other.step:
            cuts = tuple((index, index) for index in other._between(self.runs[0][0], self.runs[-1][1]))
        elif (self.runs[0][0] - cuts[0][0]) % other.step:
            return self
        start, end = self._near(other)
        kept = []
        for first, last in self.runs[start:end]:
            at = bisect_left(cuts, first, key=_LAST)
            while at < len(cuts) and cuts[at][0] <= last:
                cut_first, cut_last = cuts[at]
                before, through = -((first - cut_first) // step), (cut_last - first) // step + 1
                if through > max(before, 0):
                    if before > 0:
                        kept.append((first, first + (before - 1) * step))
                    first += through * step
                at += 1
            if first <= last:
                kept.append((first, last))
        runs = self.runs[:start] + tuple(kept) + self.runs[end:]
        return type(self)(runs, step if runs else 1)

    def __and__(self, other: Self) -> Self:
        if not other:
            return other
        near = type(self)(self.runs[slice(*self._near(other))], self.step)
        return near - (near - other) if near else type(self)()

    def __str__(self) -> str:
        step = "" if self.step == 1 else f":{self.step}"
        return ",".join(str(first) if first == last else f"{first}-{last}{step}" for first, last in self.runs)

    def rank(self, index: int) -> int:
        """Count the indices that come before this one."""
        earlier = self.runs[: bisect_left(self.runs, index, key=_FIRST)]
        return sum(len(range(first, min(last + 1, index), self.step)) for first, last in earlier)

    @property
    def is_well_formed(self) -> bool:
        """Tell whether the runs keep this class's rules. Those from a client may not."""
        ends = [end for run in self.runs for end in run]
        return (
            all(0 <= first <= last <= MAX_INDEX for first, last in self.runs)
            and len({end % self.step for end in ends}) == 1
            and self._merged(self.runs, self.step).runs == self.runs
        )


def _check_size(size: int) -> None:
    if size > MAX_ARRAY_SIZE:
        raise InvalidError(f"an array holds at most {MAX_ARRAY_SIZE:,} jobs, not {size:,}; split it")
