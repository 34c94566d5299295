"""The route that gives a line of accounting for each job."""

from collections.abc import AsyncGenerator
from typing import Annotated

from msgspec import Meta

from broker.daemon.api.job_search import JOBS_PER_STEP, JobSearch, batched
from broker.daemon.api.router import Routes
from broker.daemon.context import Daemon
from broker.daemon.views.accounting import lines_of
from broker.daemon.views.names import JobNames
from broker.model.accounting import AccountingLine
from broker.model.callers import Caller
from broker.model.selection import Selection, Text
from broker.store import selection as stored

routes = Routes()

_LAST_MOMENT = 2**38
Moment = Annotated[float, Meta(ge=0, le=_LAST_MOMENT)]


@routes.get("/v1/accounting")
async def list_accounting(
    daemon: Daemon,
    caller: Caller,
    since: Moment = 0,
    until: Moment = _LAST_MOMENT,
    user: tuple[Text, ...] = (),
) -> AsyncGenerator[list[AccountingLine], None]:
    """The runs that ended from `since` to just before `until`, and the jobs that ended then without a run."""
    async for matches in JobSearch(daemon, caller, Selection(user=user)).matches():
        names = {
            each.number: JobNames(each.spec)
            for each, _, _ in matches
            if each.submitted_at < until and (each.ended_at or until) >= since
        }
        jobs = ((each, index) for each, indices, _ in matches if each.number in names for index in indices)
        for part in batched(jobs, JOBS_PER_STEP):
            wanted: dict[int, list[int]] = {}
            for each, index in part:
                wanted.setdefault(each.number, []).append(index)
            records = await daemon.store.read(stored.records, wanted)
            yield [
                line
                for each, index in part
                for line in lines_of(each, names[each.number], index, records.get(each.job_id(index)))
                if since <= line.ended_at.timestamp() < until
            ]
            await daemon.store.give_way()
