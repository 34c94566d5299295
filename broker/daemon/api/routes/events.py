"""Routes that stream changes as they are committed: waits for jobs, and the log of events."""

from collections import Counter
from collections.abc import AsyncGenerator
from itertools import chain, islice
from typing import Annotated

from msgspec import Meta
from msgspec.structs import replace

from broker.daemon.api.router import Routes
from broker.daemon.context import Daemon
from broker.daemon.views.jobs import transition
from broker.model.callers import Caller
from broker.model.ids import JobId
from broker.model.states import State
from broker.model.views import ControlRequest, Progress, Transfer, Transition
from broker.store import queries

routes = Routes()

TRANSFER_NEWS_S = 0.5
MOST_HELD = 20
RECENT, PAGE = 50, 1000


@routes.post("/v1/waits")
async def wait_for_jobs(
    daemon: Daemon, caller: Caller, body: ControlRequest
) -> AsyncGenerator[Progress, None]:
    """A line at once, one for each change, and a last one when all the jobs have ended."""
    named = dict.fromkeys(await daemon.store.read(queries.resolve, body.ids, caller))
    ids = [each for each in named if each.member is None or JobId(each.number) not in named]
    with daemon.loop.notifier.subscribe([each.number for each in ids]) as subscription:
        counts = await daemon.store.read(queries.counts, ids)
        last = None
        while not last or not last.finished:
            total: Counter[State] = Counter()
            for each in counts.values():
                total.update(each)
            held = _held(daemon, ids) if State.HELD in total else []
            progress = Progress(
                dict(total), all(state.is_final for state in total), _transfers(daemon, named), held
            )
            if progress != last:
                yield (last := progress)
            staging = State.STAGING_IN in total or State.STAGING_OUT in total
            if not progress.finished and (
                changed := await subscription.wait(TRANSFER_NEWS_S if staging else None)
            ):
                counts |= await daemon.store.read(
                    queries.counts, [each for each in ids if each.number in changed]
                )


def _held(daemon: Daemon, ids: list[JobId]) -> list[str]:
    """Jobs that are held for the same reason share one line."""
    reasons: dict[str | None, JobId] = {}
    for job in chain.from_iterable(map(daemon.loop.queries.forced_holds, ids)):
        reasons.setdefault(job.reason, job.id)
    return [f"job {job} is held: {reason}" for reason, job in islice(reasons.items(), MOST_HELD)]


def _transfers(daemon: Daemon, ids: dict[JobId, None]) -> list[Transfer]:
    return [
        replace(transfer)
        for transfer in daemon.agents.staging.transfers
        if any(job in ids or JobId(job.number) in ids for job in map(JobId.parse, transfer.jobs))
    ]


@routes.get("/v1/events")
async def list_events(
    daemon: Daemon,
    caller: Caller,
    after: Annotated[int, Meta(ge=0, lt=2**62)] | None = None,
    follow: bool = False,
    id: tuple[str, ...] = (),
) -> AsyncGenerator[Transition | None, None]:
    """The log of transitions after a sequence number; without one, the last 50. Blank lines mean nothing."""
    ids = set(await daemon.store.read(queries.resolve, id, caller))
    numbers = {each.number for each in ids}
    with daemon.loop.notifier.subscribe(numbers) as subscription:
        yield None
        while True:
            limit = RECENT if after is None and not any(each.member is not None for each in ids) else PAGE
            after = after if limit == RECENT else after or 0
            entries = await daemon.store.read(queries.log_entries, numbers, after, limit, caller.scope)
            for seq, entry in entries:
                members = (each.member for each in ids if each.number == entry.job.number)
                if not ids or any(
                    m in (None, entry.job.member) or m in (entry.indices or ()) for m in members
                ):
                    yield transition(seq, entry)
            after = entries[-1][0] if entries else after or 0
            if len(entries) < PAGE:
                if not follow:
                    return
                await subscription.wait()
