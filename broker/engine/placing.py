"""Send waiting jobs to the sites with room."""

from broker.engine import offers, ordering, packing, racing, sending
from broker.engine.line import Line
from broker.engine.recalling import end_waiting
from broker.engine.world import World
from broker.matching.ranking import share_out
from broker.model.records import Ending
from broker.model.states import Cause


def place(world: World) -> None:
    if not world.pools and not any(line.ready_count for line in world.lines.values()):
        ordering.reserve(world, [])
        return
    offers.look_around(world)
    for line in world.lines.values():
        if line.ready_count and line.refusals and not offers.could_ever_run(world, line):
            _give_up(world, line)
        if line.ready_count and line.unserved_since is None:
            line.unserved_since = world.now
    parties = ordering.parties(world)
    for line, most in ordering.turns(world, parties):
        if not line.shape.needs.pack:
            _serve(world, line, most)
    packing.tend(world)
    ordering.reserve(world, parties)


def _serve(world: World, line: Line, most: int) -> None:
    bids = offers.with_room(world, line)
    shares, turn = share_out(bids, most), world.turn
    while shares:
        offer, count = shares.pop(0)
        bids.remove(offer)
        site = world.sites[offer.site]
        if sending.is_uploading(world, site, line.shape):
            continue
        if line.shape.needs.race > 1:
            sent = racing.send(world, line, offer, count)
        else:
            sent = len(sending.send(world, line, offer, count))
        if sent:
            most -= sent
            site.last_turn, world.turn = turn + sent, max(world.turn, turn + sent)
            world.board.look_at(site, world.now)
        if sent < count:  # some are being moved away from there
            shares = share_out(bids, most)


def _give_up(world: World, line: Line) -> None:
    said = "; ".join(dict.fromkeys(f"{site}: {each.reason}" for (site, _), each in line.refusals.items()))
    for entry in line.entries():
        end_waiting(world, entry, Ending(Cause.REFUSED, said))
        line.set_ready(entry, entry.ready_count(world.now))
    line.refusals.clear()
    line.fits.clear()
