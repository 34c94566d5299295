"""A model of remote/scripts/spool.sh. Each function is one call to the site, and so is atomic."""

from broker.model.errors import UnavailableError
from broker.model.events import Delivery
from broker.model.evidence import Marker
from broker.model.native import Doubtful
from broker.model.records import Role
from broker.remote.spool_report import parse_report
from tests.engine.virtual import batch
from tests.engine.virtual.site import HELD, READY, Directory, Recalled


def receive(grid, site, upload):
    allocation, attempts = upload.allocation, {each.place: each for each in upload.attempts}
    check_token_is_new(grid, site, allocation.token)
    site.allocations[allocation.token] = allocation
    is_whole = not grid.happens("cut-off upload")
    for place in map(allocation.place, range(1, allocation.tasks + 1)):
        directory = site.spool[place] = Directory(place, has_inputs=is_whole)
        if attempt := attempts.get(place):
            directory.job, directory.spec = attempt.job, attempt.spec
    if not is_whole:
        raise UnavailableError("the upload was cut off")
    issue_tickets(site, allocation)


def check_token_is_new(grid, site, token):
    grid.on_upload(site, token)
    if site.has_upload(token):
        raise UnavailableError("the directory exists")


def issue_tickets(site, allocation):
    for place in map(allocation.place, range(1, allocation.tasks + 1)):
        site.spool[place].ticket = HELD if allocation.role is Role.RACING else READY


def offer_to_pool(site, token):
    if not site.has_upload(token):
        raise UnavailableError("there is no such directory")
    site.offered.add(token)


def submit(grid, site, token):
    if not site.has_upload(token):
        return Doubtful("there is no such directory")
    outcome = site.receipts[token] = batch.submit(grid, site, site.allocations[token])
    return outcome


def report(grid, site, places):
    """Print what `spool_report` would, and read it with the real parser."""
    lines = []
    for place in places:
        lines += [f"attempt {place.token}/{place.slot}", *_visible_lines(grid, site.spool.get(place))]
    return parse_report("".join(f"{line}\n" for line in lines))


def _visible_lines(grid, directory):
    if not directory:
        return []
    if directory.claimed_at == grid.now and grid.happens("listing misses the ticket", directory):
        return []  # The directory was listed during the rename.
    if grid.now < directory.stale_until:
        return directory.stale
    if directory.record and directory.run.ended_at == grid.now and grid.happens("record read half-written"):
        return half_written(directory)
    return directory.report()


def half_written(directory):
    return directory.report()[:-1]


def inbox(grid, site):
    """Report the attempts that left a hint. The hint of an end stays until the record is visible too."""
    sightings = report(grid, site, site.hints)
    site.hints = {
        each.place: None
        for each in sightings
        if not each.record and (directory := site.spool.get(each.place)) and directory.has_end_hint
    }
    return tuple(each for each in sightings if each.place not in site.hints)


def recall(grid, site, names):
    for place, name in names:
        if (directory := site.spool.get(place)) and directory.ticket in (HELD, READY):
            directory.ticket = Recalled(name)
        elif directory and directory.run:
            grid.count("recall loses to the runner")
    return report(grid, site, [place for place, _ in names])


def choose(grid, site, places):
    for directory in filter(None, map(site.spool.get, places)):
        if directory.ticket == HELD:
            directory.ticket = READY
            grid.count("race decided")


def mark(site, markers):
    for place, marker in markers:
        if not (directory := site.spool.get(place)):
            continue
        if marker is Marker.CANCEL:
            directory.has_cancel_marker = True
        else:
            directory.has_suspend_marker = marker is Marker.SUSPEND


def send(grid, site, requests):
    if grid.happens("cut-off download"):
        return cut_off(requests)
    return tuple(deliver(grid, site, each) for each in requests)


def cut_off(requests):
    raise UnavailableError("the download was cut off")


def deliver(grid, site, request):
    if not (directory := site.spool.get(request.place)):
        return Delivery(request.place, vanished=True)
    if grid.happens("full disk at home"):
        return Delivery(request.place, problem="the disk is full")
    if grid.now < directory.outputs_at:
        return Delivery(request.place, lagging=True)
    if not request.superseded:
        grid.delivered[request.job] = directory.run
    return Delivery(request.place)


def sweep(grid, site, tokens, places):
    """Remove these uploads and attempts. Return the tokens of the uploads that could not be removed."""
    if grid.happens("failed clean-up"):
        return set(tokens)
    site.swept.update(tokens)
    remove(site, [place for place in site.spool if place.token in tokens or place in places])
    site.hints = {place: None for place in site.hints if place.token not in tokens}
    return set()


def remove(site, places):
    """A job that still runs in a removed directory no longer sees its markers."""
    for directory in map(site.spool.pop, places):
        directory.has_cancel_marker = directory.has_suspend_marker = False


def revoke_tickets(site, tokens):
    for place, directory in site.spool.items():
        if place.token in tokens and directory.ticket in (HELD, READY):
            directory.ticket = Recalled("stray")
