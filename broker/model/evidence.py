"""What the spool at a site says about one attempt."""

from enum import StrEnum
from typing import NamedTuple

from msgspec import Struct


class Place(NamedTuple):
    """An attempt's directory: SPOOL/token/slot."""

    token: str
    slot: int


class Stop(StrEnum):
    """Why the runner ended a job, or never began it."""

    CANCEL = "cancel"
    TIME = "time"
    SIGNAL = "signal"  # the runner itself was told to stop; only the scheduler knows why
    SETUP = "setup"  # the job's own directory, streams or limits
    SOFTWARE = "software"  # the site's set-up lines


class ExitRecord(Struct, frozen=True, omit_defaults=True):
    code: int
    signal: str | None = None
    stop: Stop | None = None
    detail: str = ""
    memory_kills: int = 0
    disk_full: bool = False
    warned: bool = False  # it was sent its signal before the time limit
    unfinished: bool = False  # it has a file to continue until, and that is not there; or it is `requeued`
    requeued: bool = False  # it has asked the scheduler to run it again
    shared_directory: str = ""  # its directory at the site, if it has submitted native jobs from there
    walltime_s: float | None = None
    cpu_s: float | None = None


class Sighting(Struct, frozen=True):
    """With no field set, the ticket is still there to be claimed."""

    place: Place
    claimed_by: str | None = None  # the native id of the allocation that won the ticket
    recalled_as: str | None = None  # the name under which a daemon won it
    vanished: bool = False  # there is no ticket under any name
    host: str | None = None
    heartbeat: str = ""  # changes while the runner lives
    record: ExitRecord | None = None
    claimant: str | None = None  # that allocation's token: a pilot's, for a packed attempt
    suspended: bool = False  # our marker is there
    waiting: bool = False  # the ticket is held, and its allocation is ready for it
    over: bool = False  # it is a pilot's own slot, and the pilot has ended


class Marker(StrEnum):
    """What the daemon tells a runner."""

    RUN = "run"
    SUSPEND = "suspend"
    CANCEL = "cancel"
