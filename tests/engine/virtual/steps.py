"""What daemon/sites/agent.py, remote/scheduler.py and spool.sh do for each action.

Each is a generator that yields between two calls to the site: anything may happen there, and the rest may
never be done. It returns the event that answers the action.
"""

from msgspec.structs import replace

from broker.model import events
from broker.model.evidence import Marker, Sighting
from broker.model.native import Accepted, Doubtful, Phase
from broker.model.records import Role
from tests.engine.virtual import batch
from tests.engine.virtual.site import HELD, READY, Directory, Recalled


def _failure(action, reason):
    return events.ActionFailed(action.site, action, reason)


def upload(universe, site, action):
    yield from ()
    make_directory(site, action.allocation)
    return receive(universe, site, action, whole=not universe.happens("cut-off upload"))


def make_directory(site, allocation):
    assert allocation.token not in site.allocations, "an upload was repeated"


def receive(universe, site, action, whole):
    allocation, parcels = action.allocation, {parcel.place: parcel for parcel in action.attempts}
    site.allocations[allocation.token] = allocation
    for place in map(allocation.place, range(1, allocation.tasks + 1)):
        directory = site.spool[place] = Directory(place, has_inputs=whole)
        if parcel := parcels.get(place):
            directory.job, directory.spec = parcel.job, parcel.spec
    return issue_tickets(site, action) if whole else _failure(action, "the upload was cut off")


def issue_tickets(site, action):
    allocation = action.allocation
    for place in map(allocation.place, range(1, allocation.tasks + 1)):
        site.spool[place].ticket = HELD if allocation.role is Role.RACING else READY
    return events.Uploaded(action.site, allocation.token)


def submit(universe, site, action):
    allocation, token = action.allocation, action.allocation.token
    outcome = None
    if allocation.role is Role.BUNDLE:
        site.offered.add(token)
        outcome = Accepted(("",) * allocation.tasks)
    elif allocation.doubts:
        outcome = yield from _earlier_outcome(universe, site, allocation)
    if not outcome:
        outcome = site.receipts[token] = batch.submit(universe, site, allocation)
    return events.SubmitAnswered(action.site, token, outcome)


def _earlier_outcome(universe, site, allocation):
    receipt = site.receipts.get(allocation.token)
    if receipt and not isinstance(receipt, Doubtful):
        return receipt
    yield
    ids = {job.task: job.id for job in _listing(universe, site) if job.name == allocation.token}
    if ids:
        return Accepted(tuple(ids.get(task, "") for task in range(1, allocation.tasks + 1)))
    yield
    return None


def _listing(universe, site):
    return () if universe.happens("empty listing") else batch.listing(site)


def report(universe, site, places):
    return tuple(sight(universe, site, place) for place in places)


def sight(universe, site, place):
    directory = site.spool.get(place)
    if not directory:
        return Sighting(place, vanished=True)
    if directory.claimed_at == universe.now and universe.happens("listing misses the ticket", directory):
        return Sighting(place, vanished=True)  # it was made during the rename
    if universe.now < directory.stale_until:
        return directory.stale
    if (
        directory.record
        and directory.run.ended_at == universe.now
        and universe.happens("record read half-written")
    ):
        return half_written(directory.sighting())
    return directory.sighting()


def half_written(sighting):
    return replace(sighting, record=None)


def poll(universe, site, action):
    listed = _listing(universe, site)
    yield
    sightings = report(universe, site, [each.place for each in action.attempts])
    yield
    return events.Polled(action.site, sightings, listed, batch.history(universe, site))


def recall(universe, site, action):
    yield from ()
    return events.Recalled(action.site, take_tickets(universe, site, action.names))


def take_tickets(universe, site, names):
    for place, name in names:
        if (directory := site.spool.get(place)) and directory.ticket in (HELD, READY):
            directory.ticket = Recalled(name)
        elif directory and directory.run:
            universe.count("recall loses to the runner")
    return report(universe, site, [place for place, _ in names])


def choose(universe, site, action):
    yield from ()
    for directory in filter(None, map(site.spool.get, action.places)):
        if directory.ticket == HELD:
            directory.ticket = READY
            universe.count("race decided")
    return events.Chosen(action.site, action.places)


def mark(universe, site, action):
    yield from ()
    markers = tuple((watched.place, marker) for watched, marker in action.markers)
    for place, marker in markers:
        if (directory := site.spool.get(place)) and directory.marker is not Marker.CANCEL:
            directory.marker = marker
    return events.Marked(action.site, markers)


def collect(universe, site, action):
    yield from ()
    if universe.happens("cut-off download"):
        return cut_off(action)
    return events.Collected(action.site, tuple(deliver(universe, site, each) for each in action.requests))


def cut_off(action):
    return _failure(action, "the download was cut off")


def deliver(universe, site, pickup):
    if not (directory := site.spool.get(pickup.place)):
        return events.Delivery(pickup.place, vanished=True)
    if universe.happens("full disk at home"):
        return events.Delivery(pickup.place, problem="the disk is full")
    if universe.now < directory.outputs_at:
        return events.Delivery(pickup.place, lagging=True)
    if not pickup.superseded:
        universe.home[pickup.job] = directory.run
    return events.Delivery(pickup.place)


def cancel(universe, site, action):
    sightings = take_tickets(universe, site, [(place, "pilot") for place in action.pilots])
    at_work = pilots_at_work(sightings)
    unclear = {each.place for each in sightings if each.claimed_by is None and not each.recalled_as}
    yield
    if site.cancel_problem or universe.happens("cancel fails"):
        return _failure(action, site.cancel_problem or "the cancel failed")
    places = action.places + action.pilots
    spared = {
        task.id: task.place for task in site.live() if task.place in unclear and task.phase is Phase.RUNNING
    }
    ids = ids_of(site, set(places) - {each.place for each in at_work})
    batch.cancel(universe, site, [id for id in ids if id not in spared])
    at_work += tuple(Sighting(place, id) for id, place in spared.items())
    return events.Cancelled(action.site, places, at_work)


def pilots_at_work(sightings):
    return tuple(each for each in sightings if each.claimed_by is not None and not each.over)


def ids_of(site, places):
    return [job.id for job in batch.listing(site) if (job.name, job.task) in places]


def sweep(universe, site, action):
    yield from ()
    if universe.happens("failed clean-up"):
        return events.Swept(action.site, (), action.tokens)
    site.swept.update(action.tokens)
    for place in [place for place in site.spool if place.token in action.tokens or place in action.places]:
        site.spool.pop(place).marker = Marker.RUN
    return events.Swept(action.site, action.tokens)


def disarm(site, known):
    """daemon/sites/orphans.py: take the tickets of the uploads that no record names."""
    for place, directory in site.spool.items():
        if place.token not in known and directory.ticket in (HELD, READY):
            directory.ticket = Recalled("stray")
