"""Records are the engine's durable state. They are stored, so a change must still decode old stores."""

from enum import StrEnum

from msgspec import Struct

from broker.model.amendments import AS_SUBMITTED, Amendment
from broker.model.evidence import ExitRecord, Marker, Place
from broker.model.ids import JobId
from broker.model.indices import Indices
from broker.model.inventory import Inventory
from broker.model.resources import Layout, Shape
from broker.model.spec import JobSpec
from broker.model.states import Cause, CopyState, State

SINGLE = Indices.of([0])


class Usage(Struct, frozen=True, kw_only=True):
    """This is the usage of one attempt that ran, or the sum for several. Sums outlast their jobs."""

    hour: int  # The attempt ended in this hour, counted from the epoch.
    owner: str
    project: str
    site: str
    runs: int
    core_s: float
    gpu_s: float
    wait_s: float
    cost: float


class Charge(Struct, frozen=True, array_like=True):
    """One attempt added these amounts to the usage, at this time."""

    at: float
    core_s: float
    gpu_s: float
    cost: float


class Ending(Struct, frozen=True):
    cause: Cause
    reason: str


class Wish(Struct, frozen=True):
    """A job moves to this state once its attempt has been recalled."""

    state: State
    ending: Ending
    made_at: float

    @property
    def kills(self) -> bool:
        """A final state also applies to a job that has started, so that job must be killed."""
        return self.state.is_final


class Gate(StrEnum):
    """Only an open ticket can be claimed. Of a raced job's tickets, only the chosen one is ever opened."""

    HELD = "held"
    CHOSEN = "chosen"
    OPEN = "open"


class Attempt(Struct, kw_only=True, omit_defaults=True):
    site: str
    queue: str
    place: Place
    placed_at: float
    asked_memory_bytes: int | None = None  # This is for each node. With None, the queue's default applies.
    asked_walltime_s: int | None = None
    native_id: str | None = None
    gate: Gate = Gate.OPEN
    pilot: str | None = None  # For a packed attempt, this is the token of the allocation that claimed it.
    recall_name: str | None = None  # The name is committed before the ticket is renamed to it.
    started_at: float | None = None  # The daemon first saw a runner's claim at this time.
    host: str | None = None
    marker: Marker = Marker.RUN
    record: ExitRecord | None = None
    verdict: Ending | None = None  # This is how the scheduler says that the attempt ended.
    ending: Ending | None = None  # This is the engine's conclusion. Once it is set, only the files remain.
    ended_at: float | None = None
    charge: Charge | None = None
    logs: dict[str, str] = {}  # This maps `stdout` and `stderr` to their paths at the gateway.
    has_base: bool = True  # Spool format 1 did not record a job's inputs, so its attempts have False.
    kept: bool = False  # The directory stays at the site, because some files were not fetched.


class Job(Struct, kw_only=True, omit_defaults=True):
    """A job gets this record when it is first placed. Until then it is only an index of its submission."""

    id: JobId
    state: State
    reason: str | None = None
    cause: Cause | None = None
    attempts: list[Attempt] = []
    rivals: list[Attempt] = []  # A raced job has these attempts at the other sites.
    legs: int = 0  # This many attempts ended with a checkpoint to continue from.
    wish: Wish | None = None
    amendment: Amendment = AS_SUBMITTED  # It never changes the shape of a job that is at a site.
    pending: Amendment | None = None  # This replaces `amendment` when the job returns to the gateway.
    suspended_by_owner: bool = False
    restored: bool = False  # The job is from a backup and may have run since, so only a person may resend it.
    shuns: str | None = None  # The job is being moved away from this site.
    moves: int = 0
    retries_used: int = 0
    interruptions: int = 0
    notes: list[str] = []
    ended_at: float | None = None

    @property
    def attempt(self) -> Attempt:
        return self.attempts[-1]

    @property
    def next_amendment(self) -> Amendment:
        return self.amendment if self.pending is None else self.pending

    @property
    def wanted_marker(self) -> Marker:
        if self.wish and self.wish.kills:
            return Marker.CANCEL
        return Marker.SUSPEND if self.suspended_by_owner else Marker.RUN


class Submission(Struct, kw_only=True):
    """A submission is one description and its jobs. A job outside an array has the index 0."""

    number: int
    owner: str
    submitted_at: float
    spec: JobSpec
    key: str | None = None
    counts: dict[State, int] = {}
    unplaced: dict[State, Indices] = {}
    endings: dict[State, Ending] = {}  # These say why unplaced jobs failed or were cancelled.
    awaiting: list[Indices] = []  # For each entry of `spec.after`, these parent indices have yet to end.
    manifests: tuple[tuple[str, Indices], ...] = ()  # Each input snapshot comes with the jobs that use it.
    amendments: tuple[tuple[Amendment, Indices], ...] = ()  # These hold for the jobs that have no record.
    ended_at: float | None = None

    @property
    def indices(self) -> Indices:
        return self.spec.array.indices if self.spec.array else SINGLE

    @property
    def is_live(self) -> bool:
        return not all(state.is_final for state in self.counts)

    def manifest_of(self, job: JobId) -> str | None:
        return next((name for name, indices in self.manifests if (job.member or 0) in indices), None)

    def by_amendment(self, unplaced: Indices) -> dict[Amendment, Indices]:
        """Group jobs that have no record by their amendment."""
        groups = {amendment: indices & unplaced for amendment, indices in self.amendments}
        amended = Indices()
        for indices in groups.values():
            amended |= indices
        groups[AS_SUBMITTED] = unplaced - amended
        return {amendment: indices for amendment, indices in groups.items() if indices}

    def amendment_of(self, unplaced: int) -> Amendment:
        return next((each for each, indices in self.amendments if unplaced in indices), AS_SUBMITTED)

    def job_id(self, index: int) -> JobId:
        return JobId(self.number, index if self.spec.array else None)


class Stage(StrEnum):
    UPLOADING = "uploading"
    UPLOADED = "uploaded"  # The scheduler has yet to give a clear answer.
    ANSWERED = "answered"
    ABANDONED = "abandoned"  # The allocation was never submitted, so nothing can claim its tickets.


class Role(StrEnum):
    NATIVE = "native"  # Each task runs one attempt.
    RACING = "racing"  # Each task runs one attempt, once its ticket is chosen.
    PILOT = "pilot"  # Each task runs many attempts, which it takes from bundles.
    BUNDLE = "bundle"  # The attempts are offered to pilots instead of being submitted.


class Pilot(Struct, omit_defaults=True):
    native_id: str | None = None
    started_at: float | None = None


class Allocation(Struct, kw_only=True):
    """An allocation is a native job or array, with its spool directory."""

    token: str
    site: str
    queue: str
    shape: Shape
    layout: Layout
    tasks: int
    created_at: float
    avoid_hosts: tuple[str, ...] = ()
    role: Role = Role.NATIVE
    pilots: dict[int, Pilot] = {}  # This maps each task whose pilot has not ended to that pilot.
    workers: int = 0  # Each pilot has this many workers.
    last_start_s: int = 0  # A pilot starts no job later than this after its own start.
    stage: Stage = Stage.UPLOADING
    answered_at: float | None = None
    doubts: int = 0  # This many submits had an unknown outcome.
    unwanted: set[int] = set()  # These tasks must be cancelled at the scheduler.
    kept: dict[int, str] = {}  # These slots' directories outlast the allocation, under these names.
    swept_at: float | None = None  # From then on, the record only waits for the scheduler to drop the tasks.

    def place(self, slot: int) -> Place:
        return Place(self.token, slot)


class SiteRecord(Struct, kw_only=True):
    name: str
    drained: bool = False
    drain_note: str | None = None  # This says who drained the site, and why.
    abandoned: bool = False
    spool: str | None = None  # This is the spool that was configured when the site's jobs were sent.
    scheduler: str | None = None
    has_queue: bool = True
    inventory: Inventory | None = None
    surveyed_at: float | None = None
    bytes_per_s: float | None = None  # This is the rate of recent large transfers to the site.


class Copy(Struct, frozen=True, omit_defaults=True):
    """A copy is the file or directory that holds a data set at one site."""

    path: str
    state: CopyState
    fingerprint: str = ""  # This is a checksum of the list of its files, as they were when it became whole.
    is_adopted: bool = False  # The user has pointed to it, so broker never changes or removes it.


class DataSet(Struct, frozen=True, kw_only=True, omit_defaults=True):
    id: str  # Unlike a name, an id is never used again. It names the copies' directories.
    owner: str
    name: str
    origin: str
    created_at: float
    size: int = 0
    files: int = 0
    copies: dict[str, Copy] = {}  # The keys are sites, in the order in which they got their copies.
    key: str | None = None  # A repeated request to add the data set has this key.
    is_incomplete: bool = False  # `data add` has not finished, so no job may use it.
    is_removed: bool = False  # The name is free, and the record lasts until the copies have been deleted.

    def is_whole_at(self, site: str) -> bool:
        return site in self.copies and self.copies[site].state is CopyState.WHOLE


class Timing(Struct, frozen=True):
    """This is what the daemon has learnt of one kind of wait or run time: an average, or recent samples."""

    key: str
    serial: int  # A record that was changed later has a higher one.
    seconds: tuple[float, ...]


class LogEntry(Struct, frozen=True):
    """This is a job's change of state, before the store gives it a sequence number."""

    time: float
    job: JobId
    state: State
    reason: str | None = None
    site: str | None = None
    indices: Indices | None = None


class LiveRecords(Struct):
    """An engine starts from these records of everything that is still live."""

    next_number: int = 1
    submissions: list[Submission] = []
    jobs: list[Job] = []
    allocations: list[Allocation] = []
    sites: list[SiteRecord] = []
    usage: list[Usage] = []  # This is all past usage, summed by the day.
    data_sets: list[DataSet] = []
    timings: list[Timing] = []


class Changes(Struct):
    """One step of the engine changed these records, which are committed in one transaction."""

    accepted: list[Submission] = []
    submissions: dict[int, Submission] = {}
    jobs: dict[JobId, Job] = {}
    allocations: dict[str, Allocation | None] = {}  # None means that the record was removed.
    sites: dict[str, SiteRecord | None] = {}
    data_sets: dict[str, DataSet | None] = {}
    timings: dict[str, Timing | None] = {}
    log: list[LogEntry] = []
    usage: list[Usage] = []  # These amounts are added to the stored totals.

    def __len__(self) -> int:
        of_jobs = len(self.submissions) + len(self.jobs) + len(self.allocations)
        return of_jobs + len(self.sites) + len(self.data_sets) + len(self.timings) + len(self.usage)
