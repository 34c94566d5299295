"""Recompute the engine's indexes and counts from its records. This is O(n), so only tests do it."""

import math
from collections import Counter, defaultdict
from typing import Any

from broker.engine.state.catalogue import Catalogue
from broker.engine.state.parts import unplaced_at_gateway
from broker.engine.state.shape_queue import LiveSubmission
from broker.engine.state.site import Site
from broker.engine.state.work_queue import SiteWork
from broker.engine.state.world import World
from broker.matching.estimates import Amount
from broker.model.ids import JobId
from broker.model.indices import Indices
from broker.model.records import Allocation, Job, Role, Stage
from broker.model.resources import Shape
from broker.model.states import AT_GATEWAY, AT_SITE, ON_THE_WAY, STARTED, State


class InconsistentStateError(AssertionError):
    pass


def validate(world: World) -> None:
    """Raise InconsistentStateError if an index or count differs from the records. Call it between steps."""
    jobs_at: defaultdict[str, list[Job]] = defaultdict(list)
    for live in world.submissions.values():
        _check_submission(world, live)
        _check_amendments(world, live)
        for job in live.jobs.values():
            for attempt in (job.attempt, *job.rivals) if job.state in AT_SITE else ():
                jobs_at[attempt.site].append(job)
    _expect("unknown sites with jobs", jobs_at.keys() - world.sites.keys(), set())
    for name, site in world.sites.items():
        _check_site(site, jobs_at[name])
    _expect("parts of finished submissions", world.membership.parts.keys() - world.submissions.keys(), set())
    _check_gateway(world)
    _check_alarms(world)
    _check_accounts(world)
    _check_data_sets(world)
    packed: defaultdict[Shape, dict[str, Allocation]] = defaultdict(dict)
    for allocation in (each for site in world.sites.values() for each in site.allocations.values()):
        if allocation.shape.needs.pack:
            packed[allocation.shape][allocation.token] = allocation
    _expect("pack_allocations", world.pack_allocations, packed)


def _expect(what: str, found: object, expected: object) -> None:
    if found != expected:
        raise InconsistentStateError(f"{what}: the engine has {found}, but its records give {expected}")


def _nonzero(counts: dict[Any, int]) -> dict[Any, int]:
    return {key: count for key, count in counts.items() if count}


def _check_submission(world: World, live: LiveSubmission) -> None:
    submission, name = live.submission, f"submission {live.submission.number}"
    counts = Counter(job.state for job in live.jobs.values())
    counts.update({state: len(each) for state, each in submission.unplaced.items() if not state.is_final})
    unfinished = {state: count for state, count in submission.counts.items() if not state.is_final}
    _expect(f"{name}, counts", unfinished, dict(counts))
    _expect(f"{name}, total", sum(submission.counts.values()), len(submission.indices))
    _expect(f"{name}, is live", True, submission.is_live)
    waiting = {index: job for index, job in live.jobs.items() if job.state is State.WAITING}
    _expect(f"{name}, returned", live.returned, waiting)
    for part in (live, *world.membership.parts.get(submission.number, {}).values()):
        leaving = {(site, index) for site, indices in part.leaving.items() for index in indices}
        shunning = {(job.shuns, index) for index, job in part.returned.items() if job.shuns}
        _expect(f"{name}, leaving", leaving, shunning)
    for dependency, awaited in zip(submission.spec.after, submission.awaiting, strict=True):
        if awaited:
            parent = world.submissions.get(JobId.parse(dependency.job or "").number)
            _expect(f"{name}, known to its parent", parent and submission.number in parent.children, True)


def _check_amendments(world: World, live: LiveSubmission) -> None:
    submission, name = live.submission, f"submission {live.submission.number}"
    unplaced = unplaced_at_gateway(live)
    in_use = {*unplaced, *(job.amendment for job in live.jobs.values())}
    parts = world.membership.parts.get(submission.number, {})
    _expect(f"{name}, parts", set(parts), in_use if parts or any(in_use) else set())
    for amendment, part in parts.items():
        jobs = {index: job for index, job in live.jobs.items() if job.amendment == amendment}
        _expect(f"{name}, jobs of a part", part.jobs, jobs)
        _expect(f"{name}, returned of a part", part.returned.keys(), jobs.keys() & live.returned.keys())
        _expect(f"{name}, unplaced of a part", part.unplaced_indices, unplaced.get(amendment, Indices()))
        _expect(f"{name}, spec of a part", part.spec, amendment.applied_to(submission.spec))
    for job in live.jobs.values():
        if job.state in AT_SITE:
            shape = world.spec_of(job).shape(submission.owner)
            _expect(f"job {job.id}, shape at its site", world.allocation_of(job).shape, shape)
        if job.pending is not None:
            is_returning = job.state is State.STAGING_OUT or (job.state in ON_THE_WAY and bool(job.wish))
            _expect(f"job {job.id}, returns for its pending amendment", is_returning, True)


def _check_gateway(world: World) -> None:
    owners: Counter[str] = Counter()
    states: Counter[State] = Counter()
    by_shape: defaultdict[Shape, list[LiveSubmission]] = defaultdict(list)
    for live in world.submissions.values():
        submission = live.submission
        for each in {live, *world.membership.parts_of(live)}:
            by_shape[each.spec.shape(submission.owner)].append(each)
        for state in AT_GATEWAY.intersection(submission.counts):
            owners[submission.owner] += submission.counts[state]
            states[state] += submission.counts[state]
    _expect("at_gateway", _nonzero(world.at_gateway), owners)
    _expect("gateway_states", _nonzero(world.gateway_states), states)
    sizes = {shape: each.submission_count for shape, each in world.shape_queues.items()}
    _expect("shape_queues", sizes, {shape: len(members) for shape, members in by_shape.items()})
    for shape, members in by_shape.items():
        shape_queue = world.shape_queues[shape]
        queued = [
            each
            for each in members
            if each in world.membership.parts_of(world.submissions[each.submission.number])
        ]
        ready = _nonzero({each: each.ready_count(world.now) for each in queued})
        _expect("ready jobs", shape_queue.ready, ready)
        _expect("ready_count", shape_queue.ready_count, sum(ready.values()))
        if ready:
            _expect("first in turn", shape_queue.first().turn, min(live.turn for live in ready))


def _check_alarms(world: World) -> None:
    alarms = world.alarms.times()
    _expect("alarms of finished submissions", alarms.keys() - world.submissions.keys(), set())
    for number, live in world.submissions.items():
        if future := [time for time in live.alarm_times() if time > world.now]:
            _expect(f"submission {number}, alarm in time", alarms.get(number, math.inf) <= min(future), True)


def _check_accounts(world: World) -> None:
    jobs: Counter[str] = Counter()
    cpus: Counter[str] = Counter()
    for live in (part for whole in world.submissions.values() for part in world.membership.parts_of(whole)):
        count = sum(job.state in ON_THE_WAY or job.state in STARTED for job in live.jobs.values())
        jobs[live.submission.owner] += count
        cpus[live.submission.owner] += count * live.shape_queue.shape.resources.cpus
    accounts = world.usage.shares.users
    _expect("users' jobs", _nonzero({user: each.jobs for user, each in accounts.items()}), _nonzero(jobs))
    _expect("users' CPUs", _nonzero({user: each.cpus for user, each in accounts.items()}), _nonzero(cpus))


def _check_data_sets(world: World) -> None:
    records = world.data_sets.records.values()
    rebuilt = Catalogue(records)
    for live in world.submissions.values():
        rebuilt.add_submission(live.submission)
    _expect("the catalogue", vars(world.data_sets), vars(rebuilt))
    _expect("names of data sets", len(rebuilt.named), sum(not each.is_removed for each in records))
    _expect("data sets without a copy", [e.id for e in records if not e.copies and not e.is_incomplete], [])
    _expect("promised names that are taken", [key for key in rebuilt.named if world.publisher_of(*key)], [])


def _check_site(site: Site, present: list[Job]) -> None:
    """`present` has the jobs whose main attempt or a rival is at the site."""
    own = [job for job in present if job.attempt.site == site.name]
    jobs: dict[str, dict[int, Job]] = {token: {} for token in site.allocations}
    for job in own:
        jobs.setdefault(job.attempt.place.token, {})[job.attempt.place.slot] = job
    _expect(f"{site.name}, jobs", site.jobs, jobs)
    rivals = {rival.place: job for job in present for rival in job.rivals if rival.site == site.name}
    _expect(f"{site.name}, rivals", site.rivals, rivals)
    uploading = {token for token, each in site.allocations.items() if each.stage is Stage.UPLOADING}
    _expect(f"{site.name}, uploads that nobody awaits", uploading - site.uploads.keys(), set())
    tokens = site.uploads.keys() | site.work.cancel_problems.keys()
    _expect(f"{site.name}, tokens without an allocation", tokens - site.allocations.keys(), set())
    observed = site.polling.observations.keys()
    _expect(f"{site.name}, observations without an attempt", observed - set(site.places()), set())
    _check_load(site, own)

    work = SiteWork()
    for job in own:
        work.update_job(job)
    for token, allocation in site.allocations.items():
        work.update_allocation(token, site.work_for(allocation))
    _expect(f"{site.name}, work", *([each.keys() for each in its.queues()] for its in (site.work, work)))


def _check_load(site: Site, jobs: list[Job]) -> None:
    load, allocations = site.load, site.allocations
    _expect(f"{site.name}, states", _nonzero(load.states), Counter(job.state for job in jobs))
    tasks = [(allocations[job.attempt.place.token], job.state) for job in jobs]
    tasks = [(allocation, state) for allocation, state in tasks if allocation.role is not Role.BUNDLE]
    queued = [allocation for allocation, state in tasks if state in ON_THE_WAY]
    started = [allocation for allocation, state in tasks if state in STARTED]
    queued += [allocations[place.token] for place in site.rivals]
    for allocation in allocations.values():
        for pilot in allocation.pilots.values():
            (queued if pilot.started_at is None else started).append(allocation)
    _expect(f"{site.name}, tasks", (load.queued, load.running), (len(queued), len(started)))
    _expect(f"{site.name}, on_the_way", load.on_the_way, Counter(each.shape for each in queued))
    for name, queue in load.queues.items():
        amounts = [
            [Amount.of(each.layout) for each in some if each.queue == name] for some in (queued, started)
        ]
        expected = (*map(Amount.total, amounts), sum(map(len, amounts)))
        _expect(f"{site.name}, queue {name}", (queue.on_the_way, queue.started, queue.jobs), expected)
