"""The route that gives one page of a search, for clients that show jobs and ask again every few seconds."""

import time
from typing import Annotated

from msgspec import Meta
from sqlalchemy import Connection

from broker.daemon.api.router import Routes
from broker.daemon.api.routes.jobs import _name_activities, _name_barred_owners
from broker.daemon.context import Daemon
from broker.daemon.views.search import page
from broker.daemon.views.search.rows import RowMaker
from broker.daemon.views.search.tally import Searches
from broker.model.callers import Caller
from broker.model.search import SearchResult
from broker.model.states import State
from broker.model.views import JobView
from broker.store import queries

routes = Routes()

Number = Annotated[int, Meta(ge=0, lt=2**31)]
Text = Annotated[str, Meta(max_length=200, pattern=r"^[^\x00]*$")]


@routes.get("/v1/search")
async def search_jobs(
    daemon: Daemon,
    caller: Caller,
    text: Text = "",
    state: tuple[State, ...] = tuple(State),
    site: Text = "",
    array: Number | None = None,
    start: Number | None = None,
) -> SearchResult:
    """The totals by state, and 50 matching submissions, newest first, or 50 matching jobs of an `array`.

    `text` is an id, or words from names and labels. `start` is the `next` of the page before.
    """
    searches = daemon.searches.setdefault(caller.scope, Searches(caller.scope))
    everything, matches = searches.tally("", None), searches.tally(text.strip(), site or None)

    def read(connection: Connection) -> page.Page:
        everything.update(connection)
        if array is not None:
            queries.resolve(connection, [str(array)], caller)
            return page.of_array(connection, matches.criteria, array, state, start)
        matches.update(connection)
        return page.of_submissions(connection, matches, state, start)

    def annotate(views: list[JobView]) -> None:
        _name_barred_owners(daemon, views)
        _name_activities(daemon, views)

    async with searches.turn:
        found = await daemon.store.read(read)
    now, matching = time.time(), matches.totals()
    maker = RowMaker(daemon.viewer, daemon.loop.queries, annotate, now)
    return SearchResult(
        now=now,
        totals=everything.totals(),
        matching=None if found.array else sum(matching[each] for each in set(state)),
        array=found.array and maker.row(found.array),
        rows=list(map(maker.row, found.entries)),
        next=found.next,
    )
