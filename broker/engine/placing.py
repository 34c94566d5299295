"""Send waiting jobs to the sites with room."""

from broker.engine import offers
from broker.engine.line import Line, Match
from broker.engine.recalling import end_waiting
from broker.engine.site import WHOLE_SITE, Site
from broker.engine.world import World
from broker.matching.ranking import Offer, share_out
from broker.model.actions import Parcel, Upload
from broker.model.evidence import Place
from broker.model.placeholders import expand
from broker.model.records import Allocation, Attempt, Ending, Job
from broker.model.states import Cause, State

MAX_UPLOADS = 4
GATHER_S = 1  # jobs gather behind an upload of their shape for this long, and then go as one array


def place(world: World) -> None:
    waiting = [line for line in world.lines.values() if line.ready_count]
    for line in sorted(waiting, key=lambda line: line.first().turn):
        bids, match = offers.gather(world, line)
        line.match = match
        if line.refusals and offers.fits_nowhere(match):
            _give_up(world, line)
            continue
        shares, turn = share_out(bids, line.ready_count), world.turn
        while shares:
            offer, count = shares.pop(0)
            bids.remove(offer)
            if _is_uploading(world, world.sites[offer.site], line):
                continue
            world.sites[offer.site].last_turn = turn + count
            world.turn = max(world.turn, turn + count)
            if _send(world, line, match, offer, count) < count:  # some are being moved away from there
                shares = share_out(bids, line.ready_count)


def _give_up(world: World, line: Line) -> None:
    said = "; ".join(dict.fromkeys(f"{site}: {each.reason}" for (site, _), each in line.refusals.items()))
    for entry in line.entries():
        end_waiting(world, entry, Ending(Cause.REFUSED, said))
    line.refusals.clear()
    line.fits.clear()


def forget_old_refusals(world: World) -> None:
    for line in world.lines.values():
        for site, queue in [key for key, refusal in line.refusals.items() if refusal.until <= world.now]:
            del line.refusals[site, queue]
            line.fits.pop(site, None)


def _is_uploading(world: World, site: Site, line: Line) -> bool:
    """Slow uploads have an allowance of their own, so that small jobs pass them."""
    alike = sum(bool(other.shape.freight) == bool(line.shape.freight) for other in site.uploads.values())
    return alike >= MAX_UPLOADS or any(
        other.shape == line.shape and world.now - other.created_at < GATHER_S
        for other in site.uploads.values()
    )


def _send(world: World, line: Line, match: Match, offer: Offer, count: int) -> int:
    site, queue = world.sites[offer.site], offer.candidate.queue.name
    picked = line.pick(site.name, count)
    if not picked:
        return 0
    jobs = [world.materialise(entry, job_id) for entry, job_id in picked]
    allocation = Allocation(
        token=world.random_name(),
        site=site.name,
        queue=queue,
        shape=line.shape,
        layout=offer.candidate.layout,
        tasks=len(jobs),
        created_at=world.now,
        avoid_hosts=_hosts_to_avoid(site, offer, jobs),
    )
    world.open(allocation)
    site.uploads[allocation.token] = allocation
    parcels = []
    for slot, ((entry, _), job) in enumerate(zip(picked, jobs, strict=True), 1):
        place = Place(allocation.token, slot)
        job.attempts.append(Attempt(site=site.name, queue=queue, place=place, placed_at=world.now))
        job.shuns = job.cause = None
        world.join(job)
        world.move(job, State.STAGING_IN, f"its files are on their way to {site.name}")
        entry.match = match
        parcels.append(Parcel(place, job.id, expand(entry.submission.spec, job.id)))
    for entry in {entry for entry, _ in picked}:
        line.set_ready(entry, entry.ready_count(world.now))
    world.save_allocation(allocation)
    world.actions.append(Upload(site.name, allocation, tuple(parcels)))
    return len(jobs)


def _hosts_to_avoid(site: Site, offer: Offer, jobs: list[Job]) -> tuple[str, ...]:
    """Those with strikes, and those on which these jobs have failed before, as long as others remain."""
    shunned = set(site.avoided) - {WHOLE_SITE}
    failed_on = {each.host for job in jobs for each in job.attempts if each.site == site.name}
    if not shunned and not failed_on:
        return ()
    names = {machine.name for machine in offer.candidate.machines}
    for hosts in (names & (shunned | failed_on), names & shunned):
        if len(names - hosts) >= offer.candidate.layout.nodes:
            return tuple(sorted(hosts))
    return ()
