"""Routes that add, list and remove data sets. Everyone sees only their own."""

import asyncio
import os
import secrets
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from weakref import WeakValueDictionary

from msgspec.structs import replace

from broker.daemon.api.router import Routes
from broker.daemon.context import Daemon
from broker.daemon.views.jobs import to_datetime
from broker.model import events
from broker.model.callers import Caller
from broker.model.errors import BrokerError, InvalidError, UnavailableError, WrongStateError
from broker.model.records import DataSet
from broker.model.sites import site_name_of
from broker.model.spec import Input, JobSpec
from broker.model.states import Health
from broker.model.views import CopyView, DataSetRequest, DataSetView, Transfer
from broker.staging.data_sets.site import Measure, SiteData
from broker.staging.data_sets.sources import GatewaySource, SiteSource, with_download
from broker.staging.inputs.paths import MissingInputError
from broker.staging.servers.base import shell_path
from broker.staging.urls import Address, is_url, with_paths, without_password

routes = Routes()

PAUSES_S = (0.5, 1, 2, 4, 8, 15, 30)  # An add that was cut is tried again after each of these.

_adding: WeakValueDictionary[tuple[str, str], asyncio.Lock] = WeakValueDictionary()  # by owner and name


@routes.get("/v1/data-sets")
async def list_data_sets(daemon: Daemon, caller: Caller, name: str | None = None) -> list[DataSetView]:
    """The caller's data sets, or the one with this name."""
    records = (each for each in daemon.loop.queries.data_sets() if each.owner == caller.name)
    own = [each for each in records if not each.is_removed and name in (None, each.name)]
    return [_view(daemon, each) for each in sorted(own, key=lambda each: each.name)]


@routes.post("/v1/data-sets")
async def add_data_set(daemon: Daemon, caller: Caller, body: DataSetRequest) -> DataSetView:
    """Add a data set. The reply comes once a site has all of it. A repeat continues an add that was cut."""
    [source] = (each.source or "" for each in with_paths(JobSpec((), inputs=(Input(body.source),))).inputs)
    if "\0" in source or not (Address.parse(source) if is_url(source) else os.path.isabs(source)):
        raise InvalidError(f"a data set comes from a URL or an absolute path, and {source!r} is neither")
    await daemon.agents.wait_for_new_sites(caller)
    if body.site is not None:  # A mistyped site must not end an add that could be continued.
        daemon.agents.login_name(caller, body.site)
    new = DataSet(
        id=secrets.token_hex(8),
        owner=caller.name,
        name=body.name,
        origin=without_password(source),
        created_at=time.time(),
        key=body.key,
        is_incomplete=True,
    )
    async with _adding.setdefault((caller.name, body.name), asyncio.Lock()):
        record: DataSet = await daemon.loop.ask(events.DataSetAddAsked(new))
        if record.is_incomplete:
            measure = await _Addition(daemon, caller, record, source, body.site).run()
            await daemon.loop.ask(events.DataSetAdded(record.id, measure.size, measure.files))
        return _view(daemon, daemon.loop.queries.data_set(record.id) or record)


@routes.post("/v1/data-sets/{name}/remove")
async def remove_data_set(daemon: Daemon, caller: Caller, name: str) -> list[str]:
    """Forget a data set, and delete the copies that broker made. Returns notes on the copies that stay."""
    await daemon.agents.wait_for_new_sites(caller)
    if (adding := _adding.get((caller.name, name))) and adding.locked():
        raise WrongStateError(f"the data set {name} is being added; interrupt that command first")
    return await _remove(daemon, caller, name)


async def _remove(daemon: Daemon, caller: Caller, name: str) -> list[str]:
    record: DataSet = await daemon.loop.ask(events.DataSetRemovalAsked(caller.name, name))
    await daemon.agents.data_sets.delete_removed(record.id)
    left = removed.copies if (removed := daemon.loop.queries.data_set(record.id)) else {}
    return [
        f"{site_name_of(site)}:{copy.path} "
        + ("is your own, and stays" if copy.is_adopted else "cannot be deleted now; that is tried again")
        for site, copy in record.copies.items()
        if copy.is_adopted or site in left
    ]


class _Addition:
    """This gives an incomplete data set its first copies."""

    def __init__(
        self, daemon: Daemon, caller: Caller, record: DataSet, source: str, site: str | None
    ) -> None:
        self._daemon, self._caller, self._record, self._source, self._site = (
            daemon,
            caller,
            record,
            source,
            site,
        )
        self._keeper = daemon.agents.data_sets
        self._has_begun = False  # Before that, a fault is reported at once.

    async def run(self) -> Measure:
        pauses: Iterator[float] = iter(PAUSES_S)
        while True:
            began = time.monotonic()
            try:
                return await self._try()
            except BrokerError as error:
                record = self._daemon.loop.queries.data_set(self._record.id)
                has_begun = self._has_begun or bool(record and record.copies)
                if not isinstance(error, UnavailableError) or not has_begun:
                    with suppress(BrokerError):
                        await _remove(self._daemon, self._caller, self._record.name)
                    raise
                pauses = iter(PAUSES_S) if time.monotonic() - began > sum(PAUSES_S) else pauses
                if not (pause := next(pauses, None)):
                    raise UnavailableError(f"{error}; repeat the command to continue the copy") from None
            await asyncio.sleep(pause)

    async def _try(self) -> Measure:
        if not is_url(self._source):
            try:
                return await self._upload(self._source, self._target())
            except MissingInputError:
                raise InvalidError(
                    f"{self._source} does not exist here; correct it, or if it is at a site, "
                    f"write site://{self._site or 'SITE'}{self._source}"
                ) from None
        address = Address.parse(self._source)
        return await (self._adopt(address) if address.scheme == "site" else self._download())

    async def _upload(self, path: str, target: SiteData) -> Measure:
        source = GatewaySource(self._daemon.executor(self._caller), path)
        return await self._keeper.copy(self._record.id, source, target)

    async def _download(self) -> Measure:
        target, measures = self._target(), list[Measure]()
        transfer = Transfer(target.title, "in", [], 0, None, f"downloading {self._record.origin}")

        async def on_fetched(size: int) -> None:
            transfer.done_bytes, self._has_begun = size, self._has_begun or size > 0

        async def use(path: str) -> None:
            showing.close()
            measures.append(await self._upload(path, target))

        with ExitStack() as showing:
            showing.enter_context(self._keeper.shown(self._record.id, transfer))
            await self._daemon.executor(self._caller).run(with_download, self._source, on_fetched, use)
        return measures[-1]

    async def _adopt(self, address: Address) -> Measure:
        site, target = self._connected(address.authority), self._site and self._connected(self._site)
        if site.is_community:
            raise InvalidError(
                f"a site:// URL needs a login of your own at {site.title}; see `broker site add`"
            )
        copy, measure = await site.adopt(shell_path(address))
        await self._daemon.loop.ask(events.CopyChanged(self._record.id, site.name, copy))
        if target and target is not site:
            await self._keeper.copy(self._record.id, SiteSource(site, copy), target)
        return measure

    def _target(self) -> SiteData:
        """Without a named site, go on where an earlier try stopped, or else take the best for a plain job."""
        if not self._site:
            allocations, _ = self._daemon.loop.queries.trial(JobSpec(()).shape(self._caller.name), 1)
            if not (sites := [*self._record.copies, *(each.site for each in allocations)]):
                raise UnavailableError("no site takes jobs now; see `broker sites`, or name one with --site")
            self._site = site_name_of(sites[0])
        return self._connected(self._site)

    def _connected(self, name: str) -> SiteData:
        agent = self._daemon.agents[self._daemon.agents.login_name(self._caller, name)]
        if not agent.settings.admits(self._caller.name):
            raise InvalidError(f"you have no login at {name}; see `broker sites`")
        if agent.login.health is not Health.UP:
            raise UnavailableError(f"{name} is not connected: {agent.login.reason or 'still connecting'}")
        return agent.data


def _view(daemon: Daemon, record: DataSet) -> DataSetView:
    return DataSetView(
        name=record.name,
        complete=not record.is_incomplete,
        size_bytes=record.size,
        files=record.files,
        origin=record.origin,
        created_at=to_datetime(record.created_at),
        copies=[
            CopyView(site_name_of(site), e.path, e.state, e.is_adopted) for site, e in record.copies.items()
        ],
        transfers=[replace(each) for each in daemon.agents.data_sets.transfers.get(record.id, ())],
    )
