"""Uploads in a spool that no record names. A restore leaves those that were made after the backup."""

import asyncio
import logging

from broker.daemon.loop import MainLoop
from broker.remote.spool import Spool

log = logging.getLogger(__name__)


class OrphanUploads:
    def __init__(self, spool: Spool, site: str, loop: MainLoop) -> None:
        self._spool, self._site, self._loop = spool, site, loop
        self._revoked = False
        self._revoking = asyncio.Lock()

    async def revoke_tickets(self) -> None:
        """Take the orphans' tickets, once. A restored job could otherwise start both there and elsewhere."""
        async with self._revoking:
            if not self._revoked and (orphans := self._unknown(await self._spool.tokens())):
                paths = " ".join(f"{self._spool.path}/{token}" for token in orphans)
                log.warning("%s: no job has these uploads, so no more start: %s", self._site, paths)
                await self._spool.revoke_tickets(orphans)
            self._revoked = True

    async def remove(self, idle_days: int) -> None:
        if orphans := self._unknown(await self._spool.tokens(idle_days)):
            log.info("%s: removing %d idle uploads that no job has", self._site, len(orphans))
            await self._spool.remove(orphans)

    def _unknown(self, listed: set[str]) -> list[str]:
        """A token is stored before its upload starts, so a token without a record is an orphan."""
        return sorted(listed - self._loop.queries.allocations().keys() if listed else ())
