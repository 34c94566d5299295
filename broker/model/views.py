"""The API takes and returns these types. Times are ISO 8601 in UTC, durations seconds, and sizes bytes."""

from datetime import datetime
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from broker.model.inventory import Machine, Queue
from broker.model.spec import JobSpec
from broker.model.states import Cause, CopyState, State
from broker.model.units import MIB

REMOTE_DIRECTORY = ".broker-remote"  # Uploads are unpacked under this name in the user's home at the gateway.
CHUNK_BYTES = 4 * MIB  # One request of a remote client carries this much of an archive.
MAX_FILES = 200_000  # One upload may hold this many files.
MAX_JOBS_PER_SUBMIT = 10_000


class SubmitRequest(Struct, forbid_unknown_fields=True):
    """The daemon accepts all of these jobs, or none."""

    jobs: Annotated[list[JobSpec], Meta(min_length=1, max_length=MAX_JOBS_PER_SUBMIT)]
    # A repeated submit with the same key gets the same ids.
    key: Annotated[str, Meta(max_length=200, pattern=r"^[^\x00]*$")] | None = None


class Submitted(Struct, omit_defaults=True):
    ids: list[str]
    warnings: list[str] = []


class ControlRequest(Struct, forbid_unknown_fields=True):
    ids: Annotated[list[str], Meta(min_length=1)]


class Controlled(Struct, omit_defaults=True):
    count: int  # The request applied to this many jobs.
    notes: list[str] = []  # After a retry, these name the inputs that have changed.


class SnapshotProgress(Struct):
    """This tells how far a submit has got with copying its inputs."""

    files: int = 0  # This many files have been found so far.
    done_bytes: int = 0
    total_bytes: int | None = None  # The total is unknown until all the files have been found.


class FetchRequest(Struct, forbid_unknown_fields=True):
    ids: Annotated[list[str], Meta(min_length=1)]
    to: str | None = None  # This is an absolute path at the gateway, by default the job's result directory.


class Holding(Struct):
    """A holding is one kind of data that broker keeps for a user, at the gateway or at a site."""

    site: str | None
    kind: Literal[
        "snapshots",
        "failed-snapshots",
        "kept-directories",
        "cache",
        "environments",
        "downloads",
        "partial-downloads",
        "fetched-uploads",
        "unfetched-uploads",
        "data-sets",
        "data-set-copies",
        "unrecorded-data-sets",
    ]
    count: int
    size_bytes: int
    removable: bool  # No unfinished job needs the data.


class Cleaned(Struct):
    holdings: list[Holding]  # These are the holdings before the clean-up.
    problems: list[str] = []  # These name the sites that did not answer.


class Problem(Struct):
    code: str  # `model.errors` defines the codes.
    message: str


class AttemptView(Struct, kw_only=True):
    site: str
    queue: str
    native_id: str | None
    host: str | None
    directory: str  # The directory is at the site, until it is cleaned up.
    placed_at: datetime
    started_at: datetime | None
    ended_at: datetime | None
    cause: Cause | None
    reason: str | None
    exit_code: int | None
    signal: str | None  # With a signal such as SIGKILL, `exit_code` is 128 plus its number.
    walltime_s: float | None
    cpu_s: float | None
    peak_memory_bytes: int | None = None
    asked_memory_bytes: int | None = None  # This is for each machine. Null stands for the queue's default.
    asked_walltime_s: int | None = None
    verdict: str | None  # The verdict is in the scheduler's own words.


class JobView(Struct, kw_only=True):
    """This is one job, or several jobs of one array taken together. Only then is `counts` set."""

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
    # These two are of the last attempt. They are null if its site cannot tell, and for a whole array.
    peak_memory_bytes: int | None = None
    cpu_seconds: float | None = None
    labels: dict[str, str] = {}
    attempts: list[AttemptView] = []
    notes: list[str] = []  # A note says, for example, that a result had to take another name.
    counts: dict[State, int] | None = None
    spec: JobSpec | None = None  # The spec is given only when one job is asked for.


class Failure(Struct, kw_only=True):
    """A failure stands for all the jobs that have failed in the same way."""

    cause: Cause
    count: int
    jobs: list[str]  # These are the first twenty.
    reason: str  # This and `stderr` are those of the first job.
    stderr: list[str] = []  # These are the last lines. Only the job's owner gets them.
    advice: str  # This phrase introduces the remedy.
    remedy: str  # This command line would mend the jobs, or is the next step.


class Spread(Struct):
    least: float
    median: float
    most: float


class ResourceUse(Struct, kw_only=True):
    """This is what the jobs that have ended used, beside the most that one of them asked for."""

    jobs: int
    peak_memory_bytes: Spread | None
    cpu_seconds: Spread | None
    walltime_s: Spread | None
    cpu_efficiency: float | None  # The jobs kept this share of their CPUs busy.
    asked_memory_bytes: int | None
    asked_cpus: int
    asked_walltime_s: int | None


class Diagnosis(Struct, kw_only=True):
    failures: list[Failure]  # The most frequent comes first.
    use: ResourceUse | None = None


class Transfer(Struct):
    site: str
    direction: Literal["in", "out"]
    jobs: list[str]
    done_bytes: int
    total_bytes: int | None
    activity: str = ""  # This says what is under way, unless it is the jobs' own files.


class DataSetRequest(Struct, forbid_unknown_fields=True):
    name: str
    source: str  # This is a URL, or an absolute path at the gateway.
    site: str | None = None  # This site gets a copy.
    key: Annotated[str, Meta(max_length=200)] | None = None  # A repeat with the same key is not refused.


class CopyView(Struct):
    site: str
    path: str
    state: CopyState
    adopted: bool  # The user has pointed to this directory, and broker never changes or removes it.


class DataSetView(Struct, kw_only=True):
    name: str
    complete: bool  # This is false until the request to add it has succeeded.
    size_bytes: int
    files: int
    origin: str
    created_at: datetime
    copies: list[CopyView]
    transfers: list[Transfer] = []  # These are under way for it.


class Progress(Struct):
    """This is one line of the stream of a wait. The last line has `finished` set."""

    counts: dict[State, int]
    finished: bool
    transfers: list[Transfer] = []
    held: list[str] = []  # These say why jobs are held that nobody asked to hold.


class Transition(Struct, kw_only=True):
    """A transition is one entry of the numbered log of state changes."""

    seq: int
    time: datetime
    job: str
    indices: str | None = None  # If `job` is an array, the entry is about these of its jobs.
    state: State
    reason: str | None = None
    site: str | None = None


class Verdict(Struct, kw_only=True):
    """A verdict says whether, and when, a job fits one queue or a whole site."""

    site: str
    queue: str | None = None
    fit: Literal["now", "later", "unknown", "never"]
    reason: str
    expected_wait_s: float | None = None
    rank: float | None = None
    score: dict[str, float] = {}  # These are the parts of the policy's score. The lowest sum wins.
    missing_bytes: int = 0  # The site lacks this much of the job's data sets, large inputs and environment.
    transfer_s: float | None = None  # Bringing those bytes is expected to take this long.


class Ahead(Struct):
    """This counts the jobs at the gateway that would now be placed before this one."""

    own: int  # These have the same user and project.
    others: int  # These belong to those who have used less of their share.


class ExpectedStart(Struct, frozen=True):
    """The job is likely to start between these two numbers of seconds from now."""

    least_s: float
    most_s: float
    samples: int  # The range comes from this many past waits. With 0, it is a guess from the sites' load.


class Explanation(Struct, kw_only=True):
    id: str
    state: State
    reason: str | None
    matched_at: datetime | None
    verdicts: list[Verdict]  # The best verdict comes first.
    site: str | None = None
    queue: str | None = None
    scheduler_reason: str | None = None
    policy: str | None = None
    ahead: Ahead | None = None
    expected_start: ExpectedStart | None = None
    advice: list[str] = []


Grouping = Literal["user", "project", "site"]


class UsageView(Struct, kw_only=True):
    """A field that was not grouped by is null, as is the project of jobs that have none."""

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
    counts: dict[State, int]  # Only unfinished jobs are counted.
    cpus: int  # These CPUs are queued or running at the sites.
    core_hours: float  # Past usage is decayed by `half_life`.
    share: float


class Overview(Struct, kw_only=True):
    policy: str
    users: list[UserView]
    jobs: list[JobView]


class Plan(Struct, kw_only=True):
    """A plan tells what a submit would do now."""

    site: str | None
    queue: str | None
    verdicts: list[Verdict]
    command: str | None = None
    files: dict[str, str] = {}


class SiteView(Struct, kw_only=True):
    name: str
    state: str  # The state is a Health, or `draining`, `avoided` or `abandoned`.
    reason: str | None
    scheduler: str | None
    version: str | None
    host: str | None
    cpus: int | None
    free_cpus: int | None
    gpus: int | None
    pending_jobs: int | None  # This counts the jobs of all users.
    queued: int  # This and `running` count only broker's jobs.
    running: int
    age_s: float | None  # This is the age of the inventory.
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
    step: str  # The last step is called `result`.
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
    values: dict[str, Any]  # These are the keys of the site's table in the config.


class Detection(Struct):
    scheduler: str


class DaemonStatus(Struct):
    version: str
    pid: int
    metrics_address: str | None
    problem: str | None  # The problem is set while the store cannot be written.
