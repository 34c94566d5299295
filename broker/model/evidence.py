"""These types hold what a site's spool reveals about one attempt: its ticket, heartbeat and exit record."""

from enum import StrEnum
from typing import NamedTuple

from msgspec import Struct


class Place(NamedTuple):
    """An attempt's directory at its site is SPOOL/token/slot."""

    token: str
    slot: int


class Stop(StrEnum):
    """The runner ended a job, or never began it, for one of these reasons."""

    CANCEL = "cancel"
    TIME = "time"
    SIGNAL = "signal"  # The runner itself was signalled, and only the scheduler knows why.
    SETUP = "setup"  # The job's directory, streams or limits could not be set up.
    SOFTWARE = "software"  # The site's set-up commands failed.


class ExitRecord(Struct, frozen=True, omit_defaults=True):
    code: int
    signal: str | None = None
    stop: Stop | None = None
    detail: str = ""
    memory_kills: int = 0
    disk_full: bool = False
    warned: bool = False  # The job was sent its signal before the time limit.
    unfinished: bool = False  # The job's `continue_until` file is missing, or it is `requeued`.
    requeued: bool = False  # The job has asked the scheduler to run it again.
    shared_directory: str = ""  # The job has submitted native jobs from this directory at the site.
    walltime_s: float | None = None
    cpu_s: float | None = None
    peak_memory_bytes: int | None = None


class AttemptStatus(Struct, frozen=True):
    """This is one reading of an attempt's directory. If no field is set, the ticket can still be claimed."""

    place: Place
    claimed_by: str | None = None  # The allocation with this native id has claimed the ticket.
    recalled_as: str | None = None  # A daemon has recalled the ticket by renaming it to this name.
    vanished: bool = False  # There is no ticket under any name.
    host: str | None = None
    heartbeat: str = ""  # The value keeps changing while the runner lives.
    record: ExitRecord | None = None
    claimant: str | None = None  # This is the claiming allocation's token, a pilot's for a packed attempt.
    suspended: bool = False  # The daemon's suspend marker is present.
    waiting: bool = False  # The ticket is held for a race, and its allocation is ready to start.
    over: bool = False  # The slot is a pilot's own, and the pilot has ended.


class Marker(StrEnum):
    """A marker is the daemon's instruction to a runner."""

    RUN = "run"
    SUSPEND = "suspend"
    CANCEL = "cancel"
