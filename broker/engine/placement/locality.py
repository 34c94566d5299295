"""Work out what a site lacks of a job's data and software, and how long it would take to bring."""

from collections.abc import Iterable, Sequence
from itertools import islice, takewhile
from typing import NamedTuple

from msgspec.structs import replace

from broker.engine.state.shape_queue import ShapeQueue
from broker.engine.state.site import Site
from broker.engine.state.world import World
from broker.matching.history import TYPICAL_BYTES_PER_S
from broker.matching.ranking import Offer
from broker.model.ids import JobId
from broker.model.placeholders import fill_in
from broker.model.records import DataSet
from broker.model.resources import Freight, Shape
from broker.model.sites import site_name_of
from broker.model.states import CopyState, Health


class Missing(NamedTuple):
    size: int
    seconds: float


def missing_at(world: World, site: Site, shape: Shape, data_sets: Iterable[DataSet]) -> Missing:
    """Past times say nothing for a shape with large parts, because the site may have kept those since."""
    if not (shape.environment or shape.data_sets or any(each.size for each in shape.freight)):
        return Missing(0, world.history.transfer_s(shape, site.name))
    arriving = {each.key for upload in site.uploads.values() for each in _freight(upload.shape)}
    size = begun = 0
    for each in _freight(shape):
        if "://" in each.key:  # The key names the server or site that the input comes from.
            size += each.size * (each.key != f"site://{site.settings.title}")
        elif each.key not in site.cached_inputs and each.key not in arriving:
            size += each.size
    for data_set in (each for each in data_sets if not each.is_whole_at(site.name)):
        size += data_set.size
        begun += data_set.size * (site.name in data_set.copies)
    # A copy that has been begun is half made on average.
    return Missing(size, (size - begun / 2) / (site.record.bytes_per_s or TYPICAL_BYTES_PER_S))


def _freight(shape: Shape) -> tuple[Freight, ...]:
    return (*shape.freight, shape.environment) if shape.environment else shape.freight


def awaited_at(world: World, site: Site, shape: Shape) -> tuple[str, ...]:
    """Name the data sets and the environment that an upload of this shape has to bring first."""
    named, environment = world.data_sets.named, shape.environment
    lacked = (
        name
        for name in shape.data_sets
        if not ((data_set := named.get((shape.owner, name))) and data_set.is_whole_at(site.name))
    )
    return (
        (*lacked, environment.key)
        if environment and environment.key not in site.cached_inputs
        else (*lacked,)
    )


def data_sets_of(world: World, shape: Shape, job: JobId | None) -> tuple[DataSet, ...]:
    """Return those of a job's data sets that exist. Without a job, names with placeholders are left out."""
    names: Iterable[str] = shape.data_sets
    if job and _varies(shape):
        names = (fill_in(name, world.submissions[job.number].submission.spec, job) for name in names)
    return tuple(filter(None, (world.data_sets.named.get((shape.owner, name)) for name in names)))


def _varies(shape: Shape) -> bool:
    return any("{" in name for name in shape.data_sets)


def next_data_sets(world: World, shape_queue: ShapeQueue) -> tuple[DataSet, ...]:
    """Where each job has data sets of its own, the offers are made for the job that is next in line."""
    has_next = shape_queue.ready and _varies(shape_queue.shape)
    job = next(shape_queue.first().ready_for(""), None) if has_next else None
    return data_sets_of(world, shape_queue.shape, job)


def count_alike(world: World, shape_queue: ShapeQueue, most: int) -> int:
    """Count the next jobs that the present offers hold for, because their data is at the same sites."""
    if not shape_queue.ready or not _varies(shape_queue.shape):
        return most

    def holders(data_sets: Iterable[DataSet]) -> list[set[str]]:
        return [set(filter(each.is_whole_at, each.copies)) for each in data_sets]

    assumed, jobs = holders(shape_queue.data_sets), islice(shape_queue.first().ready_for(""), most)
    alike = takewhile(lambda job: holders(data_sets_of(world, shape_queue.shape, job)) == assumed, jobs)
    return sum(1 for _ in alike)


def out_of_reach(world: World, data_sets: Iterable[DataSet]) -> str | None:
    """Say which data set can neither be used nor copied now. A drained site can still be copied from."""
    for data_set in data_sets:
        holders = [name for name, copy in data_set.copies.items() if copy.state is CopyState.WHOLE]
        sites = filter(None, map(world.sites.get, holders))
        if holders and not any(s.health is Health.UP and s.settings.admits(data_set.owner) for s in sites):
            where = " and ".join(map(site_name_of, holders))
            return f"the data set {data_set.name} is only at {where}, which you are not connected to"
    return None


def without_needless_copies(world: World, shape_queue: ShapeQueue, offers: Sequence[Offer]) -> list[Offer]:
    """Take the room from sites that lack data, if even the last ready job does better to wait elsewhere.

    Waits are only guesses, so no job waits at the gateway for longer than the transfer that it saves.
    """
    if not shape_queue.ready or not any(each.prospect.missing_bytes for each in offers):
        return list(offers)
    behind, shunned = shape_queue.ready_count - 1, shape_queue.first().shunned()

    def order_of_last(offer: Offer) -> tuple[float, ...]:
        first = offer.prospect
        return offer.order(
            first._replace(startable=first.startable - behind, gaps=max(first.gaps - behind, 0))
        )

    known = (each.offer for each in shape_queue.cached_offers.values() if each.offer)
    if not (
        best := min((each for each in known if each.site not in shunned), key=order_of_last, default=None)
    ):
        return list(offers)
    waited_s, to_beat = world.now - (shape_queue.unserved_since or world.now), order_of_last(best)

    def is_needless(offer: Offer) -> bool:
        saves_time = offer.prospect.transfer_s - best.prospect.transfer_s > waited_s
        return saves_time and offer.order(offer.prospect) > to_beat

    return [replace(each, room=0) if is_needless(each) else each for each in offers]
