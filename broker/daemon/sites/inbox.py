"""Watch a site's inbox, where runners leave a hint when a job starts or ends."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

from broker.daemon.loop import MainLoop
from broker.model.errors import BrokerError
from broker.model.events import Sighted
from broker.model.states import Health
from broker.remote.login import Login
from broker.remote.spool import Spool

# The inbox is listed every twentieth of the time for which it has been quiet, within these bounds.
QUICKEST_LOOK_S, SLOWEST_LOOK_S = 0.04, 0.7
# Each listing with news costs commits and a transfer, so a site with many attempts is listed less often.
# Packed jobs count less, because all of them may end within a moment.
GATHER_TASK_S, GATHER_JOB_S, GATHER_MOST_S = 0.002, 0.0004, 0.3


class InboxWatcher:
    def __init__(
        self, site: str, login: Login, spool: Spool, loop: MainLoop, on_listing: Callable[[], None]
    ) -> None:
        self.may_have_missed_hints = True
        self._site, self._login, self._spool = site, login, spool
        self._loop, self._on_listing = loop, on_listing
        self._news_is_likely = asyncio.Event()

    def expect_news(self) -> None:
        self._news_is_likely.set()

    def attempt_count(self) -> int:
        if self._login.health is not Health.UP:
            return 0
        return max(self._loop.queries.native_task_count(self._site), self._loop.queries.job_count(self._site))

    async def watch(self) -> None:
        """List the inbox for as long as the site has attempts."""
        quiet_since = time.monotonic()
        while True:
            quiet = min((time.monotonic() - quiet_since) / 20, SLOWEST_LOOK_S)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._news_is_likely.wait(), max(quiet, self._gathering_s()))
                self._news_is_likely.clear()
                quiet_since = time.monotonic()
                await asyncio.sleep(QUICKEST_LOOK_S)
            if not self.attempt_count():
                return
            with suppress(BrokerError):
                if await self._list():
                    quiet_since = time.monotonic()

    def _gathering_s(self) -> float:
        tasks, jobs = (
            self._loop.queries.native_task_count(self._site),
            self._loop.queries.job_count(self._site),
        )
        return min(max(tasks * GATHER_TASK_S, jobs * GATHER_JOB_S, QUICKEST_LOOK_S), GATHER_MOST_S)

    async def _list(self) -> bool:
        """A listing removes the hints that it reads, so after a failure every attempt is looked at."""
        self._on_listing()
        in_full, self.may_have_missed_hints = self.may_have_missed_hints, False
        try:
            if in_full:
                sightings = await self._spool.report(self._loop.queries.places(self._site))
            else:
                sightings = await self._spool.inbox()
        except BaseException:
            self.may_have_missed_hints = True
            raise
        if sightings:
            self._loop.post(Sighted(self._site, sightings))
        return bool(sightings)
