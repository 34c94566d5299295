"""Turns the outputs of jobs that are done into data sets, by renaming them at their site."""

from collections.abc import Awaitable, Callable, Sequence
from posixpath import normpath
from shlex import quote
from typing import NamedTuple

from msgspec.structs import replace

from broker.model.actions import Outcome, ResultRequest
from broker.model.data_sets import data_outputs, name_of
from broker.model.events import Delivery, Published
from broker.model.evidence import Place
from broker.model.records import Copy
from broker.model.spec import Output
from broker.model.spool import output_root
from broker.model.states import CopyState
from broker.remote.spool import script
from broker.staging.data_sets.site import Measure, SiteData

_MISSING = 70

Collect = Callable[[Sequence[ResultRequest]], Awaitable[tuple[Delivery, ...]]]


class _Move(NamedTuple):
    place: Place
    output: Output
    id: str
    attempt: str
    origin: str
    path: str


async def collect_and_publish(
    site: SiteData, owner: str, requests: Sequence[ResultRequest], collect: Collect
) -> tuple[Delivery, ...]:
    """Only a job whose other results have all been delivered publishes. Every step may be repeated."""
    moves = [move for each in requests if each.outcome is Outcome.DONE for move in _moves(site, owner, each)]
    if not moves:
        return await collect(requests)
    moves, faults = await _prepare(site, moves)
    requests = [replace(each, outcome=Outcome.FAILED) if each.place in faults else each for each in requests]
    deliveries = {
        each.place: replace(each, not_produced=(*each.not_produced, *faults.get(each.place, ())))
        for each in await collect(requests)
    }
    moves = [each for each in moves if _is_flawless(deliveries[each.place])]
    replies = await site.each([("data_publish", each.origin, each.path) for each in moves]) if moves else []
    for move, reply in zip(moves, replies, strict=True):
        delivery, name = deliveries[move.place], name_of(move.output.target)
        if measure := Measure.of(reply):
            copy = Copy(move.path, CopyState.WHOLE, measure.fingerprint)
            published = Published(move.id, name, measure.size, measure.files, copy)
            deliveries[move.place] = replace(delivery, published=(*delivery.published, published))
        else:
            problem = f"the data set {name} could not be published ({reply.stdout})"
            deliveries[move.place] = replace(delivery, problem=problem)
    return tuple(deliveries.values())


def _moves(site: SiteData, owner: str, request: ResultRequest) -> list[_Move]:
    moves = []
    for number, output in enumerate(data_outputs(request.spec)):
        id, attempt = (
            f"{request.place.token}-{request.place.slot}-{number}",
            f"{site.spool.path}/{request.directory}",
        )
        origin = f"{attempt}/{output_root(request.spec)}/{normpath(output.name)}"
        path = site.path_for(owner, id, name_of(output.target))
        moves.append(_Move(request.place, output, id, attempt, origin, path))
    return moves


async def _prepare(site: SiteData, moves: list[_Move]) -> tuple[list[_Move], dict[Place, list[str]]]:
    """Return the moves that can be made, and for each attempt the outputs that count as not produced."""
    replies = await site.each(
        [("data_prepare", each.attempt, each.origin, each.path) for each in moves],
        prelude=f"data_links={quote(script('data_links.sh'))}",
    )
    possible, faults = [], dict[Place, list[str]]()
    for move, reply in zip(moves, replies, strict=True):
        if not reply.status:
            possible.append(move)
        elif reply.status != _MISSING:
            faults.setdefault(move.place, []).append(f"{move.output.name} ({reply.stdout})")
        elif not move.output.optional:
            faults.setdefault(move.place, []).append(move.output.name)
    return possible, faults


def _is_flawless(delivery: Delivery) -> bool:
    return not (
        delivery.not_produced or delivery.problem or delivery.refusal or delivery.lagging or delivery.vanished
    )
