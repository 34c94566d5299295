"""Look at jobs."""

from typing import Annotated

from msgspec import Meta
from sqlalchemy import Connection

from broker.daemon.api.routes.router import Routes
from broker.daemon.context import Daemon
from broker.daemon.hooks.payload import NO_HOOK
from broker.daemon.multiuser.registry import MultiuserRegistry
from broker.daemon.views.jobs import moment
from broker.daemon.views.sites import titled
from broker.engine import explain
from broker.model.callers import Caller
from broker.model.errors import ForbiddenError, NotFoundError
from broker.model.placeholders import expand
from broker.model.states import State
from broker.model.views import Explanation, JobView
from broker.staging.redaction import shown
from broker.store import queries

routes = Routes()

Positive = Annotated[int, Meta(ge=1, lt=2**31)]
_UNFINISHED = tuple(state for state in State if not state.is_final)


async def find_one(daemon: Daemon, caller: Caller, id: str) -> queries.Found:
    return await daemon.store.read(
        lambda connection: queries.find(connection, queries.resolve(connection, [id], caller))[0]
    )


@routes.get("/v1/jobs")
async def list_jobs(
    daemon: Daemon,
    caller: Caller,
    all: bool = False,
    id: tuple[str, ...] = (),
    state: tuple[State, ...] = (),
    site: tuple[str, ...] = (),
    fold: bool = False,
    limit: Positive | None = None,
    before: Positive | None = None,
) -> list[JobView]:
    """Unfinished jobs, unless `all`, `id` or `state` is given. `limit` keeps the newest submissions."""
    for name in set(site) - set(daemon.loop.world.sites):
        raise NotFoundError(f"there is no site {name!r}; `broker sites` lists them")
    states = state or (tuple(State) if all or id else _UNFINISHED)

    def read(connection: Connection) -> list[queries.Found]:
        live_only = not any(each.is_final for each in states)
        ids = queries.resolve(connection, id, caller) or queries.newest(
            connection, live_only=live_only, before=before, limit=limit, owner=caller.scope
        )
        return queries.find(
            connection,
            sorted(ids, key=lambda each: (each.number, each.member or 0)),
            None if fold and state else states,
        )

    found, viewer = await daemon.store.read(read), daemon.viewer
    if fold:
        views = [viewer.one(each) for each in found if _has_any(each, states)]
    else:
        views = [view for each in found for view in viewer.each(each, states)]
    _name_barred_owners(daemon, views)
    return [view for view in views if not site or set(site) & set((view.site or "").split(","))]


def _name_barred_owners(daemon: Daemon, views: list[JobView]) -> None:
    """The engine knows only that no login takes such an owner's jobs."""
    if isinstance(daemon.agents, MultiuserRegistry) and (barred := daemon.agents.accounts.barred):
        for view in views:
            if view.state is State.WAITING and view.owner in barred:
                view.reason = f"{barred[view.owner]}; restore it, or cancel the job"


def _has_any(found: queries.Found, states: tuple[State, ...]) -> bool:
    if found.id.member is None:
        return any(state in found.submission.counts for state in states)
    unplaced = found.submission.unplaced.items()
    return any(job.state in states for job in found.jobs) or any(
        s in states and found.id.member in i for s, i in unplaced
    )


@routes.get("/v1/jobs/{id}")
async def show_job(daemon: Daemon, caller: Caller, id: str, secrets: bool = False) -> JobView:
    """One job with its description, or a whole array with the counts of its jobs.

    Variables' values and other secrets are hidden, unless the job's owner asks for `secrets`.
    """
    found = await find_one(daemon, caller, id)
    view, spec = daemon.viewer.one(found), found.submission.spec
    if not secrets:
        view.spec = shown(spec, None if view.counts else found.id)
    elif caller.is_alone or caller.name == view.owner:
        view.spec = spec if view.counts else expand(spec, found.id)
    else:
        raise ForbiddenError(f"only {view.owner} may see the secrets of job {view.id}; leave out --secrets")
    _name_barred_owners(daemon, [view])
    if spec.notice and not daemon.agents.settings.hook:
        view.notes = [*view.notes, NO_HOOK]
    return view


@routes.get("/v1/jobs/{id}/why")
async def explain_job(daemon: Daemon, caller: Caller, id: str) -> Explanation:
    """What matching made of each site, the job's place in line, and what would help."""
    found, world = await find_one(daemon, caller, id), daemon.loop.world
    view = daemon.viewer.one(found)
    entry = world.entries.get(found.id.number)
    waits = State.WAITING in (view.counts or [view.state])
    match = explain.last_match(world, entry, waits) if entry else None
    reason = view.reason
    if waits and view.counts and view.state is not State.WAITING:
        reason = f"{view.counts[State.WAITING]} of its jobs wait: {explain.waiting_reason(world, found.id)}"
    return Explanation(
        id=view.id,
        state=view.state,
        reason=reason,
        matched_at=moment(match.time) if match else None,
        verdicts=titled(match.verdicts) if match else [],
        site=view.site,
        queue=view.queue,
        scheduler_reason=next(
            filter(None, (explain.scheduler_reason(world, job) for job in found.jobs)), None
        ),
        policy=world.scheduling.policy,
        ahead=explain.ahead_of(world, entry, found.id) if entry and waits else None,
        advice=explain.advice(world, entry, found.id) if entry else [],
    )
