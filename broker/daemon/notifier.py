"""Wake whoever waits for a job when a commit has changed it."""

import asyncio
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress


class Subscription:
    def __init__(self) -> None:
        self._rung = asyncio.Event()
        self._numbers: set[int] = set()

    def ring(self, number: int) -> None:
        self._numbers.add(number)
        self._rung.set()

    async def wait(self, timeout: float | None = None) -> set[int]:
        """The submissions that have changed since the last call. None of them, if the time ran out."""
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await self._rung.wait()
        self._rung.clear()
        numbers, self._numbers = self._numbers, set()
        return numbers


class ChangeNotifier:
    def __init__(self) -> None:
        self._bells: defaultdict[int | None, set[Subscription]] = defaultdict(set)

    @contextmanager
    def on(self, numbers: Collection[int] = ()) -> Iterator[Subscription]:
        """For these submissions, or for all. Enter before reading the store, so that no change is missed."""
        bell = Subscription()
        keys: Collection[int | None] = set(numbers) or [None]
        for key in keys:
            self._bells[key].add(bell)
        try:
            yield bell
        finally:
            for key in keys:
                self._bells[key].remove(bell)
                if not self._bells[key]:
                    del self._bells[key]

    def ring(self, numbers: Collection[int]) -> None:
        for number in numbers:
            for bell in (*self._bells.get(number, ()), *self._bells.get(None, ())):
                bell.ring(number)
