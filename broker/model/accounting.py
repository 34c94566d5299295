"""One line of accounting, as the API gives it."""

from datetime import datetime

from msgspec import Struct

from broker.model.states import Cause, State


class AccountingLine(Struct, kw_only=True):
    """This is one run of a job, or a job that ended without having run."""

    job: int
    index: int | None  # A job outside an array has none.
    run: int  # A job's runs count from 1. The line of a job that never ran has 0.
    user: str
    project: str | None
    name: str
    state: State  # This is the job's state now, and `cause` is that of this run's end.
    cause: Cause | None
    exit_code: int | None = None
    site: str | None = None
    community: str | None = None  # The job ran under this community account.
    queue: str | None = None
    native_id: str | None = None
    submitted_at: datetime
    started_at: datetime | None = None
    ended_at: datetime
    walltime_s: float | None = None
    cpu_s: float | None = None
    peak_memory_bytes: int | None = None
    core_hours: float | None = None
    gpu_hours: float | None = None
    cost: float | None = None
