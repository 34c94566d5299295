"""The shapes that have ready jobs, indexed so that those which a site could take are found at once."""

import math
from bisect import bisect_left, insort
from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

from broker.engine.state.shape_queue import ShapeQueue, Turn


class Lane(NamedTuple):
    """The shapes of one lane count towards the same fair share, and wait for the same sites."""

    owner: str
    project: str
    cpus: int
    reach: frozenset[str] | None  # See CachedOffers.reach.

    @classmethod
    def of(cls, shape_queue: ShapeQueue) -> "Lane":
        shape = shape_queue.shape
        return cls(
            shape.owner, shape.needs.project or "", shape.resources.cpus, shape_queue.cached_offers.reach
        )


class Entry(NamedTuple):
    turn: Turn
    serial: int  # This keeps a sort from comparing shape queues.
    shape_queue: ShapeQueue


class WaitingLine:
    def __init__(self) -> None:
        self.lanes: dict[Lane, list[Entry]] = {}  # Each lane is in turn.
        self.changed: dict[ShapeQueue, None] = {}  # `update` has yet to put these in their places.
        self.refused: dict[ShapeQueue, None] = {}  # These have refusals, whether or not jobs are ready.
        self.to_scan: list[ShapeQueue] = []  # A scan of the whole line has these left. The next is last.
        self.scanned_at = self.pools_seen_at = -math.inf
        self._places: dict[ShapeQueue, tuple[Lane, Entry]] = {}
        self._serials = count()

    def __len__(self) -> int:
        return len(self._places)

    def __iter__(self) -> Iterator[ShapeQueue]:
        return iter(self._places)

    def note_change(self, shape_queue: ShapeQueue) -> None:
        self.changed[shape_queue] = None

    def update(self, now: float) -> Iterator[None]:
        """Put the changed shapes in their places. This yields wherever the caller may pause."""
        changed, self.changed = self.changed, {}
        for shape_queue in changed:
            self._remove(shape_queue)
            if shape_queue.ready_count:
                self._add(shape_queue)
                if shape_queue.unserved_since is None:
                    shape_queue.unserved_since = now
            yield

    def _add(self, shape_queue: ShapeQueue) -> None:
        lane, entry = Lane.of(shape_queue), Entry(shape_queue.first().turn, next(self._serials), shape_queue)
        insort(self.lanes.setdefault(lane, []), entry)
        self._places[shape_queue] = lane, entry

    def _remove(self, shape_queue: ShapeQueue) -> None:
        if place := self._places.pop(shape_queue, None):
            lane, entry = place
            entries = self.lanes[lane]
            del entries[bisect_left(entries, entry)]
            if not entries:
                del self.lanes[lane]
