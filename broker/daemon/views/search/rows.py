"""Turn the entries of a page into rows."""

from broker.daemon.views.search.entries import Entry
from broker.daemon.views.search.timeline import run_time, timeline
from broker.engine.queries import Queries
from broker.model.search import Row, Span
from broker.model.states import ON_THE_WAY, State
from broker.model.views import JobView

MAX_TEXT = 1000  # A name or a reason is cut to this many characters.
_PENDING = (State.WAITING, *sorted(ON_THE_WAY))


def row_of(entry: Entry, view: JobView, engine: Queries, now: float) -> Row:
    row = Row(
        id=view.id,
        name=_cut(view.name),
        owner=view.owner,
        labels=view.labels,
        state=view.state,
        reason=view.reason and _cut(view.reason),
        place="/".join(filter(None, (view.site, view.queue))).replace(",", ", "),
        timelines=_timelines(entry),
        counts=view.counts,
    )
    if view.counts:
        row.pending = _first_pending(entry, engine)
        if view.state is not State.WAITING and (waiting := view.counts.get(State.WAITING)):
            row.reason = _cut(f"{waiting:,} waiting: {engine.reason_at_gateway(entry.id, State.WAITING)}")
        return row
    row.pending = view.id if view.state in _PENDING else None
    if record := entry.sample[entry.id.member or 0]:
        row.ran_s, row.legs = run_time(record, now), record.legs
    return row


def _first_pending(entry: Entry, engine: Queries) -> str | None:
    for index in entry.submission.unplaced.get(State.WAITING, ()):
        return str(entry.submission.job_id(index))
    unfinished = engine.jobs(entry.id)
    return next((str(job.id) for state in _PENDING for job in unfinished if job.state is state), None)


def _timelines(entry: Entry) -> list[list[Span]]:
    """The jobs of an array that has not reached any site are all alike, so one timeline stands for them."""
    submission = entry.submission
    timelines = [
        timeline(submission, state, record)
        for index, record in entry.sample.items()
        for state in ([record.state] if record else submission.unplaced)
        if record or index in submission.unplaced[state]
    ]
    are_alike = not any(entry.sample.values()) and len(submission.counts) == 1
    return timelines[:1] if are_alike else timelines


def _cut(text: str) -> str:
    return text if len(text) <= MAX_TEXT else text[: MAX_TEXT - 1] + "…"
