"""What the API takes and gives. Times are ISO 8601 in UTC, durations seconds, sizes bytes."""

from datetime import datetime
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from broker.model.inventory import Machine, Queue
from broker.model.spec import JobSpec
from broker.model.states import Cause, State

MAX_JOBS_PER_SUBMIT = 10_000


class SubmitRequest(Struct, forbid_unknown_fields=True):
    """Jobs to accept, all or none."""

    jobs: Annotated[list[JobSpec], Meta(min_length=1, max_length=MAX_JOBS_PER_SUBMIT)]
    key: Annotated[str, Meta(max_length=200, pattern=r"^[^\x00]*$")] | None = None  # repeats get the same ids


class Submitted(Struct, omit_defaults=True):
    ids: list[str]
    warnings: list[str] = []


class ControlRequest(Struct, forbid_unknown_fields=True):
    ids: Annotated[list[str], Meta(min_length=1)]


class Controlled(Struct, omit_defaults=True):
    count: int  # jobs that the request applied to
    notes: list[str] = []  # after a retry, the inputs that differ from the last try's


class SnapshotProgress(Struct):
    """How far a submit has got with its inputs."""

    files: int = 0  # found so far
    done_bytes: int = 0
    total_bytes: int | None = None  # to copy; unknown until all the files are found


class FetchRequest(Struct, forbid_unknown_fields=True):
    ids: Annotated[list[str], Meta(min_length=1)]
    to: str | None = None  # an absolute path at the gateway; by default where the job's results go


class Holding(Struct):
    """One kind of thing that broker keeps for a user, at the gateway or at a site."""

    site: str | None
    kind: Literal["snapshots", "failed-snapshots", "kept-directories", "cache"]
    count: int
    size_bytes: int
    removable: bool  # no unfinished job needs it


class Cleaned(Struct):
    holdings: list[Holding]  # as they were before
    problems: list[str] = []  # sites that did not answer


class Problem(Struct):
    code: str  # see model.errors
    message: str


class AttemptView(Struct, kw_only=True):
    site: str
    queue: str
    native_id: str | None
    host: str | None
    directory: str  # at the site, until it is cleaned up
    placed_at: datetime
    started_at: datetime | None
    ended_at: datetime | None
    cause: Cause | None
    reason: str | None
    exit_code: int | None
    signal: str | None  # SIGKILL; exit_code is then 128 plus its number
    walltime_s: float | None
    cpu_s: float | None
    verdict: str | None  # the scheduler's own words


class JobView(Struct, kw_only=True):
    """A job, or several jobs of one array taken together: then `counts` is set."""

    id: str
    name: str
    owner: str
    state: State
    reason: str | None = None
    cause: Cause | None = None
    exit_code: int | None = None
    site: str | None = None
    queue: str | None = None
    native_id: str | None = None
    submitted_at: datetime
    started_at: datetime | None = None
    ended_at: datetime | None = None
    attempts: list[AttemptView] = []
    notes: list[str] = []  # such as a result that had to take another name
    counts: dict[State, int] | None = None
    spec: JobSpec | None = None  # only when one job is asked for


class Transfer(Struct):
    site: str
    direction: Literal["in", "out"]
    jobs: list[str]
    done_bytes: int
    total_bytes: int | None


class Progress(Struct):
    """One line of a wait. The last has `finished` set."""

    counts: dict[State, int]
    finished: bool
    transfers: list[Transfer] = []
    held: list[str] = []  # why jobs are held, where nobody asked for that


class Transition(Struct, kw_only=True):
    """One entry of the numbered log."""

    seq: int
    time: datetime
    job: str
    indices: str | None = None  # set when `job` is an array, for these of its jobs
    state: State
    reason: str | None = None
    site: str | None = None


class Verdict(Struct, kw_only=True):
    """What matching made of one queue, or of a whole site."""

    site: str
    queue: str | None = None
    fit: Literal["now", "later", "unknown", "never"]
    reason: str
    expected_wait_s: float | None = None
    rank: float | None = None
    score: dict[str, float] = {}  # the policy's, in parts; the lowest sum wins


class Ahead(Struct):
    """Jobs at the gateway that go before this one, as things stand."""

    own: int  # of its user and project
    others: int  # of those who have used less of their share


class Explanation(Struct, kw_only=True):
    id: str
    state: State
    reason: str | None
    matched_at: datetime | None
    verdicts: list[Verdict]  # best first
    site: str | None = None
    queue: str | None = None
    scheduler_reason: str | None = None
    policy: str | None = None
    ahead: Ahead | None = None
    advice: list[str] = []


Grouping = Literal["user", "project", "site"]


class UsageView(Struct, kw_only=True):
    """What was not grouped by is null, as is the project of jobs that have none."""

    user: str | None
    project: str | None
    site: str | None
    runs: int
    core_hours: float
    gpu_hours: float
    mean_wait_s: float
    cost: float


class UserView(Struct, kw_only=True):
    name: str
    counts: dict[State, int]  # of unfinished jobs
    cpus: int  # at the sites, queued or running
    core_hours: float  # decayed
    share: float


class Overview(Struct, kw_only=True):
    policy: str
    users: list[UserView]
    jobs: list[JobView]


class Plan(Struct, kw_only=True):
    """What a submit would do now."""

    site: str | None
    queue: str | None
    verdicts: list[Verdict]
    command: str | None = None
    files: dict[str, str] = {}


class SiteView(Struct, kw_only=True):
    name: str
    state: str  # a Health, or `draining`, `avoided` or `abandoned`
    reason: str | None
    scheduler: str | None
    version: str | None
    host: str | None
    cpus: int | None
    free_cpus: int | None
    gpus: int | None
    pending_jobs: int | None  # of all users
    queued: int  # ours
    running: int
    age_s: float | None  # of the inventory
    credentials_expire_at: datetime | None = None


class QueueView(Queue, frozen=True, kw_only=True):
    site: str
    cpus: int
    free_cpus: int
    age_s: float


class MachineView(Machine, frozen=True, kw_only=True):
    site: str
    queues: tuple[str, ...]
    age_s: float


class CheckStep(Struct):
    step: str  # the last one is `result`
    ok: bool
    detail: str


class Prompt(Struct):
    prompt: str
    echo: bool
    ticket: str


class Answer(Struct, forbid_unknown_fields=True):
    ticket: str
    answer: str


class LoginResult(Struct):
    ok: bool
    detail: str


class DetectionRequest(Struct, forbid_unknown_fields=True):
    name: str
    values: dict[str, Any]  # the keys of its table in the config


class Detection(Struct):
    scheduler: str


class DaemonStatus(Struct):
    version: str
    pid: int
    metrics_address: str | None
    problem: str | None  # set while the store cannot be written
