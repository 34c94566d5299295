"""Who has used what, and who is using it now."""

import heapq
from collections import Counter, defaultdict
from typing import Annotated

from msgspec import Meta
from sqlalchemy import Connection

from broker.daemon.api.routes.router import Routes
from broker.daemon.context import Daemon
from broker.engine.state.shape_queue import LiveSubmission
from broker.engine.state.world import World
from broker.model.callers import Caller
from broker.model.ids import JobId
from broker.model.states import AT_SITE, State
from broker.model.usage import HOUR
from broker.model.views import Grouping, Overview, UsageView, UserView
from broker.store import queries, usage

routes = Routes()


@routes.get("/v1/usage")
async def report_usage(
    daemon: Daemon,
    caller: Caller,
    since: Annotated[float, Meta(ge=0, le=2**37)] = 0,
    by: tuple[Grouping, ...] = ("user", "project", "site"),
) -> list[UsageView]:
    """Totals of the runs that have ended. `since` is in epoch seconds, and is rounded down to the hour."""
    return await daemon.store.read(usage.report, since, list(dict.fromkeys(by)), caller.scope)


@routes.get("/v1/overview")
async def overview(
    daemon: Daemon, caller: Caller, limit: Annotated[int, Meta(ge=1, le=1000)] = 50
) -> Overview:
    """Each user's unfinished jobs, and `limit` submissions: those at the sites first, then the oldest."""
    world = daemon.loop.world
    entries = [entry for entry in world.entries.values() if caller.sees(entry.submission.owner)]
    users, first = _users(world, entries), heapq.nsmallest(limit, entries, key=_prominence)
    numbers = [entry.submission.number for entry in first]
    # The engine may be a commit ahead of the store.
    found = await daemon.store.read(
        lambda connection: queries.find(connection, [JobId(each) for each in _stored(connection, numbers)])
    )
    return Overview(policy=world.scheduling.policy, users=users, jobs=list(map(daemon.viewer.one, found)))


def _stored(connection: Connection, numbers: list[int]) -> list[int]:
    known = queries.by_number(connection, set(numbers))
    return [number for number in numbers if number in known]


def _prominence(entry: LiveSubmission) -> tuple[bool, bool, int]:
    counts = entry.submission.counts
    return State.RUNNING not in counts, AT_SITE.isdisjoint(counts), entry.submission.number


def _users(world: World, entries: list[LiveSubmission]) -> list[UserView]:
    counts: defaultdict[str, Counter[State]] = defaultdict(Counter)
    for entry in entries:
        for state, count in entry.submission.counts.items():
            counts[entry.submission.owner][state] += count
    return [
        UserView(
            name=name,
            counts={state: its[state] for state in State if its[state] and not state.is_final},
            cpus=(account := world.ledger.shares.users[name]).cpus,
            core_hours=account.spent(world.now, world.scheduling.half_life) / HOUR,
            share=world.scheduling.for_user(name).share,
        )
        for name, its in sorted(counts.items())
    ]
