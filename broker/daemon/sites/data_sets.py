"""Brings data sets to the sites that need them, checks their copies, and deletes copies that may go.

The record of a copy is committed before its first file is written, and is dropped after its last is deleted.
"""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

from msgspec.structs import replace

from broker.daemon.loop import MainLoop
from broker.matching.history import LEAST_MEASURED
from broker.model import events
from broker.model.actions import SiteInput, Upload
from broker.model.data_sets import data_inputs, link_name, name_of
from broker.model.errors import BrokerError, InvalidError, NotFoundError
from broker.model.records import Copy, DataSet
from broker.model.sites import site_name_of
from broker.model.spec import Input
from broker.model.spool import input_root
from broker.model.states import CopyState
from broker.model.views import Holding, Transfer
from broker.remote.spool import DiskFullError
from broker.staging.data_sets.copying import CopyRun, SourceError
from broker.staging.data_sets.site import Measure, SiteData
from broker.staging.data_sets.sources import SiteSource, Source
from broker.staging.inputs.paths import InputError
from broker.staging.site_access import SiteUnsuitableError
from broker.staging.transfers import Staging

log = logging.getLogger(__name__)

# A check that takes longer than a second holds for 20 times as long, to spare the site's file system.
SLOW_CHECK_S, TRUST_FACTOR = 1, 20
MOST_COUNTED = 10_000  # Each job counts the files of a data set up to this size when it starts.


@dataclass(eq=False)
class _Turn:
    """Work on one copy takes turns under `lock`. The jobs that wait see the progress of the one at work."""

    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    jobs: list[str] = field(default_factory=list)


class DataSetKeeper:
    def __init__(self, loop: MainLoop, staging: Staging, site_of: Callable[[str], SiteData | None]) -> None:
        self.transfers: defaultdict[str, list[Transfer]] = defaultdict(list)  # by the data set's id
        self._loop, self._staging, self._site_of = loop, staging, site_of
        self._turns: WeakValueDictionary[tuple[str, str], _Turn] = WeakValueDictionary()
        self._trusted_until: dict[tuple[str, Copy], float] = {}

    async def provide(self, site: SiteData, action: Upload) -> dict[tuple[int, Input], SiteInput]:
        """Make sure that the site has the data sets of an upload's jobs, and return their links by slot."""
        uses = defaultdict(list)
        for attempt in action.attempts:
            for each in data_inputs(attempt.spec):
                uses[name_of(each.source)].append((attempt, each))
        links, reasons = {}, dict[int, str]()
        for name, its in uses.items():
            slots, jobs = [attempt.place.slot for attempt, _ in its], [str(attempt.job) for attempt, _ in its]
            try:
                record = self._usable(action.allocation.shape.owner, name)
                copy = await self._bring(record.id, site, jobs)
            except InvalidError as error:
                reasons |= dict.fromkeys(slots, str(error))
                continue
            except SourceError as error:
                passing = dict.fromkeys(slots, f"the data set {name} could not be copied: {error}")
                raise InputError(passing | reasons, frozenset(passing.keys() - reasons.keys())) from None
            files = record.files if record.files <= MOST_COUNTED else 0
            for attempt, each in its:
                link = f"{input_root(attempt.spec)}/{link_name(each)}"
                links[attempt.place.slot, each] = SiteInput(link, copy.path, "link", files, copy.is_adopted)
        if reasons:
            raise InputError(reasons)
        return links

    async def _bring(self, id: str, site: SiteData, jobs: Sequence[str]) -> Copy:
        """Return a whole copy at the site, which is made or mended first if need be."""
        turn = self._turn(id, site.name)
        turn.jobs += jobs
        try:
            async with turn.lock:
                if not await self._is_intact(id, site):
                    await self._copy(id, await self._source(id, site), site, turn.jobs)
                return self._record(id).copies[site.name]
        finally:
            for job in jobs:
                turn.jobs.remove(job)

    async def copy(self, id: str, source: Source, site: SiteData) -> Measure:
        async with (turn := self._turn(id, site.name)).lock:
            return await self._copy(id, source, site, turn.jobs)

    @contextmanager
    def shown(self, id: str, transfer: Transfer) -> Iterator[Transfer]:
        """While the block runs, `broker data ls` shows the transfer."""
        self.transfers[id].append(transfer)
        try:
            yield transfer
        finally:
            self.transfers[id] = [each for each in self.transfers[id] if each is not transfer]
            if not self.transfers[id]:
                del self.transfers[id]

    def note_transfer(self, site: str, size: int, seconds: float) -> None:
        if size >= LEAST_MEASURED:
            self._loop.post(events.Transferred(site, size, seconds))

    async def delete_removed(self, id: str) -> None:
        """Delete what can be reached of a removed data set. `review` deletes the rest later."""
        for name in record.copies if (record := self._loop.queries.data_set(id)) else ():
            with suppress(BrokerError):
                if site := self._site_of(name):
                    await self._delete(id, site)

    async def review(self, site: SiteData) -> None:
        """Delete the site's copies of removed data sets, and the partial ones that no job waits for."""
        for record in self._loop.queries.data_sets():
            try:
                if not (copy := record.copies.get(site.name)):
                    continue
                if record.is_removed:
                    await self._delete(record.id, site)
                elif copy.state is CopyState.PARTIAL and (spared := await self._spared(record, [site.name])):
                    await self._evict(record.id, site, spared)
            except BrokerError as error:
                log.warning("%s: a copy of a data set stays there for now: %s", site.name, error)

    async def clean(
        self, owner: str, sites: Sequence[SiteData], *, frees: bool
    ) -> tuple[list[Holding], list[str]]:
        """Find the owner's extra copies at these sites, and free them if asked. Also return the problems."""
        sizes, problems = defaultdict[tuple[str, bool], list[int]](list), []
        named = {site.name: site for site in sites}
        for record in self._loop.queries.data_sets():
            own = [name for name, copy in record.copies.items() if name in named and not copy.is_adopted]
            if record.owner != owner or record.is_removed or not own:
                continue
            spared = await self._spared(record, named)
            for name in own:
                is_extra = spared not in (None, name)
                try:
                    if frees and spared and is_extra:
                        is_extra = await self._evict(record.id, named[name], spared)
                except BrokerError as error:
                    problems.append(f"the copy of {record.name} stays at {site_name_of(name)}: {error}")
                    is_extra = False
                sizes[site_name_of(name), is_extra].append(record.size)
        holdings = [
            Holding(site, "data-set-copies" if is_extra else "data-sets", len(its), sum(its), is_extra)
            for (site, is_extra), its in sorted(sizes.items())
        ]
        return holdings, problems

    async def unrecorded(self, owner: str, site: SiteData) -> list[Holding]:
        """A restore forgets the data sets that are newer than its backup. Their files must stay."""
        ids, queries = await site.ids(owner), self._loop.queries
        ids = {
            e
            for e in ids
            if not queries.data_set(e) and e.partition("-")[0] not in queries.allocations(site.name)
        }
        if not ids:
            return []
        return [Holding(site.title, "unrecorded-data-sets", len(ids), await site.size_of(owner, ids), False)]

    def _turn(self, id: str, site: str) -> _Turn:
        return self._turns.setdefault((id, site), _Turn())

    def _record(self, id: str) -> DataSet:
        if not (record := self._loop.queries.data_set(id)):
            raise NotFoundError("the data set has been removed meanwhile")
        return record

    def _usable(self, owner: str, name: str) -> DataSet:
        record = self._loop.queries.data_set_named(owner, name)
        if not record or record.is_incomplete:
            raise InvalidError(
                f"the data set {name} does not exist: it was removed, or its job has not published it; "
                "make it, and then `broker retry` this job"
            )
        return record

    async def _is_intact(self, id: str, site: SiteData) -> bool:
        """Compare a copy's files with its record. A damaged one may have been restored meanwhile."""
        copy = self._record(id).copies.get(site.name)
        if not copy or copy.state is CopyState.PARTIAL:
            return False
        if (began := time.monotonic()) < self._trusted_until.get((site.name, copy), 0):
            return True
        is_intact = await site.is_intact(copy)
        if self._record(id).copies.get(site.name) != copy:
            return False
        checked = replace(copy, state=CopyState.WHOLE if is_intact else CopyState.DAMAGED)
        if checked != copy:
            await self._loop.ask(events.CopyChanged(id, site.name, checked))
        if is_intact and (took := time.monotonic() - began) > SLOW_CHECK_S:
            self._trusted_until[site.name, checked] = began + took * TRUST_FACTOR
        return is_intact

    async def _source(self, id: str, target: SiteData) -> Source:
        record, out_of_reach = self._record(id), None
        copies = {name: copy for name, copy in record.copies.items() if copy.state is not CopyState.PARTIAL}
        for name in sorted(
            copies.keys() - {target.name}, key=lambda name: (not record.is_whole_at(name), name)
        ):
            try:
                if await self._is_intact(id, site := self._reachable(record, name)):
                    return SiteSource(site, copies[name])
            except BrokerError as error:
                out_of_reach = SourceError(str(error))
        where = " and ".join(f"{site_name_of(name)}:{copy.path}" for name, copy in copies.items())
        raise out_of_reach or InvalidError(
            f"the data set {record.name} has no whole copy: files are missing or have changed "
            f"in {where}; restore them, or `broker data rm {record.name}` and make it again"
        )

    def _reachable(self, record: DataSet, name: str) -> SiteData:
        if not (site := self._site_of(name)) or not site.settings().admits(record.owner):
            raise SourceError(f"you no longer have the login at {site_name_of(name)} that holds it")
        return site

    async def _copy(self, id: str, source: Source, site: SiteData, jobs: list[str]) -> Measure:
        record = self._record(id)
        old = record.copies.get(site.name)
        path = old.path if old and not old.is_adopted else site.path_for(record.owner, id, record.name)
        await self._loop.ask(events.CopyChanged(id, site.name, Copy(path, CopyState.PARTIAL)))
        activity = f"copying the data set {record.name} from {source.title}"
        try:
            with self._staging.tracked(site.name, "in", (), activity) as transfer, self.shown(id, transfer):
                transfer.jobs, run = jobs, CopyRun(source, site, path, transfer)
                try:
                    measure = await run.run()
                finally:
                    transfer.done_bytes = run.sent  # The metrics count this.
                    self.note_transfer(site.name, run.sent, run.seconds)
        except DiskFullError as error:
            await site.delete(id, Copy(path, CopyState.PARTIAL))
            await self._loop.ask(events.CopyChanged(id, site.name, None))
            raise SiteUnsuitableError(
                f"the data set {record.name} does not fit into the spool at {site.title} ({error}); "
                "free some space there, move its `spool`, or use another site"
            ) from None
        await self._loop.ask(
            events.CopyChanged(id, site.name, Copy(path, CopyState.WHOLE, measure.fingerprint))
        )
        return measure

    async def _spared(self, record: DataSet, unwanted: Collection[str]) -> str | None:
        """Name a site whose copy is whole at this moment, so that the other copies may go."""
        if len(record.copies) < 2 or self._loop.queries.is_needed(record):
            return None
        # An adopted copy comes last, because its owner may change or delete it at any time.
        for name in sorted(
            record.copies, key=lambda name: (name in unwanted, record.copies[name].is_adopted)
        ):
            self._trusted_until.pop((name, record.copies[name]), None)
            with suppress(BrokerError):
                is_abandoned = (
                    name in self._loop.queries.site_settings()
                    and self._loop.queries.site(name).record.abandoned
                )
                if not is_abandoned and await self._is_intact(record.id, self._reachable(record, name)):
                    return name
        return None

    async def _evict(self, id: str, site: SiteData, spared: str) -> bool:
        async with (turn := self._turn(id, site.name)).lock:
            if turn.jobs or not await self._loop.ask(events.EvictionAsked(id, site.name, spared)):
                return False
            await self._delete_files(id, site)
        return True

    async def _delete(self, id: str, site: SiteData) -> None:
        turn = self._turn(id, site.name)
        async with turn.lock:
            await self._delete_files(id, site)

    async def _delete_files(self, id: str, site: SiteData) -> None:
        if (record := self._loop.queries.data_set(id)) and (copy := record.copies.get(site.name)):
            await site.delete(id, copy)
            await self._loop.ask(events.CopyChanged(id, site.name, None))
