"""The route that gives one page of a search, for clients that show jobs and ask again every few seconds."""

import re
import time
from contextlib import suppress
from itertools import islice
from typing import Annotated

from msgspec import Meta
from msgspec.structs import replace

from broker.daemon.api.job_search import JobSearch, Match
from broker.daemon.api.router import Routes
from broker.daemon.api.routes.jobs import list_jobs
from broker.daemon.context import Daemon
from broker.daemon.views.search.entries import entries
from broker.daemon.views.search.rows import row_of
from broker.daemon.views.search.totals import Totals
from broker.model.callers import Caller
from broker.model.errors import InvalidError, NotFoundError
from broker.model.ids import JobId
from broker.model.indices import MAX_INDEX, Indices
from broker.model.search import Row, SearchResult
from broker.model.selection import Selection
from broker.model.states import State
from broker.model.views import JobView
from broker.store import queries

routes = Routes()

PAGE_ROWS = 50
_LABEL = "label:"  # Names such as `lr=0.1` are common, so the sign = alone does not mark a label.

Number = Annotated[int, Meta(ge=0, le=MAX_INDEX)]
Text = Annotated[str, Meta(max_length=200, pattern=r"^[^\x00]*$")]
Page = tuple[list[JobId], int | None]  # These are the ids of its rows, and the start of the next page.


@routes.get("/v1/search")
async def search_jobs(
    daemon: Daemon,
    caller: Caller,
    text: Text = "",
    state: tuple[State, ...] = (),
    site: Text = "",
    array: Number | None = None,
    start: Number | None = None,
) -> SearchResult:
    """The totals by state, and 50 matching submissions, newest first, or 50 matching jobs of an `array`.

    `text` is an id, or parts of a name and `label:KEY=VALUE`. `start` is the `next` of the page before.
    """
    selection = await _selection_of(daemon, caller, text.strip(), array)
    selection = replace(selection, state=state, site=(site,) if site else ())
    if array is None:
        ids, following = await _submissions(daemon, caller, selection, start)
    else:
        ids, following = await _members(daemon, caller, selection, start)
    totals = await daemon.totals.setdefault(caller.scope, Totals(caller.scope)).current(daemon.store)
    now = time.time()
    rows = await _rows(daemon, caller, ids if array is None else [JobId(array), *ids], now)
    whole = rows.pop(str(array), None)
    if whole and not whole.counts:
        raise InvalidError(f"job {array} is not an array; search for its id instead")
    return SearchResult(now=now, totals=totals, array=whole, rows=list(rows.values()), next=following)


async def _selection_of(daemon: Daemon, caller: Caller, text: str, array: int | None) -> Selection:
    """A text that is no job's id, nor an index of the array, is looked for in names."""
    with suppress(NotFoundError):
        id = JobId.parse(f"{array}.{text}" if array is not None and "." not in text else text)
        if array in (None, id.number):
            await daemon.store.read(queries.resolve, [str(id)], caller)
            return Selection(id=(str(id),))
    labels = tuple(label for word in text.split() if (label := word.removeprefix(_LABEL)) not in ("", word))
    parts = [word.replace("[", "[[]") for word in text.split() if not word.startswith(_LABEL)]
    name = re.sub(r"\*+", "*", f"*{'*'.join(parts)}*")
    return Selection(id=() if array is None else (str(array),), name=(name,) if parts else (), label=labels)


async def _submissions(daemon: Daemon, caller: Caller, selection: Selection, start: int | None) -> Page:
    before = None if start is None else min(start + 1, MAX_INDEX)
    search = JobSearch(daemon, caller, selection, limit=PAGE_ROWS + 1, before=before)
    ids = [_row_id(match) async for matches in search.matches() for match in matches][::-1]
    return ids[:PAGE_ROWS], ids[PAGE_ROWS].number if len(ids) > PAGE_ROWS else None


def _row_id(match: Match) -> JobId:
    """A text that names just one job of an array shows that job instead of the array."""
    is_single = match.is_split and len(match.indices) == 1
    return JobId(match.submission.number, next(iter(match.indices)) if is_single else None)


async def _members(daemon: Daemon, caller: Caller, selection: Selection, start: int | None) -> Page:
    rest = Indices(((start or 0, MAX_INDEX),))
    ids = [
        match.submission.job_id(index)
        async for matches in JobSearch(daemon, caller, selection).matches()
        for match in matches
        for index in islice(match.indices & rest, PAGE_ROWS + 1)
    ]
    return ids[:PAGE_ROWS], ids[PAGE_ROWS].member if len(ids) > PAGE_ROWS else None


async def _rows(daemon: Daemon, caller: Caller, ids: list[JobId], now: float) -> dict[str, Row]:
    views: dict[str, JobView] = {}
    # An array that is listed together with some of its jobs would stand for them.
    for are_members in (False, True):
        if part := tuple(str(each) for each in ids if (each.member is not None) == are_members):
            async for found in list_jobs(daemon, caller, id=part, fold=True):
                views |= {view.id: view for view in found}
    rows = (
        row_of(entry, views[str(entry.id)], daemon.loop.queries, now)
        for entry in await daemon.store.read(entries, ids)
        if str(entry.id) in views
    )
    return {row.id: row for row in rows if row.timelines}  # Retention may have deleted records meanwhile.
