"""Routes that list, select, show and explain jobs."""

from collections.abc import AsyncGenerator
from typing import Annotated

from msgspec import Meta
from msgspec.structs import replace
from sqlalchemy import Connection

from broker.daemon.api.job_search import NAMES_PER_STEP, JobSearch, batched
from broker.daemon.api.router import Routes
from broker.daemon.context import Daemon
from broker.daemon.hooks.payload import NO_HOOK
from broker.daemon.multiuser.registry import MultiuserRegistry
from broker.daemon.views.amendments import present_description
from broker.daemon.views.jobs import to_datetime
from broker.daemon.views.names import JobNames
from broker.daemon.views.sites import with_site_titles
from broker.model.callers import Caller
from broker.model.errors import ForbiddenError
from broker.model.placeholders import expand
from broker.model.selection import Selected, SelectedJob, Selection, Text
from broker.model.states import Cause, State
from broker.model.units import format_size
from broker.model.views import Explanation, JobView
from broker.staging.redaction import spec_for_display, without_notify_urls
from broker.store import queries
from broker.store.selection import Summary, summaries

routes = Routes()

Positive = Annotated[int, Meta(ge=1, lt=2**31)]
_UNFINISHED = tuple(state for state in State if not state.is_final)
_DESCRIBED_IDS = 10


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
    name: tuple[Text, ...] = (),
    label: tuple[Text, ...] = (),
    state: tuple[State, ...] = (),
    site: tuple[str, ...] = (),
    cause: tuple[Cause, ...] = (),
    user: tuple[Text, ...] = (),
    fold: bool = False,
    limit: Positive | None = None,
    before: Positive | None = None,
) -> AsyncGenerator[list[JobView], None]:
    """Unfinished jobs, unless `all`, `id`, `state` or `cause` is given.

    `limit` keeps the newest submissions that have a selected job.
    """
    states = state or (() if all or id or cause else _UNFINISHED)
    selection = Selection(id=id, name=name, label=label, state=states, site=site, cause=cause, user=user)
    async for views in JobSearch(daemon, caller, selection, limit=limit, before=before).views(fold=fold):
        _name_barred_owners(daemon, views)
        _name_activities(daemon, views)
        yield views


@routes.post("/v1/selections")
async def select_jobs(daemon: Daemon, caller: Caller, body: Selection, fold: bool = False) -> Selected:
    """The ids of the selected jobs. Without `id` or `user`, an administrator's own jobs are searched.

    With `fold`, an array's id also stands for all of its unfinished jobs, if just those are selected.
    """
    if not (body.id or body.user or caller.is_personal):
        body = replace(body, user=(caller.name,))
    selected = Selected([], 0, [])
    states = _UNFINISHED if fold and body.states.issubset(_UNFINISHED) else tuple(State)
    async for matches in JobSearch(daemon, caller, body).matches():
        for submission, indices, _ in matches:
            count, names = len(indices), JobNames(submission.spec)
            selected.count += count
            if submission.spec.array and count == sum(submission.counts.get(each, 0) for each in states):
                selected.ids.append(str(submission.number))
                if len(selected.first) < _DESCRIBED_IDS:
                    selected.first.append(SelectedJob(selected.ids[-1], names.title, submission.owner, count))
                continue
            for part in batched(map(submission.job_id, indices), NAMES_PER_STEP):
                for job in part[: _DESCRIBED_IDS - len(selected.first)]:
                    selected.first.append(SelectedJob(str(job), names.name(job), submission.owner, 1))
                selected.ids += map(str, part)
                if len(part) == NAMES_PER_STEP:
                    await daemon.store.give_way()
    return selected


def _name_barred_owners(daemon: Daemon, views: list[JobView]) -> None:
    """Name the real cause, because the engine knows only that no login takes a barred owner's jobs."""
    if isinstance(daemon.agents, MultiuserRegistry):
        for view in views:
            if view.state is State.WAITING and (obstacle := daemon.agents.accounts.obstacle(view.owner)):
                view.reason = f"{obstacle}; the job waits until an administrator restores the account"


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


def _summary(connection: Connection, id: str, caller: Caller) -> Summary:
    """Read one job, or as little of an array as its view needs."""
    [job] = queries.resolve(connection, [id], caller)
    if job.member is None and (summary := summaries(connection, [job.number]).get(job.number)):
        return summary
    return Summary(queries.find(connection, [job])[0], set(), None)


@routes.get("/v1/jobs/{id}")
async def show_job(daemon: Daemon, caller: Caller, id: str, secrets: bool = False) -> JobView:
    """One job with its description, or a whole array with the counts of its jobs.

    Variables' values and other secrets are hidden, unless the job's owner asks for `secrets`.
    """
    summary = await daemon.store.read(_summary, id, caller)
    found, view = summary.found, daemon.viewer.folded(summary)
    spec, notes = await present_description(daemon.store, found)
    view.notes = [*view.notes, *notes]
    if not secrets:
        view.spec = spec_for_display(spec, None if view.counts else found.id)
    elif caller.is_personal or caller.name == view.owner:
        view.spec = without_notify_urls(spec) if view.counts else expand(spec, found.id)
    else:
        raise ForbiddenError(f"only {view.owner} may see the secrets of job {view.id}; leave out --secrets")
    _name_barred_owners(daemon, [view])
    _name_activities(daemon, [view])
    if spec.notice and not daemon.settings.hook:
        view.notes = [*view.notes, NO_HOOK]
    view.notes = [*view.notes, *await daemon.notifications.notes(found.submission)]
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
