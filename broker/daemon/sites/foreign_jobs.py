"""The account's other jobs at a site: those that were submitted there by other means."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress

from broker.model.errors import BrokerError
from broker.model.native import NativeJob, Phase

_TOKENS_KEPT = 1000


class ForeignJobs:
    """The engine's polls keep this list fresh. Without them, the scheduler is asked on demand."""

    def __init__(self, fetch: Callable[[], Awaitable[list[NativeJob]]], ours: Callable[[], Collection[str]]):
        self.others: list[NativeJob] = []
        self.is_current = False
        # A scheduler may list an allocation for a while after the engine has forgotten it.
        self.recent_tokens: deque[str] = deque(maxlen=_TOKENS_KEPT)
        self._fetch, self._ours = fetch, ours
        self._asked_at = -math.inf
        self._refreshing: asyncio.Task[None] | None = None

    async def fetch(self) -> list[NativeJob]:
        """List all of the account's jobs, and remember those that are not broker's."""
        self._asked_at = time.monotonic()
        try:
            listed = await self._fetch()
        except BrokerError:
            self.is_current = False
            raise
        ours = {*self._ours(), *self.recent_tokens}
        self.others = [job for job in listed if job.name not in ours and job.phase is not Phase.ENDED]
        self.is_current = True
        return listed

    async def refresh(self, max_age_s: float) -> None:
        if time.monotonic() >= self._asked_at + max_age_s and (
            not self._refreshing or self._refreshing.done()
        ):
            self._refreshing = asyncio.create_task(self._try())
        if self._refreshing:
            await asyncio.shield(self._refreshing)

    async def _try(self) -> None:
        with suppress(BrokerError):
            await self.fetch()
