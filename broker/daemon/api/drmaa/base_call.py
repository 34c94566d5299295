"""What the calls of DRMAA 1 and 2 share: their first fields, and how they wait for jobs."""

import re
import time
from collections.abc import Awaitable, Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated, NamedTuple

from msgspec import Meta

from broker.daemon.api.drmaa.fields import Fields
from broker.daemon.context import Daemon
from broker.model.callers import Caller
from broker.model.errors import BrokerError, InvalidError
from broker.model.ids import JobId
from broker.store import drmaa, queries
from broker.store.queries import Found

Again = Annotated[int, Meta(ge=0, lt=2**62)] | None  # A repeat gives the milliseconds since the first try.

_LONGEST_SLEEP_S = 86400


class TimedOutError(BrokerError):
    pass


class ClosedError(BrokerError):
    pass


class BaseCall(Fields):
    token_pattern = re.compile(r"[0-9A-Fa-f]{32}")

    def __init__(self, daemon: Daemon, user: Caller, body: bytes, again_ms: int | None) -> None:
        super().__init__(body)
        self.daemon, self.user, token, self.session_name = daemon, user, self.text(), self.text()
        self.token, self.stored_name = user.private(token), user.private(self.session_name)
        self.is_repeat = again_ms is not None
        self._began = time.monotonic() - (again_ms or 0) / 1000
        if not self.token_pattern.fullmatch(token):
            raise InvalidError("a call's first field is its token, of 32 hexadecimal digits")


class Waiter(NamedTuple):
    """A wait sleeps until a commit changes one of its jobs, and then reads the store."""

    daemon: Daemon
    handle: str
    deadline: float | None  # on the monotonic clock

    @contextmanager
    def watching(self, numbers: Collection[int] = ()) -> Iterator[Callable[[], Awaitable[set[int]]]]:
        """Yield a function that sleeps until some of these submissions, or of all, have changed."""
        sessions = self.daemon.drmaa

        async def changes() -> set[int]:
            if sessions.is_closed(self.handle):
                raise ClosedError("the session was closed during the wait")
            left = _LONGEST_SLEEP_S if self.deadline is None else self.deadline - time.monotonic()
            if left <= 0:
                raise TimedOutError("the time ran out; the jobs carry on, and can be waited for again")
            return await subscription.wait(min(left, _LONGEST_SLEEP_S))

        sessions.note_wait()
        with self.daemon.loop.notifier.subscribe(numbers, self.handle) as subscription:
            yield changes

    async def until_all_ended(self, ids: Sequence[JobId]) -> None:
        with self.watching([each.number for each in ids]) as changes:
            pending, unread = set(ids), ids
            while True:
                counts = await self.daemon.store.read(queries.counts, unread) if unread else {}
                pending -= {each for each in unread if all(state.is_final for state in counts[each])}
                if not pending:
                    return
                changed = await changes()
                unread = [each for each in pending if each.number in changed]

    async def reap(self, job: JobId, token: str) -> Found | None:
        """Return the job once it has ended, or None if another call has reaped it."""
        with self.watching([job.number]) as changes:
            while not (found := await self._find(job)).state.is_final:
                await changes()
        return found if await self.daemon.store.write(drmaa.reap, job, token) else None

    async def reap_any(self, session: str, token: str) -> Found | None:
        """Return the next job that ends, or None once the session has no job left to reap."""
        store, unreaped = self.daemon.store, self.daemon.drmaa.unreaped(session)
        with self.watching() as changes:
            while (job := await unreaped.next_ended(store)) or unreaped.has_unfinished:
                if not job:
                    await changes()
                    continue
                found = await self._find(job)
                won = found.state.is_final and await store.write(drmaa.reap, job, token)
                unreaped.drop(job)  # If the job was retried meanwhile, the log brings it back.
                if won:
                    return found
        return None

    async def _find(self, job: JobId) -> Found:
        return (await self.daemon.store.read(queries.find, [job]))[0]
