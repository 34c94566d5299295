"""The time at which each submission next needs attention."""

from collections.abc import Iterator


class Alarms:
    """A binary heap with at most one alarm for each submission.

    `heapq` cannot remove an item, so this heap tracks each alarm's position. Every operation is O(log n).
    """

    def __init__(self) -> None:
        self._heap: list[tuple[float, int]] = []
        self._positions: dict[int, int] = {}

    def times(self) -> dict[int, float]:
        return {number: time for time, number in self._heap}

    def add(self, number: int, time: float) -> None:
        """Set a submission's alarm, unless it has an earlier one."""
        if number not in self._positions:
            self._heap.append((time, number))
            self._sift((time, number), len(self._heap) - 1)
        elif time < self._heap[self._positions[number]][0]:
            self._sift((time, number), self._positions[number])

    def remove(self, number: int) -> None:
        if (position := self._positions.pop(number, None)) is not None:
            last = self._heap.pop()
            if position < len(self._heap):
                self._sift(last, position)

    def pop_due(self, now: float) -> Iterator[int]:
        while self._heap and self._heap[0][0] <= now:
            self.remove(number := self._heap[0][1])
            yield number

    def _sift(self, alarm: tuple[float, int], position: int) -> None:
        """Put the alarm in place of the one at `position`, and move it up or down to where it belongs."""
        heap = self._heap
        while position and alarm < heap[parent := (position - 1) // 2]:
            self._put(heap[parent], position)
            position = parent
        while (child := 2 * position + 1) < len(heap):
            if child + 1 < len(heap) and heap[child + 1] < heap[child]:
                child += 1
            if alarm < heap[child]:
                break
            self._put(heap[child], position)
            position = child
        self._put(alarm, position)

    def _put(self, alarm: tuple[float, int], position: int) -> None:
        self._heap[position], self._positions[alarm[1]] = alarm, position
