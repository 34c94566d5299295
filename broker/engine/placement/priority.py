"""Whose jobs leave the gateway first, and how many of them before the next one's turn."""

import math
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from broker.engine.placement import offers, start_upload
from broker.engine.state.shape_queue import ShapeQueue
from broker.engine.state.site import Reserved
from broker.engine.state.world import World
from broker.matching.estimates import Amount
from broker.matching.ranking import Offer
from broker.matching.shares import Claim, fair_part
from broker.model.resources import Shape
from broker.model.units import plural

SAME_AGE_S = 600  # jobs whose turns are this close go in one batch, whatever lies between them


class ShareGroup(NamedTuple):
    """The waiting jobs of one user in one project."""

    claim: Claim
    lines: list[ShapeQueue]


def parties(world: World) -> list[ShareGroup]:
    """In order, as are the lines of each."""

    def who(line: ShapeQueue) -> tuple[str, str]:
        return line.shape.owner, line.shape.needs.project or ""

    waiting = [line for line in world.lines.values() if line.ready_count]
    waiting.sort(key=lambda line: (who(line), line.first().turn))
    found = []
    for _, group in groupby(waiting, who):
        shape = (lines := list(group))[0].shape
        claim = world.ledger.shares.claim(shape, world.history.run_s(shape), world.now, world.scheduling)
        found.append(ShareGroup(claim, lines))
    return sorted(found, key=lambda party: (party.claim.burden, party.lines[0].first().submission.number))


def turns(world: World, everyone: list[ShareGroup]) -> Iterator[tuple[ShapeQueue, int]]:
    """Each line that some site has room for, and the most jobs that it may send now."""
    hopeful = [
        ShareGroup(claim, able)
        for claim, lines in everyone
        if (able := [line for line in lines if offers.with_room(world, line)])
    ]
    claims = [party.claim for party in hopeful]
    capped: set[str] = set()
    for at, (_, lines) in enumerate(hopeful):
        for line, following in zip(lines, [*lines[1:], None], strict=True):
            allowed = under_cap(world, line.shape)
            line.is_behind_cap = line.shape.owner in capped
            if allowed < 1 and not exceeds_cap(world, line.shape):
                capped.add(line.shape.owner)  # or the user's small jobs would keep a large one out for ever
            if allowed < 1 or line.is_behind_cap or not (bids := offers.with_room(world, line)):
                continue
            if all(start_upload.is_uploading(world, world.sites[offer.site], line.shape) for offer in bids):
                continue  # none could go, and sharing out thousands takes long
            most = int(min(allowed, line.ready_count, _fair_count(line, bids, claims[at:])))
            if following:
                most = line.count_until(following.first().turn[0] + SAME_AGE_S, most)
            yield line, most


def _fair_count(line: ShapeQueue, bids: list[Offer], claims: list[Claim]) -> int:
    """Room to start at once is shared out first. What is left over goes in the next round."""
    room, cpus = sum(offer.room for offer in bids), line.shape.resources.cpus
    if len(claims) == 1:
        return room
    room = sum(min(max(offer.startable, 0), offer.room) for offer in bids) or room
    return max(round(fair_part(room * cpus, claims) / cpus), 1)


def under_cap(world: World, shape: Shape) -> float:
    """How many more such jobs their owner may have at the sites."""
    caps, account = world.scheduling.for_user(shape.owner), world.ledger.shares.users[shape.owner]
    return min(
        caps.max_jobs - account.jobs if caps.max_jobs else math.inf,
        (caps.max_cpus - account.cpus) // shape.resources.cpus if caps.max_cpus else math.inf,
    )


def exceeds_cap(world: World, shape: Shape) -> bool:
    """Even with no other job of its owner at the sites."""
    return shape.resources.cpus > (world.scheduling.for_user(shape.owner).max_cpus or math.inf)


def cap_reason(world: World, line: ShapeQueue) -> str | None:
    if under_cap(world, shape := line.shape) >= 1:
        is_behind = line.is_behind_cap and line.with_room
        return "what `max_cpus` leaves is kept for an earlier, larger job" if is_behind else None
    caps, account = world.scheduling.for_user(shape.owner), world.ledger.shares.users[shape.owner]
    if caps.max_jobs and account.jobs >= caps.max_jobs:
        return (
            f"{shape.owner} has {plural(account.jobs, 'job')} at the sites, and `max_jobs` is {caps.max_jobs}"
        )
    return (
        f"it needs {plural(shape.resources.cpus, 'CPU')}, {shape.owner} has {account.cpus} at the sites, "
        f"and `max_cpus` is {caps.max_cpus}"
    )


def reserve(world: World, everyone: list[ShareGroup]) -> None:
    """A site with no queue of its own would give each CPU that comes free to a small job."""
    sites = [site for site in world.sites.values() if not site.record.has_queue]
    for site in sites:
        if site.reserved:
            line = world.lines.get(site.reserved.shape)
            if not line or not world.is_starving(line) or not _need_at(world, line, site.name):
                site.reserved, site.has_news = None, True
    provided_for = {site.reserved.shape for site in sites if site.reserved}
    for site in (site for site in sites if not site.reserved):
        for line in (line for party in everyone for line in party.lines):
            if line.shape not in provided_for and (need := _need_at(world, line, site.name)):
                if world.is_starving(line):
                    site.reserved, site.has_news = Reserved(line.shape, need), True
                    provided_for.add(line.shape)
                break


def _need_at(world: World, line: ShapeQueue, site: str) -> Amount | None:
    answer = line.answers.get(site)
    if not answer or not answer.offer or under_cap(world, line.shape) < 1:
        return None
    return Amount.of(answer.offer.candidate.layout)._replace(cpus=answer.offer.prospect.cpus)
