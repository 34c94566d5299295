"""Routes that list, show and explain jobs."""

from typing import Annotated

from msgspec import Meta
from sqlalchemy import Connection

from broker.daemon.api.router import Routes
from broker.daemon.context import Daemon
from broker.daemon.hooks.payload import NO_HOOK
from broker.daemon.multiuser.registry import MultiuserRegistry
from broker.daemon.views.jobs import to_datetime
from broker.daemon.views.sites import with_site_titles
from broker.model.callers import Caller
from broker.model.errors import ForbiddenError, NotFoundError
from broker.model.placeholders import expand
from broker.model.states import State
from broker.model.units import format_size
from broker.model.views import Explanation, JobView
from broker.staging.redaction import spec_for_display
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
    for name in set(site) - daemon.loop.queries.site_settings().keys():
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
    _name_activities(daemon, views)
    return [view for view in views if not site or set(site) & set((view.site or "").split(","))]


def _name_barred_owners(daemon: Daemon, views: list[JobView]) -> None:
    """Name the real cause, because the engine knows only that no login takes a barred owner's jobs."""
    if isinstance(daemon.agents, MultiuserRegistry) and (barred := daemon.agents.accounts.barred):
        for view in views:
            if view.state is State.WAITING and view.owner in barred:
                view.reason = f"{barred[view.owner]}; restore it, or cancel the job"


def _name_activities(daemon: Daemon, views: list[JobView]) -> None:
    """Say what is being done for a job, and how far it has got, which changes too often to be stored."""
    doing: dict[str, dict[str, None]] = {}
    for transfer in (each for each in daemon.agents.staging.transfers if each.activity):
        total = f" of {format_size(transfer.total_bytes)}" if transfer.total_bytes else ""
        progress = f", {format_size(transfer.done_bytes)}{total}" if transfer.done_bytes or total else ""
        said = f"{transfer.site}: {transfer.activity}{progress}"
        for job in transfer.jobs:
            for id in (job, job.partition(".")[0]):
                doing.setdefault(id, {})[said] = None
    for view in views:
        if view.id in doing and not view.state.is_final:
            view.reason = "; ".join(doing[view.id])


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
        view.spec = spec_for_display(spec, None if view.counts else found.id)
    elif caller.is_personal or caller.name == view.owner:
        view.spec = spec if view.counts else expand(spec, found.id)
    else:
        raise ForbiddenError(f"only {view.owner} may see the secrets of job {view.id}; leave out --secrets")
    _name_barred_owners(daemon, [view])
    _name_activities(daemon, [view])
    if spec.notice and not daemon.settings.hook:
        view.notes = [*view.notes, NO_HOOK]
    return view


@routes.get("/v1/jobs/{id}/why")
async def explain_job(daemon: Daemon, caller: Caller, id: str) -> Explanation:
    """What matching made of each site, the job's place in line, and what would help."""
    found, engine = await find_one(daemon, caller, id), daemon.loop.queries
    view = daemon.viewer.one(found)
    _name_activities(daemon, [view])
    is_waiting = State.WAITING in (view.counts or [view.state])
    prospects, reason = engine.prospects(found.id, is_waiting=is_waiting), view.reason
    if is_waiting and view.counts and view.state is not State.WAITING:
        why = engine.reason_at_gateway(found.id, State.WAITING)
        reason = f"{view.counts[State.WAITING]} of its jobs wait: {why}"
    return Explanation(
        id=view.id,
        state=view.state,
        reason=reason,
        matched_at=to_datetime(prospects.matched_at),
        verdicts=with_site_titles(prospects.verdicts),
        site=view.site,
        queue=view.queue,
        scheduler_reason=next(filter(None, map(engine.scheduler_reason, found.jobs)), None),
        policy=engine.policy,
        ahead=prospects.ahead,
        expected_start=prospects.start,
        advice=prospects.advice,
    )
