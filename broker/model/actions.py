"""What the engine asks to have done at a site. Each action is answered by exactly one event."""

from enum import StrEnum

from msgspec import Struct

from broker.model.evidence import Marker, Place
from broker.model.ids import JobId
from broker.model.records import Allocation
from broker.model.spec import JobSpec, Output
from broker.model.spool import KEPT


class Action(Struct, frozen=True, tag=True):
    site: str


class Ancestors(Struct, frozen=True):
    """The jobs that one job has waited for, directly or through others."""

    whole: frozenset[int] = frozenset()  # submissions, with all their jobs
    members: frozenset[JobId] = frozenset()  # single jobs of arrays
    any_in_place: bool = False

    def __contains__(self, job: JobId) -> bool:
        return job.number in self.whole or job in self.members


class AttemptSpec(Struct, frozen=True):
    """One attempt, with its placeholders filled in."""

    place: Place
    job: JobId
    spec: JobSpec
    manifest: str | None = None  # of its snapshot
    ancestors: Ancestors = Ancestors()  # filled in by staging, since the engine forgets finished jobs
    requeues: int = 0  # earlier attempts that asked to go on, and whose files this one gets


class Upload(Action, frozen=True):
    allocation: Allocation
    attempts: tuple[AttemptSpec, ...]


class StopUpload(Action, frozen=True):
    """The one action without an answer: the upload gives it."""

    token: str


class Submit(Action, frozen=True):
    allocation: Allocation


class Watched(Struct, frozen=True):
    place: Place
    native_id: str | None


class Poll(Action, frozen=True):
    """List the scheduler's jobs, then read these attempts, then ask the history about those that are gone."""

    attempts: tuple[Watched, ...]
    age_s: int  # of the oldest


class Recall(Action, frozen=True):
    """Rename each ticket to the name given, and report who has it."""

    names: tuple[tuple[Place, str], ...]


class Choose(Action, frozen=True):
    """Open the tickets of these winners of races."""

    places: tuple[Place, ...]


class Mark(Action, frozen=True):
    markers: tuple[tuple[Watched, Marker], ...]


class Outcome(StrEnum):
    """How an attempt ended, as far as that decides what its results may replace."""

    DONE = "done"
    CONTINUED = "continued"  # a checkpoint leg that goes on
    FAILED = "failed"


class ResultRequest(AttemptSpec, frozen=True, kw_only=True):
    outcome: Outcome  # a missing output can still turn it into a failure
    sent_at: float | None  # None: it has no base, and replaces nothing
    carried: tuple[Output, ...] = ()  # a checkpoint: what these match goes to their targets alone
    superseded: int | None = None  # its number, if another attempt follows: then only the logs are wanted
    recorded: bool = False  # its exit record has been seen, so that and its logs must still be there
    may_lag: bool = False  # if the login node does not show all its outputs yet, it will be asked again
    wants_all: bool = False  # set by a fetch, which also takes what stays behind otherwise
    kept_as: str | None = None  # the name of its directory, once that has been kept

    @property
    def left_behind(self) -> frozenset[str]:
        """The names that come home only if an output names them."""
        return frozenset({"__pycache__"} if self.wants_all else {"__pycache__", ".git"})

    @property
    def directory(self) -> str:
        """The attempt's directory, under the spool."""
        return f"{KEPT}/{self.kept_as}" if self.kept_as else f"{self.place.token}/{self.place.slot}"


class Collect(Action, frozen=True):
    requests: tuple[ResultRequest, ...]


class Cancel(Action, frozen=True):
    """Remove these tasks from the scheduler, under whichever ids their token is listed."""

    places: tuple[Place, ...]
    pilots: tuple[Place, ...] = ()  # likewise, unless their tickets show them to be at work


class Sweep(Action, frozen=True):
    tokens: tuple[str, ...]
    places: tuple[Place, ...]
    kept: tuple[tuple[Place, str], ...] = ()  # these directories are first moved out, under these names
