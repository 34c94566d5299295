"""Manages one site's cache of inputs. The site's own listing says what the cache holds."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from weakref import WeakValueDictionary

from broker.model.errors import BrokerError, UnavailableError
from broker.model.spool import owner_tag
from broker.remote.spool import Spool
from broker.staging.store.site_packs import PackName
from broker.staging.upload.pack import CacheNeeds, CacheView, UploadPlan
from broker.tasks import task_group

MOST_PACKS = 2000  # This limit for each user bounds the cache's files and the time to list them.
STREAMS = 4  # for the packs of one upload
_NAMES_PER_COMMAND = 500


class CacheUpdate:
    """What one upload takes from the cache, and leaves in it."""

    def __init__(
        self, view: CacheView, listed: list[PackName], damaged: list[str], in_use: Counter[str]
    ) -> None:
        self.view, self.listed, self.reused = view, listed, list[str]()
        self._damaged, self._in_use = damaged, in_use

    def command(self, token: str, plan: UploadPlan) -> str:
        """Return the command that updates the cache once the upload has arrived in the spool."""
        own = {each.name: each for each in self.listed if each.owner_tag == self.view.owner_tag}
        added = [*plan.kept, *plan.ahead]
        new = [pack for pack in map(PackName.parse, added) if pack and pack.owner_tag == self.view.owner_tag]
        if len(new) < len(added) or not own.keys() >= set(plan.reused):  # They go into a shell command.
            raise UnavailableError("the list of its cached inputs makes no sense")
        self.reused = [*plan.reused, *plan.ahead]
        self._in_use.update(self.reused)
        newest_first = [*new, *(own.pop(name) for name in set(plan.reused)), *own.values()]
        evicted = packs_to_evict(newest_first, self.view.room, {*self._in_use, *plan.kept})
        self.listed = [each for each in (*new, *self.listed) if each.name not in evicted]
        steps = [
            *_calls(f"cache_take {token}", self.reused),
            *_calls("cache_remove", [*evicted, *self._damaged]),
            *_calls(f"cache_keep {token}", plan.kept),
            *_calls("cache_seal", [*self.reused, *plan.kept]),
        ]
        return " && ".join(steps)


class SiteCache:
    """`on_change` is called with the source keys of the inputs that the site holds."""

    def __init__(
        self, spool: Spool, site: str, size: Callable[[], int], on_change: Callable[[frozenset[str]], None]
    ) -> None:
        self._spool, self._site, self._size, self._on_change = spool, site, size, on_change
        self._input_locks: WeakValueDictionary[tuple[str, str], asyncio.Lock] = WeakValueDictionary()
        self._in_use: Counter[str] = Counter()
        self._uploads = 0

    @asynccontextmanager
    async def upload(self, owner: str, needs: CacheNeeds) -> AsyncIterator[CacheUpdate]:
        """Two uploads of one input take turns, so that the second finds what the first has sent."""
        tag = owner_tag(owner)
        if not needs.wants_listing or not self._size():
            yield CacheUpdate(CacheView(self._site, tag, 0, []), [], [], self._in_use)
            return
        async with AsyncExitStack() as locks:
            for source in sorted(set(needs.sources)):
                await locks.enter_async_context(self._input_locks.setdefault((owner, source), asyncio.Lock()))
            listed, damaged = await self._list()
            own = [each.name for each in listed if each.owner_tag == tag]
            # A pack that another upload is sealing looks damaged for a moment.
            damaged = [] if self._uploads else damaged
            update = CacheUpdate(CacheView(self._site, tag, self._size(), own), listed, damaged, self._in_use)
            self._uploads += 1
            try:
                yield update
            finally:
                self._uploads -= 1
                self._in_use -= Counter(update.reused)
            self._report(update.listed)

    async def send_ahead(self, names: list[str], chunks_of: Callable[[str], AsyncIterator[bytes]]) -> None:
        """Put these packs into the cache, several at a time. Those that arrive stay if another fails."""
        pending = filter(None, map(PackName.parse, names))

        async def send() -> None:
            for pack in pending:
                await self._spool.receive_pack(pack.name, pack.size, chunks_of(pack.name))

        async with task_group() as streams:
            for _ in names[:STREAMS]:
                streams.create_task(send())

    async def review(self, *, empty: bool = False) -> None:
        """Bring each user's packs within the cache's size, and report what is left."""
        with suppress(BrokerError):  # The next review tries again.
            listed, _ = await self._list()
            evicted: set[str] = set()
            for tag in {each.owner_tag for each in listed}:
                own = [each for each in listed if each.owner_tag == tag]
                evicted |= packs_to_evict(own, 0 if empty else self._size(), self._in_use)
            if evicted:
                await self._spool.remove_cached(evicted)
            self._report(each for each in listed if each.name not in evicted)

    async def clean(self, owner: str, *, frees: bool) -> list[PackName]:
        """Return the user's packs, and with `frees`, remove those that are not in use."""
        listed, damaged = await self._list()
        tag = owner_tag(owner)
        own = [each for each in (*listed, *map(PackName.parse, damaged)) if each and each.owner_tag == tag]
        if frees and (names := {each.name for each in own} - self._in_use.keys()):
            await self._spool.remove_cached(names)
            self._report(each for each in listed if each.name not in names)
        return own

    async def _list(self) -> tuple[list[PackName], list[str]]:
        """Return the undamaged packs, the most recently used first, and the names of the damaged ones."""
        sizes = await self._spool.cached()
        packs = list(filter(None, map(PackName.parse, sizes)))
        undamaged = [each for each in packs if sizes[each.name] == each.size]
        return undamaged, [each.name for each in packs if sizes[each.name] != each.size]

    def _report(self, packs: Iterable[PackName]) -> None:
        self._on_change(frozenset(each.source_key for each in packs))


def packs_to_evict(newest_first: list[PackName], room: int, spared: Collection[str]) -> set[str]:
    """Choose the packs to evict: those used longest ago, except the ones that are `spared`."""
    evicted = set()
    for count, pack in enumerate(sorted(newest_first, key=lambda each: each.name not in spared)):
        if pack.name in spared or (pack.size <= room and count < MOST_PACKS):
            room -= pack.size
        else:
            evicted.add(pack.name)
    return evicted


def _calls(command: str, names: list[str]) -> Iterator[str]:
    for at in range(0, len(names), _NAMES_PER_COMMAND):
        yield f"{command} {' '.join(names[at : at + _NAMES_PER_COMMAND])}"
