"""Actions are the work that the engine wants done at a site. Each is answered by exactly one event."""

from enum import StrEnum
from typing import Literal

from msgspec import Struct

from broker.model.environments import Environment
from broker.model.evidence import Marker, Place
from broker.model.ids import JobId
from broker.model.records import Allocation
from broker.model.spec import JobSpec, Output
from broker.model.spool import KEPT


class Action(Struct, frozen=True, tag=True):
    site: str


class Ancestors(Struct, frozen=True):
    """These are the jobs that one job has waited for, directly or through others."""

    whole: frozenset[int] = frozenset()  # Every job of these submissions is an ancestor.
    members: frozenset[JobId] = frozenset()  # These are single jobs of arrays.
    any_in_place: bool = False

    def __contains__(self, job: JobId) -> bool:
        return job.number in self.whole or job in self.members


class SiteInput(Struct, frozen=True):
    """This input is at the job's site already, so the job's node puts it into place."""

    name: str
    path: str  # The path is absolute, or relative to the attempt's directory.
    how: Literal["link", "copy", "move"]
    files: int = 0  # The job does not start unless this many files are behind the link.
    follows_links: bool = False  # The count includes what links lead to.


class AttemptSpec(Struct, frozen=True):
    """This describes one attempt of one job, with its placeholders filled in."""

    place: Place
    job: JobId
    spec: JobSpec
    manifest: str | None = None  # This names the manifest of the job's input snapshot.
    ancestors: Ancestors = Ancestors()  # Staging fills this in, since the engine forgets finished jobs.
    requeues: int = 0  # This many earlier attempts asked to continue, and this one gets their files.
    site_inputs: tuple[SiteInput, ...] = ()  # Staging moves these here from `spec.inputs`.


class Upload(Action, frozen=True):
    allocation: Allocation
    attempts: tuple[AttemptSpec, ...]
    environment: Environment | None = None  # A pilot has no attempt that names it.


class StopUpload(Action, frozen=True):
    """This is the only action without an event of its own: the stopped upload answers instead."""

    token: str


class Submit(Action, frozen=True):
    allocation: Allocation


class WatchedAttempt(Struct, frozen=True):
    place: Place
    native_id: str | None


class Poll(Action, frozen=True):
    """List the scheduler's jobs, then read these attempts, then ask the history about those that are gone."""

    attempts: tuple[WatchedAttempt, ...]
    age_s: int  # This is the age of the oldest attempt.


class Recall(Action, frozen=True):
    """Rename each ticket to the name given, and report who has it."""

    names: tuple[tuple[Place, str], ...]


class Choose(Action, frozen=True):
    """Open the tickets of the attempts that have won their races."""

    places: tuple[Place, ...]


class Mark(Action, frozen=True):
    markers: tuple[tuple[WatchedAttempt, Marker], ...]


class Outcome(StrEnum):
    """How an attempt ended decides which files its results may replace."""

    DONE = "done"
    CONTINUED = "continued"  # The attempt left a checkpoint, and the job goes on.
    FAILED = "failed"


class ResultRequest(AttemptSpec, frozen=True, kw_only=True):
    outcome: Outcome  # A missing output can still turn the outcome into a failure.
    sent_at: float | None  # With None, the attempt's inputs are unknown, so its results replace nothing.
    carried: tuple[Output, ...] = ()  # Checkpoint files match these, and go only to their targets.
    staying: tuple[Output, ...] = ()  # Staging moves the outputs for data sets here from `spec.outputs`.
    superseded: int | None = None  # If a later attempt follows, this one's number is set and only logs come.
    recorded: bool = False  # The exit record has been seen, so it and the logs must still exist.
    may_lag: bool = False  # The request is repeated if the login node does not show all outputs yet.
    wants_all: bool = False  # `broker fetch` sets this, to get the files that otherwise stay behind.
    kept_as: str | None = None  # The attempt's directory has been moved to this name under KEPT.

    @property
    def left_behind(self) -> frozenset[str]:
        """Files with these names are fetched only if an output names them."""
        return frozenset({"__pycache__"} if self.wants_all else {"__pycache__", ".git"})

    @property
    def directory(self) -> str:
        """The path is relative to the spool."""
        return f"{KEPT}/{self.kept_as}" if self.kept_as else f"{self.place.token}/{self.place.slot}"


class Collect(Action, frozen=True):
    requests: tuple[ResultRequest, ...]


class Cancel(Action, frozen=True):
    """Remove these tasks from the scheduler, under whichever ids their token is listed."""

    places: tuple[Place, ...]
    pilots: tuple[Place, ...] = ()  # These are removed too, unless their tickets show that they are working.


class Sweep(Action, frozen=True):
    tokens: tuple[str, ...]
    places: tuple[Place, ...]
    kept: tuple[tuple[Place, str], ...] = ()  # These directories are first moved to KEPT, under these names.
