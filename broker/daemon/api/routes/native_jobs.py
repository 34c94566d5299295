"""The route that lists the jobs which the caller has submitted at the sites without broker."""

import asyncio

from broker.daemon.api.router import Routes
from broker.daemon.context import Daemon
from broker.daemon.sites.agent import SiteAgent
from broker.daemon.sites.allocation_labels import is_community_account
from broker.daemon.views.sites import seen_by
from broker.model.callers import Caller
from broker.model.native import Phase
from broker.model.selection import NativeJobView, NativeListing, Selection, Text
from broker.model.states import Health, State

routes = Routes()

MAX_AGE_S = 10  # A list that is younger than this is shown without asking the scheduler.
PATIENCE_S = 5

_STATES = {
    Phase.PENDING: State.QUEUED,
    Phase.HELD: State.HELD,
    Phase.STUCK: State.HELD,
    Phase.RUNNING: State.RUNNING,
    Phase.SUSPENDED: State.SUSPENDED,
}


@routes.get("/v1/native-jobs")
async def list_native_jobs(
    daemon: Daemon,
    caller: Caller,
    name: tuple[Text, ...] = (),
    state: tuple[State, ...] = (),
    site: tuple[str, ...] = (),
) -> NativeListing:
    """The caller's other unfinished jobs at the sites. `problems` names the sites that could not tell."""
    await daemon.agents.enrol(caller)
    logins = [daemon.agents.login_name(caller, each) for each in dict.fromkeys(site)] or [
        each.name for each in seen_by(daemon.loop.queries, caller) if each.is_configured
    ]
    agents = [
        agent
        for agent in map(daemon.agents.get, logins)
        if agent and daemon.loop.queries.site(agent.name).record.has_queue
    ]
    listing, selection = NativeListing([], []), Selection(name=name, state=state)
    for agent, problem in zip(agents, await asyncio.gather(*map(_refresh, agents)), strict=True):
        if problem:
            listing.problems.append(f"your other jobs at {agent.title} are not listed: {problem}")
        elif daemon.loop.queries.site(agent.name).record.has_queue:  # The first survey may have just ended.
            listing.jobs += [
                each
                for each in _views(agent)
                if each.state in selection.states and selection.takes_name(each.name)
            ]
    return listing


async def _refresh(agent: SiteAgent) -> str | None:
    """Return why the site's list cannot be shown, if so."""
    if is_community_account(agent.name):
        return "you use a community account there, whose other jobs are other people's"
    try:
        async with asyncio.timeout(PATIENCE_S):
            await agent.first_survey_ended.wait()
            if agent.login.health is not Health.UP:
                return agent.login.reason or f"the site is {agent.login.health}"
            # The engine's first poll may be under way, which counts as recent but has no list yet.
            max_age_s = min(agent.settings.poll, MAX_AGE_S) if agent.foreign_jobs.is_current else 0
            await agent.foreign_jobs.refresh(max_age_s)
    except TimeoutError:
        return f"it has not answered within {PATIENCE_S} seconds"
    if not agent.foreign_jobs.is_current:
        return f"its scheduler has not answered; `broker site check {agent.title}` says why"
    return None


def _views(agent: SiteAgent) -> list[NativeJobView]:
    return [
        NativeJobView(
            id=f"{agent.title}/{job.id}",
            name=job.name,
            owner=agent.login.facts.user if agent.login.facts else "",
            state=_STATES[job.phase],
            reason=job.reason or None,
            site=agent.title,
            queue=job.queue,
            native_id=job.id,
        )
        for job in agent.foreign_jobs.others
    ]
