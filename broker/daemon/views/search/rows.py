"""Turn the entries of a page into rows."""

from collections.abc import Callable

from broker.daemon.views.jobs import _PRECEDENCE, JobViewer, to_datetime
from broker.daemon.views.search.page import Entry
from broker.daemon.views.search.timeline import run_time, timeline
from broker.engine.queries import Queries
from broker.model.ids import JobId
from broker.model.records import Job, Submission
from broker.model.search import Row, Span
from broker.model.sites import site_name_of
from broker.model.states import AT_GATEWAY, ON_THE_WAY, State
from broker.model.views import JobView
from broker.staging.urls import without_password

MAX_TEXT = 1000  # A name or a reason is cut to this many characters.
_PENDING = (State.WAITING, *sorted(ON_THE_WAY))


class RowMaker:
    def __init__(
        self, viewer: JobViewer, engine: Queries, annotate: Callable[[list[JobView]], None], now: float
    ) -> None:
        """`annotate` adds to the views what only the running daemon knows, such as a transfer's progress."""
        self._viewer, self._engine, self._annotate, self._now = viewer, engine, annotate, now

    def row(self, entry: Entry) -> Row:
        id, submission, records = entry.found
        is_array = id.member is None and submission.spec.array
        unfinished = self._engine.jobs(id) if is_array else []
        view = self._array(submission, records + unfinished) if is_array else self._viewer.one(entry.found)
        self._annotate([view])
        row = Row(
            id=view.id,
            name=_cut(view.name),
            owner=view.owner,
            labels=submission.spec.labels,
            state=view.state,
            reason=view.reason and _cut(view.reason),
            place="/".join(filter(None, (view.site, view.queue))),
            timelines=_timelines(entry),
            counts=view.counts,
        )
        if is_array:
            row.pending = _first_pending(submission, unfinished)
        elif view.state in _PENDING:
            row.pending = view.id
        if records and not is_array:
            row.ran_s, row.legs = run_time(records[0], self._now), records[0].legs
        return row

    def _array(self, submission: Submission, jobs: list[Job]) -> JobView:
        """Unlike `JobViewer`, this does not need all of the array's records."""
        state = next(state for state in _PRECEDENCE if state in submission.counts)
        sites = {job.attempt.site for job in jobs if job.attempts and job.state not in AT_GATEWAY}
        return JobView(
            id=str(submission.number),
            name=without_password(submission.spec.title),
            owner=submission.owner,
            state=state,
            reason=self._array_reason(submission, state, jobs),
            site=", ".join(sorted(set(map(site_name_of, sites)))) or None,
            submitted_at=to_datetime(submission.submitted_at),
            counts=submission.counts,
        )

    def _array_reason(self, submission: Submission, state: State, jobs: list[Job]) -> str | None:
        whole = JobId(submission.number)
        example = next((job for job in jobs if job.state is state), None)
        if example and (trouble := self._engine.site_trouble(example)):
            return trouble
        if waiting := submission.counts.get(State.WAITING):
            return f"{waiting:,} waiting: {self._engine.reason_at_gateway(whole, State.WAITING)}"
        if example:
            return example.reason
        if state in AT_GATEWAY:
            return self._engine.reason_at_gateway(whole, state)
        return submission.endings[state].reason if state in submission.endings else None


def _first_pending(submission: Submission, unfinished: list[Job]) -> str | None:
    for index in submission.unplaced.get(State.WAITING, ()):
        return str(submission.job_id(index))
    return next((str(job.id) for state in _PENDING for job in unfinished if job.state is state), None)


def _timelines(entry: Entry) -> list[list[Span]]:
    """The jobs of an array that has not reached any site are all alike, so one timeline stands for them."""
    submission = entry.found.submission
    records = {job.id.member or 0: job for job in entry.found.jobs}
    states = {index: job.state for index, job in records.items()} | {
        index: state
        for state, indices in submission.unplaced.items()
        for index in entry.sample
        if index in indices
    }
    timelines = [timeline(submission, states[index], records.get(index)) for index in entry.sample]
    return timelines if records or len(set(states.values())) > 1 else timelines[:1]


def _cut(text: str) -> str:
    return text if len(text) <= MAX_TEXT else text[: MAX_TEXT - 1] + "…"
