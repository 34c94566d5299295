"""Decide whose jobs leave the gateway first, and how many of them go before the next owner's turn."""

import math
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

from broker.engine.placement import offers, start_upload
from broker.engine.state.shape_queue import ShapeQueue
from broker.engine.state.site import Reserved
from broker.engine.state.world import World
from broker.matching.estimates import Amount
from broker.matching.ranking import Offer
from broker.matching.shares import WeightedUsage, fair_share_of
from broker.model.resources import Shape
from broker.model.units import plural

SAME_AGE_S = 600  # Jobs whose turns are this close go in one batch, whatever lies between them.


class ShareGroup(NamedTuple):
    """The waiting jobs of one user in one project."""

    usage: WeightedUsage
    shape_queues: list[ShapeQueue]


class Grant(NamedTuple):
    """One shape's turn."""

    shape_queue: ShapeQueue
    offers: list[Offer]
    most: int  # The shape may send this many jobs now.
    fair_part: float  # Its part of the room holds this many jobs. That is infinite if no other group waits.


def share_groups(world: World, among: Iterable[ShapeQueue] | None = None) -> list[ShareGroup]:
    """Return the groups with ready jobs, in order of fair share. Each has its shape queues in turn."""

    def who(shape_queue: ShapeQueue) -> tuple[str, str]:
        return shape_queue.shape.owner, shape_queue.shape.needs.project or ""

    waiting = [each for each in (world.shape_queues.values() if among is None else among) if each.ready_count]
    waiting.sort(key=lambda each: (who(each), each.first().turn))
    groups = []
    for _, members in groupby(waiting, who):
        shape = (shape_queues := list(members))[0].shape
        run_s = world.history.run_s(shape)
        usage = world.usage.shares.weighted_usage(shape, run_s, world.now, world.scheduling)
        groups.append(ShareGroup(usage, shape_queues))
    return sorted(groups, key=lambda each: (each.usage.total, each.shape_queues[0].first().submission.number))


def turns(world: World, groups: list[ShareGroup]) -> Iterator[Grant | None]:
    """Yield a grant for each shape that some site has room for, and None where the caller may pause."""
    placeable, found = [], {}
    for usage, shape_queues in groups:
        for each in shape_queues:
            found[each] = _offers_for(world, each, len(groups)), world.site_changes.version
            yield None
        if able := [each for each in shape_queues if found[each][0]]:
            placeable.append(ShareGroup(usage, able))
    usages = [group.usage for group in placeable]
    capped: set[str] = set()
    for at, (_, shape_queues) in enumerate(placeable):
        account = world.usage.shares.users[shape_queues[0].shape.owner]
        cpus_before = account.cpus
        for shape_queue, following in zip(shape_queues, [*shape_queues[1:], None], strict=True):
            shape = shape_queue.shape
            if (allowed := _allowed_in_turn(world, shape_queue, capped)) < 1:
                continue
            if not world.site_changes.open:
                return
            ranked, version = found[shape_queue]
            if version != world.site_changes.version:
                ranked = _offers_for(world, shape_queue, len(groups))
                yield None
            if not ranked or (not shape.needs.pack and _all_are_uploading(world, shape, ranked)):
                continue
            if not (fair := _fair_count(shape_queue, ranked, usages[at:], account.cpus - cpus_before)):
                continue
            most = int(min(allowed, shape_queue.ready_count, fair))
            if following:
                most = shape_queue.count_until(following.first().turn[0] + SAME_AGE_S, most)
            yield Grant(shape_queue, ranked, most, fair if at + 1 < len(usages) else math.inf)


def _allowed_in_turn(world: World, shape_queue: ShapeQueue, capped: set[str]) -> float:
    """Return how many jobs the caps allow. `capped` has the owners of earlier shapes that were stopped."""
    shape = shape_queue.shape
    allowed, shape_queue.is_behind_cap = under_cap(world, shape), shape.owner in capped
    if allowed < 1 and not exceeds_cap(world, shape):
        capped.add(shape.owner)  # Otherwise their small jobs would keep a large one out for ever.
    return 0 if shape_queue.is_behind_cap else allowed


def _offers_for(world: World, shape_queue: ShapeQueue, groups: int) -> list[Offer]:
    """Return offers with enough room that a fair part of it could hold all the shape's jobs."""
    return offers.with_room(world, shape_queue, shape_queue.ready_count * groups)


def _all_are_uploading(world: World, shape: Shape, ranked: list[Offer]) -> bool:
    """No job could go then, and sharing out thousands takes long."""
    return all(start_upload.is_uploading(world, world.sites[offer.site], shape) for offer in ranked)


def _fair_count(
    shape_queue: ShapeQueue, ranked: list[Offer], usages: list[WeightedUsage], cpus_taken: int
) -> int:
    """Room to start at once is shared out first. What is left over goes in the next round.

    The group's earlier shapes have taken `cpus_taken` in this round, which count towards its part.
    """
    room, cpus = sum(offer.room for offer in ranked), shape_queue.shape.resources.cpus
    if len(usages) == 1:
        return room
    room = sum(min(max(offer.startable, 0), offer.room) for offer in ranked) or room
    left = fair_share_of(room * cpus + cpus_taken, usages) - cpus_taken
    return max(round(left / cpus), 0 if cpus_taken else 1)


def under_cap(world: World, shape: Shape) -> float:
    """Return how many more such jobs their owner may have at the sites."""
    caps, account = world.scheduling.for_user(shape.owner), world.usage.shares.users[shape.owner]
    return min(
        caps.max_jobs - account.jobs if caps.max_jobs else math.inf,
        (caps.max_cpus - account.cpus) // shape.resources.cpus if caps.max_cpus else math.inf,
    )


def is_at_cap(world: World, owner: str) -> bool:
    """Tell whether the owner may send no job of any shape."""
    caps, account = world.scheduling.for_user(owner), world.usage.shares.users[owner]
    return account.jobs >= (caps.max_jobs or math.inf) or account.cpus >= (caps.max_cpus or math.inf)


def exceeds_cap(world: World, shape: Shape) -> bool:
    """Tell whether one such job is over its owner's cap, even with no other job at the sites."""
    return shape.resources.cpus > (world.scheduling.for_user(shape.owner).max_cpus or math.inf)


def cap_reason(world: World, shape_queue: ShapeQueue) -> str | None:
    if under_cap(world, shape := shape_queue.shape) >= 1:
        is_behind = shape_queue.is_behind_cap and shape_queue.cached_offers.with_room
        return "what `max_cpus` leaves is kept for an earlier, larger job" if is_behind else None
    caps, account = world.scheduling.for_user(shape.owner), world.usage.shares.users[shape.owner]
    if caps.max_jobs and account.jobs >= caps.max_jobs:
        return (
            f"{shape.owner} has {plural(account.jobs, 'job')} at the sites, and `max_jobs` is {caps.max_jobs}"
        )
    return (
        f"it needs {plural(shape.resources.cpus, 'CPU')}, {shape.owner} has {account.cpus} at the sites, "
        f"and `max_cpus` is {caps.max_cpus}"
    )


def reserve(world: World, groups: list[ShareGroup]) -> None:
    """Keep room for starving shapes at plain hosts, where small jobs would take each CPU that comes free."""
    sites = sorted(world.site_changes.plain_hosts.values(), key=lambda site: site.position)
    for site in sites:
        if site.reserved:
            holder = world.shape_queues.get(site.reserved.shape)
            if not holder or not world.is_starving(holder) or not _need_at(world, holder, site.name):
                site.reserved = None
                site.mark_changed()
    if not sites or not any(world.is_starving(each) for group in groups for each in group.shape_queues):
        return
    provided_for = {site.reserved.shape for site in sites if site.reserved}
    for site in (site for site in sites if not site.reserved):
        for shape_queue in (each for group in groups for each in group.shape_queues):
            if shape_queue.shape not in provided_for and (need := _need_at(world, shape_queue, site.name)):
                if world.is_starving(shape_queue):
                    site.reserved = Reserved(shape_queue.shape, need)
                    site.mark_changed()
                    provided_for.add(shape_queue.shape)
                break


def _need_at(world: World, shape_queue: ShapeQueue, site: str) -> Amount | None:
    offers.refresh(world, shape_queue)
    cached = shape_queue.cached_offers.get(site)
    if not cached or not cached.offer or under_cap(world, shape_queue.shape) < 1:
        return None
    return Amount.of(cached.offer.candidate.layout)._replace(cpus=cached.offer.prospect.cpus)
