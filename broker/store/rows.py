"""Turn records into rows, and back."""

from typing import Any

import msgspec
from msgspec import Struct
from sqlalchemy import Row

from broker.model.amendments import Amendment
from broker.model.indices import Indices
from broker.model.records import Ending, Job, Submission
from broker.model.sites import site_name_of
from broker.model.spec import JobSpec
from broker.model.states import AT_GATEWAY, Cause, State

_SENT_BACK = (Cause.TAKEN_BACK, Cause.DROPPED, Cause.REFUSED)


class Progress(Struct, omit_defaults=True):
    """The part of a submission that changes."""

    counts: dict[State, int]
    unplaced: dict[State, Indices] = {}
    endings: dict[State, Ending] = {}
    awaiting: list[Indices] = []
    manifests: tuple[tuple[str, Indices], ...] = ()
    amendments: tuple[tuple[Amendment, Indices], ...] = ()
    ended_at: float | None = None


def to_json(record: Struct) -> str:
    return msgspec.json.encode(record).decode()


def job_row(job: Job) -> dict[str, object]:
    site = site_of(job)
    return {
        "number": job.id.number,
        "member": job.id.member or 0,
        "state": job.state,
        "record": to_json(job),
        "site": site,
        "cause": job.cause,
        "started_at": job.attempt.started_at if site else None,
    }


def site_of(job: Job) -> str | None:
    """Return the site where the job is or has ended. A job that came back without starting has none."""
    if not job.attempts or job.state in AT_GATEWAY:
        return None
    attempt = job.attempt
    is_back = not attempt.started_at and attempt.ending and attempt.ending.cause in _SENT_BACK
    return None if is_back else site_name_of(attempt.site)


def submission_row(submission: Submission) -> dict[str, object]:
    progress = Progress(*(getattr(submission, name) for name in Progress.__struct_fields__))
    return {
        "number": submission.number,
        "owner": submission.owner,
        "key": submission.key,
        "submitted_at": submission.submitted_at,
        "live": submission.is_live,
        "progress": to_json(progress),
    }


def read_submission(row: Row[Any]) -> Submission:
    return Submission(
        number=row.number,
        owner=row.owner,
        key=row.key,
        submitted_at=row.submitted_at,
        spec=msgspec.json.decode(row.spec, type=JobSpec),
        **msgspec.structs.asdict(msgspec.json.decode(row.progress, type=Progress)),
    )
