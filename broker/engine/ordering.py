"""Whose jobs leave the gateway first, and how many of them before the next one's turn."""

import math
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from broker.engine import offers
from broker.engine.line import Line
from broker.engine.site import Reserved
from broker.engine.world import World
from broker.matching.estimates import Amount
from broker.matching.shares import burden_of_one
from broker.model.resources import Shape
from broker.model.units import plural

SAME_AGE_S = 600  # jobs whose turns are this close go in one batch, whatever lies between them


class Party(NamedTuple):
    """The waiting jobs of one user in one project."""

    burden: float
    lines: list[Line]


def parties(world: World) -> list[Party]:
    """In order, as are the lines of each."""

    def who(line: Line) -> tuple[str, str]:
        return line.shape.owner, line.shape.needs.project or ""

    waiting = [line for line in world.lines.values() if line.ready_count]
    waiting.sort(key=lambda line: (who(line), line.first().turn))
    found = [
        Party(world.ledger.shares.burden(lines[0].shape, world.now, world.scheduling), lines)
        for lines in (list(group) for _, group in groupby(waiting, who))
    ]
    return sorted(found, key=lambda party: (party.burden, party.lines[0].first().submission.number))


def turns(world: World, everyone: list[Party]) -> Iterator[tuple[Line, int]]:
    """Each line that some site has room for, and the most jobs that it may send now."""
    hopeful = [
        Party(burden, able)
        for burden, lines in everyone
        if (able := [line for line in lines if offers.with_room(world, line)])
    ]
    capped: set[str] = set()
    for at, (burden, lines) in enumerate(hopeful):
        lead = hopeful[at + 1].burden - burden if at + 1 < len(hopeful) else None
        for line, following in zip(lines, [*lines[1:], None], strict=True):
            most = min(line.ready_count, under_cap(world, line.shape))
            if most < 1:
                capped.add(line.shape.owner)  # or the user's small jobs would keep a large one out for ever
            if line.shape.owner in capped:
                continue
            room = sum(offer.room for offer in offers.with_room(world, line))
            if lead is not None:
                most = min(most, _fair_part(world, line, lead, rivals=len(hopeful) - at))
            if following:
                most = line.count_until(following.first().turn[0] + SAME_AGE_S, int(min(most, room)))
            if room and most:
                yield line, int(most)


def _fair_part(world: World, line: Line, lead: float, rivals: int) -> int:
    """Enough to draw level with the next party, and at least an equal part of the room."""
    bids = offers.with_room(world, line)
    room = sum(min(max(offer.startable, 0), offer.room) for offer in bids) or sum(each.room for each in bids)
    return math.ceil(max(room / rivals, lead / burden_of_one(line.shape, world.scheduling)))


def under_cap(world: World, shape: Shape) -> float:
    """How many more such jobs their owner may have at the sites."""
    caps, account = world.scheduling.for_user(shape.owner), world.ledger.shares.users[shape.owner]
    return min(
        caps.max_jobs - account.jobs if caps.max_jobs else math.inf,
        (caps.max_cpus - account.cpus) // shape.resources.cpus if caps.max_cpus else math.inf,
    )


def cap_reason(world: World, shape: Shape) -> str | None:
    if under_cap(world, shape) >= 1:
        return None
    caps, account = world.scheduling.for_user(shape.owner), world.ledger.shares.users[shape.owner]
    if caps.max_jobs and account.jobs >= caps.max_jobs:
        return (
            f"{shape.owner} has {plural(account.jobs, 'job')} at the sites, and `max_jobs` is {caps.max_jobs}"
        )
    return (
        f"it needs {plural(shape.resources.cpus, 'CPU')}, {shape.owner} has {account.cpus} at the sites, "
        f"and `max_cpus` is {caps.max_cpus}"
    )


def reserve(world: World, everyone: list[Party]) -> None:
    """A site with no queue of its own would give each CPU that comes free to a small job."""
    sites = [site for site in world.sites.values() if not site.record.has_queue]
    for site in sites:
        if site.reserved:
            line = world.lines.get(site.reserved.shape)
            if not line or not world.is_starving(line) or not _need_at(world, line, site.name):
                site.reserved = None
    provided_for = {site.reserved.shape for site in sites if site.reserved}
    for site in (site for site in sites if not site.reserved):
        for line in (line for party in everyone for line in party.lines):
            if line.shape not in provided_for and (need := _need_at(world, line, site.name)):
                if world.is_starving(line):
                    site.reserved = Reserved(line.shape, need)
                    provided_for.add(line.shape)
                break


def _need_at(world: World, line: Line, site: str) -> Amount | None:
    answer = line.answers.get(site)
    if not answer or not answer.offer or under_cap(world, line.shape) < 1:
        return None
    return Amount.of(answer.offer.candidate.layout)._replace(cpus=answer.offer.prospect.cpus)
