"""Routes that submit jobs, or say what a submit would do."""

import asyncio
from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from broker.daemon.api.router import Routes
from broker.daemon.context import Daemon
from broker.daemon.hooks.notifications import check_urls
from broker.daemon.hooks.payload import NO_HOOK
from broker.daemon.sites.agent import SiteAgent
from broker.daemon.views.sites import with_site_titles
from broker.environments.resolve import with_resolved_environments
from broker.model.callers import Caller
from broker.model.errors import FitsNowhereError, InvalidError, UnavailableError
from broker.model.events import SubmitAsked
from broker.model.resources import Shape
from broker.model.sites import site_name_of
from broker.model.spec import JobSpec, Workplace
from broker.model.states import Health
from broker.model.validation import validate
from broker.model.views import Plan, SubmitRequest, Submitted
from broker.remote.modules import RECENT_S, is_outdated
from broker.staging import user_tasks
from broker.staging.credential_sync import with_checked_credentials
from broker.staging.snapshot.submit import CheckedInputs
from broker.staging.snapshot_cleanup import SnapshotLease
from broker.staging.threads import in_thread
from broker.store import queries
from broker.store.drmaa import KEY_START

routes = Routes()


@routes.post("/v1/jobs")
async def submit(daemon: Daemon, caller: Caller, body: SubmitRequest) -> Submitted:
    """Accept jobs, all or none. The reply comes once they are committed."""
    if not caller.is_personal and (body.key or "").startswith(KEY_START):
        raise InvalidError(f"keys that start with {KEY_START} name DRMAA's sessions; choose another")
    return await submit_with(daemon, caller, body)


async def submit_with(
    daemon: Daemon, caller: Caller, body: SubmitRequest, *, in_burst: bool = False
) -> Submitted:
    accept = partial(_accept, daemon, caller, body, in_burst)
    if not body.key:
        submitted = await accept()
    else:
        if (key := (caller.name, body.key)) not in daemon.submits:
            daemon.submits[key] = asyncio.create_task(accept())
            daemon.submits[key].add_done_callback(lambda _: daemon.submits.pop(key))
        submitted = await asyncio.shield(daemon.submits[key])
    unserved = not daemon.settings.hook and any(spec.notice for spec in body.jobs)
    return Submitted(submitted.ids, submitted.warnings + [NO_HOOK] * unserved)


async def _accept(daemon: Daemon, caller: Caller, request: SubmitRequest, in_burst: bool) -> Submitted:
    if request.key and (earlier := await daemon.store.read(queries.by_key, caller.name, request.key)):
        return Submitted(list(map(str, earlier)))
    with daemon.snapshots.lease(caller.name) as lease:
        specs, files = await _checked(daemon, caller, request, lease)
        for shape, spec in {spec.shape(caller.name): spec for spec in specs}.items():
            if not daemon.loop.queries.has_shape(shape):
                await _plan(daemon, caller, spec)
        service = daemon.settings.service
        asked = SubmitAsked(
            caller.name,
            specs,
            request.key,
            max_waiting=service.max_waiting if service else None,
            manifests=tuple(files.manifests),
        )
        parents = {int(each.job.partition(".")[0]) for spec in specs for each in spec.after if each.job}

        async def with_parents() -> SubmitAsked:
            return replace(asked, parents=await daemon.store.read(queries.parent_progress, parents))

        numbers = await daemon.loop.ask(with_parents if parents else replace(asked, in_burst=in_burst))
    return Submitted(list(map(str, numbers)), files.warnings)


async def _checked(
    daemon: Daemon, caller: Caller, request: SubmitRequest, lease: SnapshotLease | None
) -> tuple[tuple[JobSpec, ...], CheckedInputs]:
    """Validate the jobs and take a snapshot of their inputs. Without a lease, the inputs are only checked."""
    specs, executor = request.jobs, daemon.executor(caller)
    if len(specs) == 1 and not specs[0].array:
        validate(specs[0])
    else:
        await in_thread(_validate, specs)
    await check_urls(specs, executor)
    specs = [await with_checked_credentials(spec, executor) for spec in specs]
    specs = [await _with_plain_parent_ids(daemon, caller, spec) if spec.after else spec for spec in specs]
    if any(spec.environment for spec in specs):
        specs = await _with_environments(daemon, caller, specs)
    files = CheckedInputs([()] * len(specs), [], [])
    if not all(map(_has_no_files_here, specs)):
        sites, limits = list(daemon.settings.sites), lease and lease.limits
        files = await executor.run(user_tasks.take_snapshot, specs, sites, limits, request.key or "")
    if lease:
        lease.manifests.extend(files.manifests)
    await daemon.agents.wait_for_new_sites(caller)
    for name in () if caller.is_personal else {name for spec in specs for name in spec.needs.sites}:
        daemon.agents.login_name(caller, name)
    for shape in {spec.shape(caller.name) for spec in specs if spec.needs.modules}:
        await _refresh_modules_before_refusal(daemon, shape)
    if files.manifests and len(files.manifests) != len(specs):  # A worker's answer is not trusted.
        raise UnavailableError("the list of its snapshots makes no sense")
    pairs = zip(specs, files.freight, strict=True)
    return tuple(
        spec if spec.freight == freight else replace(spec, freight=freight) for spec, freight in pairs
    ), files


async def _refresh_modules_before_refusal(daemon: Daemon, shape: Shape) -> None:
    """A module may have been installed since its site's modules were listed."""

    def may_have_it_now(agent: SiteAgent) -> bool:
        inventory = daemon.loop.queries.inventory(agent.name)
        if not (inventory and inventory.modules and agent.settings.admits(shape.owner)):
            return False
        lacks_one = inventory.modules.first_missing(shape.needs.modules) is not None
        return lacks_one and agent.login.health is Health.UP and is_outdated(inventory.modules, RECENT_S)

    if agents := list(filter(may_have_it_now, daemon.agents)):
        try:
            daemon.loop.queries.trial(shape, 1)
        except FitsNowhereError:
            await asyncio.gather(*(agent.survey(modules_age_s=RECENT_S) for agent in agents))


async def _with_environments(daemon: Daemon, caller: Caller, specs: list[JobSpec]) -> list[JobSpec]:
    await daemon.agents.wait_for_new_sites(caller)
    sites = [
        (agent.login.facts, daemon.loop.queries.inventory(agent.name))
        for agent in daemon.agents
        if agent.settings.admits(caller.name)
    ]
    return await with_resolved_environments(specs, caller.name, daemon.executor(caller), sites)


def _has_no_files_here(spec: JobSpec) -> bool:
    """Such a job needs no snapshot. That is the usual case under DRMAA."""
    if spec.workplace is not Workplace.IN_PLACE or spec.inputs or spec.outputs or spec.freight or spec.array:
        return False
    logs = [spec.stdout] if spec.join_streams else [spec.stdout, spec.stderr]
    streams = [*logs, spec.stdin] if spec.stdin else logs
    return spec.directory.startswith("/") and all(stream and stream.at_site for stream in streams)


def _validate(specs: Sequence[JobSpec]) -> None:
    for spec in specs:
        validate(spec)


async def _with_plain_parent_ids(daemon: Daemon, caller: Caller, spec: JobSpec) -> JobSpec:
    after = [
        replace(each, job=str((await daemon.store.read(queries.resolve, [each.job], caller))[0]))
        if each.job is not None
        else each
        for each in spec.after
    ]
    return replace(spec, after=tuple(after))


@routes.post("/v1/plans")
async def plan(daemon: Daemon, caller: Caller, body: SubmitRequest) -> list[Plan]:
    """Where each job would go now, and its native submission. Nothing is changed."""
    specs, _ = await _checked(daemon, caller, body, None)
    daemon.loop.queries.check_data_sets(caller.name, specs)
    return [await _plan(daemon, caller, spec) for spec in specs]


async def _plan(daemon: Daemon, caller: Caller, spec: JobSpec) -> Plan:
    """Refuse a job that fits some site, but whose request no such site's scheduler can express."""
    jobs = min(len(spec.array.indices), spec.array.throttle or len(spec.array.indices)) if spec.array else 1
    allocations, verdicts = daemon.loop.queries.trial(spec.shape(caller.name), jobs)
    objections = {}
    for allocation in allocations:
        try:
            native = (await daemon.agents[allocation.site].scheduler()).native_submission(allocation)
        except InvalidError as error:
            objections[allocation.site] = f"\n  {allocation.site}: {error}"
        except UnavailableError:
            continue
        else:
            return Plan(
                site=site_name_of(allocation.site),
                queue=allocation.queue,
                verdicts=with_site_titles(verdicts),
                command=native.command,
                files=native.files,
            )
    if all(verdict.fit == "never" or verdict.site in objections for verdict in verdicts):
        raise FitsNowhereError("no site can be asked for this job:" + "".join(objections.values()))
    return Plan(site=None, queue=None, verdicts=with_site_titles(verdicts))
