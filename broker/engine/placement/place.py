"""Send waiting jobs to the sites with room."""

from broker.engine.lifecycle.recall import end_waiting
from broker.engine.placement import offers, pilot_pool, priority, race, start_upload
from broker.engine.state.shape_queue import ShapeQueue
from broker.engine.state.world import World
from broker.matching.ranking import share_out
from broker.model.records import Ending
from broker.model.states import Cause


def place(world: World) -> None:
    if not world.pools and not any(line.ready_count for line in world.lines.values()):
        priority.reserve(world, [])
        return
    offers.look_around(world)
    for line in world.lines.values():
        if line.ready_count and line.refusals and not offers.could_ever_run(world, line):
            _give_up(world, line)
        if line.ready_count and line.unserved_since is None:
            line.unserved_since = world.now
    parties = priority.parties(world)
    for line, most in priority.turns(world, parties):
        if not line.shape.needs.pack:
            _serve(world, line, most)
    pilot_pool.tend(world)
    priority.reserve(world, parties)


def _serve(world: World, line: ShapeQueue, most: int) -> None:
    bids = offers.with_room(world, line)
    shares, turn = share_out(bids, most), world.turn
    while shares:
        offer, count = shares.pop(0)
        bids.remove(offer)
        site = world.sites[offer.site]
        if start_upload.is_uploading(world, site, line.shape):
            continue
        if line.shape.needs.race > 1:
            sent = race.send(world, line, offer, count)
        else:
            sent = len(start_upload.send(world, line, offer, count))
        if sent:
            most -= sent
            site.last_turn, world.turn = turn + sent, max(world.turn, turn + sent)
            world.board.look_at(site, world.now)
        if sent < count:  # some are being moved away from there
            shares = share_out(bids, most)


def _give_up(world: World, line: ShapeQueue) -> None:
    said = "; ".join(dict.fromkeys(f"{site}: {each.reason}" for (site, _), each in line.refusals.items()))
    for entry in line.entries():
        end_waiting(world, entry, Ending(Cause.REFUSED, said))
        line.set_ready(entry, entry.ready_count(world.now))
    line.refusals.clear()
    line.fits.clear()
