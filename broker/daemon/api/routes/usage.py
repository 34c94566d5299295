"""Routes that report past usage, and give an overview of the unfinished jobs."""

import heapq
from collections import Counter, defaultdict
from typing import Annotated

from msgspec import Meta

from broker.daemon.api.router import Routes
from broker.daemon.context import Daemon
from broker.model.callers import Caller
from broker.model.records import Submission
from broker.model.states import AT_SITE, State
from broker.model.views import Grouping, Overview, UsageView, UserView
from broker.store import usage
from broker.store.selection import summaries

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
    live = [each for each in daemon.loop.queries.submissions() if caller.sees(each.owner)]
    users = _users(daemon, live)
    numbers = [each.number for each in heapq.nsmallest(limit, live, key=_prominence)]
    # The engine may be a commit ahead, so numbers that the store lacks are left out.
    stored, viewer = await daemon.store.read(summaries, numbers), daemon.viewer
    jobs = [viewer.folded(stored[number]) for number in numbers if number in stored]
    return Overview(policy=daemon.loop.queries.policy, users=users, jobs=jobs)


def _prominence(submission: Submission) -> tuple[bool, bool, int]:
    return State.RUNNING not in submission.counts, AT_SITE.isdisjoint(submission.counts), submission.number


def _users(daemon: Daemon, submissions: list[Submission]) -> list[UserView]:
    counts: defaultdict[str, Counter[State]] = defaultdict(Counter)
    for each in submissions:
        counts[each.owner].update(each.counts)
    return [
        daemon.loop.queries.user(
            name, {state: its[state] for state in State if its[state] and not state.is_final}
        )
        for name, its in sorted(counts.items())
    ]
