"""What the hook is told: which entries of the log call it, and who asked for mail about each."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import Connection

from broker.daemon.identity import account_name
from broker.daemon.views.jobs import JobViewer, to_datetime
from broker.model.ids import JobId
from broker.model.records import LogEntry, Submission
from broker.model.sites import site_name_of
from broker.model.states import State
from broker.model.views import JobView
from broker.store import queries
from broker.store.store import Store

NO_HOOK = (
    "the job asks for mail, and none is sent without a hook; set [hooks] on_end, as docs/workflows.md shows"
)


class HookEvent(Struct, kw_only=True):
    seq: int  # A repeated call has the same number.
    event: Literal["start", "end"]
    job: JobView
    indices: str | None  # This is set when several unplaced jobs of an array end together.
    directory: str
    labels: dict[str, str]
    mail_to: tuple[str, ...]
    array: dict[State, int] | None = None  # The last job of an array tells how they all ended.

    def variables(self) -> dict[str, str]:
        job = self.job
        facts = {
            "EVENT": self.event,
            "SEQ": self.seq,
            "JOB_ID": job.id,
            "JOB_NAME": job.name,
            "INDICES": self.indices,
            "OWNER": account_name(job.owner),
            "STATE": job.state,
            "REASON": job.reason,
            "EXIT_CODE": job.exit_code,
            "SITE": job.site,
            "DIRECTORY": self.directory,
            "MAIL_TO": ",".join(self.mail_to),
            "ARRAY_COUNTS": ", ".join(f"{count} {state}" for state, count in (self.array or {}).items()),
        }
        # The kernel limits a variable's length, so long values are cut. The hook's stdin has them whole.
        texts = {name: "" if fact is None else str(fact)[:16000] for name, fact in facts.items()}
        return {f"BROKER_{name}": text.replace("\0", "") for name, text in texts.items()}


async def hook_events(
    store: Store, viewer: JobViewer, entries: Sequence[tuple[int, LogEntry]]
) -> list[HookEvent]:
    wanted = [(seq, entry) for seq, entry in entries if entry.state.is_final or entry.state is State.RUNNING]
    if not wanted:
        return []
    records, closing = await store.read(_look_up, [entry for _, entry in wanted])
    found = []
    for (seq, entry), record in zip(wanted, records, strict=True):
        submission = record.submission
        if entry.state is State.RUNNING:
            mail_to = _mail_at_start(record, entry)
        else:
            mail_to = _mail_at_end(submission, entry, seq in closing)
        if mail_to or entry.state.is_final:
            job = _as_it_was(viewer.one(record), entry)
            found.append(
                HookEvent(
                    seq=seq,
                    event="end" if entry.state.is_final else "start",
                    job=job,
                    indices=str(entry.indices) if entry.indices else None,
                    directory=submission.spec.directory,
                    labels=job.labels,
                    mail_to=mail_to,
                    array=submission.counts if submission.spec.array and seq in closing else None,
                )
            )
    return found


def _look_up(connection: Connection, entries: list[LogEntry]) -> tuple[list[queries.Found], set[int]]:
    """Return the jobs' records, and the numbers of the log entries with which a submission ended."""
    ids = [JobId(each.job.number, next(iter(each.indices))) if each.indices else each.job for each in entries]
    records = queries.find(connection, ids)
    ended = {record.id.number for record in records if not record.submission.is_live}
    return records, {queries.log_entries(connection, [number], None, 1)[0][0] for number in ended}


def _as_it_was(view: JobView, entry: LogEntry) -> JobView:
    """Show the job as it was at this entry, because it may have ended or been retried since."""
    view = replace(
        view,
        id=str(entry.job),
        state=entry.state,
        reason=entry.reason,
        site=entry.site and site_name_of(entry.site),
    )
    if entry.state is State.RUNNING:
        return replace(view, cause=None, exit_code=None, ended_at=None)
    return replace(view, ended_at=to_datetime(entry.time))


def _mail_at_start(record: queries.Found, entry: LogEntry) -> tuple[str, ...]:
    """Mail goes out once for an array, and not when a job is resumed."""
    submission, notice = record.submission, record.submission.spec.notice
    if not notice or not notice.on_start or (entry.job.member or 0) != next(iter(submission.indices)):
        return ()
    begins = any(attempt.started_at == entry.time for job in record.jobs for attempt in job.attempts)
    return notice.addresses or (account_name(submission.owner),) if begins else ()


def _mail_at_end(submission: Submission, entry: LogEntry, is_last: bool) -> tuple[str, ...]:
    """Mail goes out once for an array, which counts as done only if all its jobs are."""
    notice, is_array = submission.spec.notice, submission.spec.array is not None
    if not notice or (is_array and not is_last):
        return ()
    done = set(submission.counts if is_array else [entry.state]) == {State.DONE}
    addresses = notice.addresses or (account_name(submission.owner),)
    return addresses if (notice.on_done if done else notice.on_failure) else ()
