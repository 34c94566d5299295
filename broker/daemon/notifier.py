"""Wake the requests that wait for a job when a commit has changed it."""

import asyncio
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress


class Subscription:
    def __init__(self) -> None:
        self._notified = asyncio.Event()
        self._numbers: set[int] = set()

    def notify(self, number: int) -> None:
        self._numbers.add(number)
        self._notified.set()

    async def wait(self, timeout: float | None = None) -> set[int]:
        """Return the submissions that have changed since the last call, or none if the time runs out."""
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await self._notified.wait()
        self._notified.clear()
        numbers, self._numbers = self._numbers, set()
        return numbers


class ChangeNotifier:
    def __init__(self) -> None:
        self._subscriptions: defaultdict[int | str | None, set[Subscription]] = defaultdict(set)

    @contextmanager
    def subscribe(self, numbers: Collection[int] = (), *names: str) -> Iterator[Subscription]:
        """Follow these submissions, or all. Subscribe before reading the store, or a change may be missed."""
        subscription = Subscription()
        keys: set[int | str | None] = {*numbers, *names} if numbers else {None, *names}
        for key in keys:
            self._subscriptions[key].add(subscription)
        try:
            yield subscription
        finally:
            for key in keys:
                self._subscriptions[key].remove(subscription)
                if not self._subscriptions[key]:
                    del self._subscriptions[key]

    def notify(self, numbers: Collection[int]) -> None:
        for number in numbers:
            for subscription in (*self._subscriptions.get(number, ()), *self._subscriptions.get(None, ())):
                subscription.notify(number)

    def wake(self, name: str) -> None:
        """End the waits of those who subscribed under this name."""
        for subscription in self._subscriptions.get(name, ()):
            subscription.notify(0)
