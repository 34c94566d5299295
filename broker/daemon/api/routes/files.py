"""Routes for a user's files: a snapshot's progress, fetching a kept directory, and cleaning up."""

import asyncio
import os

from broker.daemon.api.router import Routes
from broker.daemon.context import Daemon
from broker.daemon.sites.agent import SiteAgent
from broker.environments.resolve import forget_locks
from broker.model.actions import ResultRequest
from broker.model.callers import Caller
from broker.model.errors import BrokerError, ForbiddenError, InvalidError, WrongStateError
from broker.model.states import UNSUCCESSFUL, Health
from broker.model.views import Cleaned, FetchRequest, Holding, SnapshotProgress
from broker.staging import user_tasks
from broker.staging.kept_directories import fetch_kept, kept_of, kept_request
from broker.store import queries

routes = Routes()


@routes.get("/v1/snapshots")
async def follow_snapshot(daemon: Daemon, caller: Caller, key: str = "") -> SnapshotProgress | None:
    """How far the submit with this key has got with its inputs. Null unless it is reading them."""
    return await daemon.executor(caller).run(user_tasks.snapshot_progress, key)


@routes.post("/v1/fetches")
async def fetch_all(daemon: Daemon, caller: Caller, body: FetchRequest) -> list[str]:
    """Bring home what failed jobs have left at their sites. Returns notes on renamed files."""
    if body.to is not None and (not os.path.isabs(body.to) or "\0" in body.to):
        raise InvalidError(f"`to` must be an absolute path, not {body.to!r}")
    ids = await daemon.store.read(queries.resolve, body.ids, caller)
    found = await daemon.store.read(queries.find, ids, UNSUCCESSFUL)
    if not caller.is_personal and (
        other := next((each for each in found if each.submission.owner != caller.name), None)
    ):
        raise ForbiddenError(f"the files of job {other.id} are {other.submission.owner}'s; ask them to fetch")
    if (notes := await bring_kept(daemon, caller, found, body.to, removes=True)) is None:
        raise WrongStateError(
            f"job {ids[0]} has no files waiting at a site; only a failed job has, "
            "and only if not all that it wrote came home"
        )
    return notes


async def bring_kept(
    daemon: Daemon, caller: Caller, found: list[queries.Found], to: str | None, *, removes: bool
) -> list[str] | None:
    """Fetch the jobs' kept directories and return notes on them, or None if they have none."""
    batches: dict[tuple[str, str], list[ResultRequest]] = {}
    for each in found:
        for job in each.jobs:
            if job.attempts and job.attempt.kept:
                request = kept_request(each.submission, job, to)
                batches.setdefault((job.attempt.site, each.submission.owner), []).append(request)
    await daemon.agents.wait_for_new_sites(caller)
    notes = []
    async with daemon.fetching[caller.name]:  # Two fetches of one directory would share temporary names.
        for (site, owner), requests in batches.items():
            spool = daemon.agents[site].spool
            notes += await fetch_kept(daemon.agents.staging, spool, site, owner, requests, removes=removes)
    return notes if batches else None


@routes.post("/v1/cleanups")
async def clean(daemon: Daemon, caller: Caller, site: str | None = None, dry_run: bool = False) -> Cleaned:
    """Free what none of the caller's unfinished jobs needs, at the gateway and the sites, or at one site."""
    await daemon.agents.wait_for_new_sites(caller)
    holdings, problems = [], []
    if site:
        agents = [daemon.agents[daemon.agents.login_name(caller, site)]]
    else:
        agents = [agent for agent in daemon.agents if agent.settings.admits(caller.name)]
        await daemon.snapshots.review(caller.name)
        holdings += await daemon.executor(caller).run(user_tasks.clean_snapshots, not dry_run)
        holdings += await daemon.executor(caller).run(forget_locks, not dry_run)
        holdings += await daemon.uploads.clean(caller, frees=not dry_run)

    async def at_site(agent: SiteAgent) -> list[Holding]:
        try:
            found = await _clean_site(agent, caller.name, frees=not dry_run)
            return found + await daemon.agents.data_sets.unrecorded(caller.name, agent.data)
        except BrokerError as error:
            problems.append(
                str(error) if agent.login.health is Health.UP else f"{agent.title} is not connected"
            )
            return []

    holdings += [each for its in await asyncio.gather(*map(at_site, agents)) for each in its]
    sites = [agent.data for agent in agents]
    copies, failures = await daemon.agents.data_sets.clean(caller.name, sites, frees=not dry_run)
    return Cleaned(holdings + copies, problems + failures)


async def _clean_site(agent: SiteAgent, owner: str, *, frees: bool) -> list[Holding]:
    kept = await kept_of(agent.spool, owner)
    size = await agent.spool.kept_size(kept) if kept else 0
    if kept and frees:
        await agent.spool.remove_kept(kept)
    packs = await agent.cache.clean(owner, frees=frees)
    return [
        Holding(agent.title, "kept-directories", len(kept), size, removable=True),
        Holding(agent.title, "cache", len(packs), sum(each.size for each in packs), removable=True),
        *await agent.environments.clean(owner, frees=frees),
    ]
