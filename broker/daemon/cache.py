"""One site's cache of large inputs. The site's own listing is the only record of it."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Callable, Collection, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from shlex import quote
from weakref import WeakValueDictionary

from broker.files.large import Version
from broker.model.errors import BrokerError
from broker.model.spool import CLOSING_MARKER
from broker.remote.spool import Spool


class Cache:
    def __init__(
        self, spool: Spool, size: Callable[[], int], on_change: Callable[[frozenset[str]], None]
    ) -> None:
        self.size = size
        self._spool, self._on_change = spool, on_change
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._in_use: Counter[Version] = Counter()
        self._reviewing = asyncio.Lock()

    @asynccontextmanager
    async def using(self, versions: Collection[Version]) -> AsyncIterator[set[Version]]:
        """Around an upload; yields those that need not be sent. Two uploads of one input take turns."""
        if not versions:
            yield set()
            return
        async with AsyncExitStack() as turns:
            for key in sorted({version.key for version in versions}):
                await turns.enter_async_context(self._turns.setdefault(key, asyncio.Lock()))
            self._in_use += Counter(versions)
            try:
                async with self._reviewing:
                    sound = await self._spool.cache("check", map(str, set(versions)))
                yield {version for version in versions if str(version) in sound}
            finally:
                self._in_use -= Counter(versions)
        await self.review()

    async def review(self, *, empty: bool = False) -> None:
        """Evict older versions, and what was used longest ago. Then tell what is left."""
        async with self._reviewing:
            with suppress(BrokerError):  # the next review catches up
                names = await self._spool.cached()
                listed = list(filter(None, map(Version.parse, names)))
                kept = keepers(listed, 0 if empty else self.size(), self._in_use)
                if evicted := [str(version) for version in listed if version not in kept]:
                    await self._spool.cache("remove", evicted)
                self._on_change(frozenset(version.key for version in kept))


def keepers(newest_first: list[Version], room: int, in_use: Collection[Version]) -> set[Version]:
    kept: dict[str, Version] = {}
    for version in sorted(newest_first, key=lambda version: version not in in_use):
        if version in in_use or (version.key not in kept and version.size <= room):
            kept.setdefault(version.key, version)
            room -= version.size
    return {*kept.values(), *in_use}.intersection(newest_first)


def exchange(token: str, large: Mapping[str, Version], cached: Collection[Version]) -> str:
    """The command that, after an upload, adds what the cache has to it, and what it brought to the cache."""
    return " && ".join(
        f"cache_take {version} {quote(f'{token}/{path}')}"
        if version in cached
        else f"cache_keep {version} {quote(f'{token}/{path}')} {token}/{CLOSING_MARKER}"
        for path, version in large.items()
    )
