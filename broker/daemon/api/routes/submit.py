"""Accept jobs, or say what accepting them would do."""

import asyncio
import time
from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from broker.daemon.api.routes.router import Routes
from broker.daemon.context import Daemon
from broker.daemon.hooks.payload import NO_HOOK
from broker.daemon.views.sites import titled
from broker.engine.requests.submit import trial
from broker.model.callers import Caller
from broker.model.errors import FitsNowhereError, InvalidError, UnavailableError
from broker.model.events import SubmitAsked
from broker.model.records import Allocation
from broker.model.sites import title_of
from broker.model.spec import JobSpec, Workplace
from broker.model.validation import validate
from broker.model.views import Plan, SubmitRequest, Submitted
from broker.staging import user_tasks
from broker.staging.credential_sync import with_checked_credentials
from broker.staging.results.destinations import check_destinations
from broker.staging.snapshot.submit import Checked
from broker.staging.snapshot_cleanup import Claim
from broker.staging.threads import in_thread
from broker.store import queries
from broker.store.drmaa import KEY_START

routes = Routes()

WARM_S = 0.1


@routes.post("/v1/jobs")
async def submit(daemon: Daemon, caller: Caller, body: SubmitRequest) -> Submitted:
    """Accept jobs, all or none. The reply comes once they are committed."""
    if not caller.is_alone and (body.key or "").startswith(KEY_START):
        raise InvalidError(f"keys that start with {KEY_START} name DRMAA's sessions; choose another")
    return await submit_with(daemon, caller, body)


async def submit_with(
    daemon: Daemon, caller: Caller, body: SubmitRequest, *, first_try: bool = False, in_burst: bool = False
) -> Submitted:
    """`first_try`: the key is known to be new, so the store need not be asked."""
    accept = partial(_accept, daemon, caller, body, first_try, in_burst)
    if not body.key:
        submitted = await accept()
    else:
        if (key := (caller.name, body.key)) not in daemon.submits:
            daemon.submits[key] = asyncio.create_task(accept())
            daemon.submits[key].add_done_callback(lambda _: daemon.submits.pop(key))
        submitted = await asyncio.shield(daemon.submits[key])
    unserved = not daemon.agents.settings.hook and any(spec.notice for spec in body.jobs)
    return Submitted(submitted.ids, submitted.warnings + [NO_HOOK] * unserved)


async def _accept(
    daemon: Daemon, caller: Caller, request: SubmitRequest, first_try: bool, in_burst: bool
) -> Submitted:
    key = None if first_try else request.key
    if key and (earlier := await daemon.store.read_little(queries.by_key, caller.name, key)):
        return Submitted(list(map(str, earlier)))
    with daemon.snapshots.claim(caller.name) as claim:
        specs, files = await _checked(daemon, caller, request, claim)
        for shape, spec in {spec.shape(caller.name): spec for spec in specs}.items():
            if shape not in daemon.loop.world.lines:
                await _plan(daemon, caller, spec)
        service = daemon.agents.settings.service
        asked = SubmitAsked(
            caller.name,
            specs,
            request.key,
            max_waiting=service.max_waiting if service else None,
            manifests=tuple(files.manifests),
        )
        parents = {int(each.job.partition(".")[0]) for spec in specs for each in spec.after if each.job}

        async def with_parents() -> SubmitAsked:
            return replace(asked, parents=await daemon.store.read(queries.standings, parents))

        numbers = await daemon.loop.ask(with_parents if parents else replace(asked, in_burst=in_burst))
    return Submitted(list(map(str, numbers)), files.warnings)


async def _checked(
    daemon: Daemon, caller: Caller, request: SubmitRequest, claim: Claim | None
) -> tuple[tuple[JobSpec, ...], Checked]:
    """Without a claim, no snapshot is taken."""
    specs, executor = request.jobs, daemon.agents.executor(caller.name)
    if len(specs) == 1 and not specs[0].array:
        validate(specs[0])
    else:
        await in_thread(_validate, specs)
    specs = [await with_checked_credentials(spec, executor) for spec in specs]
    specs = [await _with_plain_parent_ids(daemon, caller, spec) if spec.after else spec for spec in specs]
    files = Checked([()] * len(specs), [], [])
    if _are_quick_to_check(daemon, specs):
        await executor.briefly(check_destinations, specs[0])
        daemon.last_checked = specs[0].directory, time.monotonic()
    elif not all(map(_has_no_files_here, specs)):
        sites, allowance = list(daemon.agents.settings.sites), claim and claim.allowance
        files = await executor.run(user_tasks.take_snapshot, specs, sites, allowance, request.key or "")
        daemon.last_checked = specs[-1].directory, time.monotonic()
    if claim:
        claim.manifests.extend(files.manifests)
    await daemon.agents.first_contact(caller)
    for name in () if caller.is_alone else {name for spec in specs for name in spec.needs.sites}:
        daemon.agents.key_for(caller, name)
    if files.manifests and len(files.manifests) != len(specs):  # a worker's word is not trusted
        raise UnavailableError("the list of its snapshots makes no sense")
    pairs = zip(specs, files.freight, strict=True)
    return tuple(
        spec if spec.freight == freight else replace(spec, freight=freight) for spec, freight in pairs
    ), files


def _has_no_files_here(spec: JobSpec) -> bool:
    """As is usual under DRMAA, where the trip to a thread would be a good part of a submit's time."""
    if spec.workplace is not Workplace.IN_PLACE or spec.inputs or spec.outputs or spec.freight or spec.array:
        return False
    logs = [spec.stdout] if spec.join_streams else [spec.stdout, spec.stderr]
    streams = [*logs, spec.stdin] if spec.stdin else logs
    return spec.directory.startswith("/") and all(stream and stream.at_site for stream in streams)


def _are_quick_to_check(daemon: Daemon, specs: Sequence[JobSpec]) -> bool:
    """One job that names only a directory that has just answered. Any other path may be on a hung server."""
    spec, (directory, checked_at) = specs[0], daemon.last_checked
    names_more = any(
        (spec.inputs, spec.outputs, spec.stdin, spec.stdout, spec.stderr, spec.out_dir, spec.exclude)
    )
    is_warm = spec.directory == directory and time.monotonic() < checked_at + WARM_S
    return len(specs) == 1 and is_warm and not names_more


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
    return [await _plan(daemon, caller, spec) for spec in specs]


async def _plan(daemon: Daemon, caller: Caller, spec: JobSpec) -> Plan:
    """Refuses a job that fits, but that none of its sites' schedulers can be asked for."""
    shape = spec.shape(caller.name)
    offers, match = trial(daemon.loop.world, shape)
    objections = {}
    for offer in sorted(offers, key=lambda offer: not offer.room):
        jobs = min(len(spec.array.indices), spec.array.throttle or offer.room) if spec.array else 1
        allocation = Allocation(
            token=daemon.loop.world.random_name(),
            site=offer.site,
            queue=offer.candidate.queue.name,
            shape=shape,
            layout=offer.candidate.layout,
            tasks=max(min(jobs, offer.room), 1),
            created_at=0,
        )
        try:
            native = (await daemon.agents[offer.site].scheduler()).native_submission(allocation)
        except InvalidError as error:
            objections[offer.site] = f"\n  {offer.site}: {error}"
        except UnavailableError:
            continue
        else:
            return Plan(
                site=title_of(offer.site),
                queue=allocation.queue,
                verdicts=titled(match.verdicts),
                command=native.command,
                files=native.files,
            )
    if all(verdict.fit == "never" or verdict.site in objections for verdict in match.verdicts):
        raise FitsNowhereError("no site can be asked for this job:" + "".join(objections.values()))
    return Plan(site=None, queue=None, verdicts=titled(match.verdicts))
