"""Uploads in a spool that no record names. A restore leaves them: they were made after the backup."""

import asyncio
import logging

from broker.daemon.loop import MainLoop
from broker.remote.spool import Spool

log = logging.getLogger(__name__)


class OrphanUploads:
    def __init__(self, spool: Spool, site: str, loop: MainLoop) -> None:
        self._spool, self._site, self._loop = spool, site, loop
        self._disarmed = False
        self._disarming = asyncio.Lock()

    async def disarm(self) -> None:
        """Take their tickets, once. A held job could else start from one after it has been released."""
        async with self._disarming:
            if not self._disarmed and (strays := self._unknown(await self._spool.tokens())):
                log.warning(
                    "%s: no job has these uploads, so no more start: %s", self._site, " ".join(strays)
                )
                await self._spool.disarm(strays)
            self._disarmed = True

    async def remove(self, idle_days: int) -> None:
        if strays := self._unknown(await self._spool.tokens(idle_days)):
            log.info("%s: removing %d idle uploads that no job has", self._site, len(strays))
            await self._spool.remove(strays)

    def _unknown(self, listed: set[str]) -> list[str]:
        """An upload is committed before it is made, so no listing runs ahead."""
        return sorted(listed.difference(*(site.allocations for site in self._loop.world.sites.values())))
