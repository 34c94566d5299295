"""What the engine knows for good. All of it is committed, so a change here needs a thought for old stores."""

from enum import StrEnum

from msgspec import Struct

from broker.model.evidence import ExitRecord, Marker, Place
from broker.model.ids import JobId
from broker.model.indices import Indices
from broker.model.inventory import Inventory
from broker.model.resources import Layout, Shape
from broker.model.spec import JobSpec
from broker.model.states import Cause, State
from broker.model.usage import Usage

SINGLE = Indices.of([0])


class Ending(Struct, frozen=True):
    cause: Cause
    reason: str


class Wish(Struct, frozen=True):
    """What a job is to become once its attempt has been taken back."""

    state: State
    ending: Ending
    made_at: float

    @property
    def kills(self) -> bool:
        """Whether it also holds for a job that has started."""
        return self.state.is_final


class Gate(StrEnum):
    """Whether an attempt's ticket can be claimed. Of a raced job's tickets, only the chosen one ever can."""

    HELD = "held"
    CHOSEN = "chosen"
    OPEN = "open"


class Attempt(Struct, kw_only=True, omit_defaults=True):
    site: str
    queue: str
    place: Place
    placed_at: float
    native_id: str | None = None
    gate: Gate = Gate.OPEN
    pilot: str | None = None  # for a packed one, the token of the allocation that claimed it
    recall_name: str | None = None  # committed before the ticket is renamed to it
    started_at: float | None = None  # when we first saw a runner's claim
    host: str | None = None
    marker: Marker = Marker.RUN
    record: ExitRecord | None = None
    verdict: Ending | None = None  # the scheduler's
    ending: Ending | None = None  # ours; from here on only the files remain to be fetched
    ended_at: float | None = None
    logs: dict[str, str] = {}  # where `stdout` and `stderr` went at the gateway
    has_base: bool = True  # False if it was sent in format 1, which did not record what a job was given
    kept: bool = False  # its directory stays at the site, with files that did not come home


class Job(Struct, kw_only=True, omit_defaults=True):
    """A job that has been placed at least once. Until then it is only an index of its submission."""

    id: JobId
    state: State
    reason: str | None = None
    cause: Cause | None = None
    attempts: list[Attempt] = []
    rivals: list[Attempt] = []  # while it is raced, its attempts at the other sites
    legs: int = 0  # attempts that ended with a checkpoint to continue from
    wish: Wish | None = None
    suspended_by_owner: bool = False
    restored: bool = False  # from a backup: it may have run since, so only a person sends it anywhere again
    shuns: str | None = None  # the site that it is being moved away from
    moves: int = 0
    retries_used: int = 0
    interruptions: int = 0
    notes: list[str] = []
    ended_at: float | None = None

    @property
    def attempt(self) -> Attempt:
        return self.attempts[-1]

    @property
    def wanted_marker(self) -> Marker:
        if self.wish and self.wish.kills:
            return Marker.CANCEL
        return Marker.SUSPEND if self.suspended_by_owner else Marker.RUN


class Submission(Struct, kw_only=True):
    """One description and its jobs. A single job has the index 0."""

    number: int
    owner: str
    submitted_at: float
    spec: JobSpec
    key: str | None = None
    counts: dict[State, int] = {}  # of all its jobs
    unplaced: dict[State, Indices] = {}
    endings: dict[State, Ending] = {}  # why the unplaced ones failed or were cancelled
    awaiting: list[Indices] = []  # for each of spec.after, the parent's indices that have yet to end
    manifests: tuple[tuple[str, Indices], ...] = ()  # the snapshots of its inputs, each with its jobs
    ended_at: float | None = None

    @property
    def indices(self) -> Indices:
        return self.spec.array.indices if self.spec.array else SINGLE

    @property
    def is_live(self) -> bool:
        return not all(state.is_final for state in self.counts)

    def manifest_of(self, job: JobId) -> str | None:
        return next((name for name, indices in self.manifests if (job.member or 0) in indices), None)

    def job_id(self, index: int) -> JobId:
        return JobId(self.number, index if self.spec.array else None)


class Stage(StrEnum):
    UPLOADING = "uploading"
    UPLOADED = "uploaded"  # the scheduler has yet to give a clear answer
    ANSWERED = "answered"
    ABANDONED = "abandoned"  # never submitted, so none of its tickets can be claimed


class Role(StrEnum):
    NATIVE = "native"  # each task runs one attempt
    RACING = "racing"  # likewise, once its ticket is chosen
    PILOT = "pilot"  # each task runs many attempts, from bundles
    BUNDLE = "bundle"  # attempts that are offered to pilots instead of being submitted


class Pilot(Struct, omit_defaults=True):
    native_id: str | None = None
    started_at: float | None = None


class Allocation(Struct, kw_only=True):
    """A native job or array, and the directory of the same name. It lasts until that is removed."""

    token: str
    site: str
    queue: str
    shape: Shape
    layout: Layout
    tasks: int
    created_at: float
    avoid_hosts: tuple[str, ...] = ()
    role: Role = Role.NATIVE
    pilots: dict[int, Pilot] = {}  # those that have not ended, by task
    workers: int = 0  # of each pilot
    last_start_s: int = 0  # a pilot starts no job later than this after its own start
    stage: Stage = Stage.UPLOADING
    answered_at: float | None = None
    doubts: int = 0  # submits whose outcome is unknown
    unwanted: set[int] = set()  # tasks to cancel at the scheduler
    kept: dict[int, str] = {}  # the slots whose directories outlast it, and the names that they get

    def place(self, slot: int) -> Place:
        return Place(self.token, slot)


class SiteRecord(Struct, kw_only=True):
    name: str
    drained: bool = False
    abandoned: bool = False
    spool: str | None = None  # as configured when its jobs were sent
    scheduler: str | None = None
    has_queue: bool = True
    inventory: Inventory | None = None
    surveyed_at: float | None = None


class Logged(Struct, frozen=True):
    """A transition, before the store gives it its number."""

    time: float
    job: JobId
    state: State
    reason: str | None = None
    site: str | None = None
    indices: Indices | None = None


class Snapshot(Struct):
    """All that is still live: what an engine starts from."""

    next_number: int = 1
    submissions: list[Submission] = []
    jobs: list[Job] = []
    allocations: list[Allocation] = []
    sites: list[SiteRecord] = []
    usage: list[Usage] = []  # all that there has been, summed by the day


class Changes(Struct):
    """What one step changed, to be committed in one transaction."""

    accepted: list[Submission] = []
    submissions: dict[int, Submission] = {}
    jobs: dict[JobId, Job] = {}
    allocations: dict[str, Allocation | None] = {}  # None: removed
    sites: dict[str, SiteRecord | None] = {}
    log: list[Logged] = []
    usage: list[Usage] = []  # to add

    def __len__(self) -> int:
        return len(self.submissions) + len(self.jobs) + len(self.allocations) + len(self.sites)
