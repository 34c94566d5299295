"""What is at a virtual site: a spool, the scheduler's tasks, and the jobs that they run."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from broker.model.evidence import ExitRecord, Place
from broker.model.ids import JobId
from broker.model.inventory import Inventory, Machine, Queue
from broker.model.native import Doubtful, NativeJob, Phase, Refused
from broker.model.sites import SiteSettings
from broker.model.spec import JobSpec
from broker.model.states import Cause
from broker.model.units import GIB

READY, HELD = "ready", "held"


class Claim(NamedTuple):
    token: str
    nonce: int
    native_id: str


class Recalled(NamedTuple):
    name: str


@dataclass(eq=False)
class Directory:
    place: Place
    job: JobId | None = None  # A pilot's own directory has no job.
    spec: JobSpec | None = None
    ticket: str | Claim | Recalled | None = None
    claimed_at: float | None = None
    has_inputs: bool = True
    has_cancel_marker: bool = False
    has_suspend_marker: bool = False
    has_end_hint: bool = False
    host: str | None = None
    beats: int = 0
    waiting: bool = False
    over: bool = False
    run: "Run | None" = None
    record: ExitRecord | None = None
    stale: list | None = None  # the report that the login node gives while the file system lags
    stale_until: float = 0
    outputs_at: float = 0  # when the login node begins to show the outputs

    @property
    def is_leg(self):
        """A job that continues stops unfinished unless it is given a checkpoint."""
        return bool(self.spec.continue_until and not self.spec.inputs)

    def report(self):
        """Return the lines that `spool_report` prints for this directory."""
        match self.ticket:
            case None:
                lines = []
            case Recalled(name):
                lines = [f"ticket by.gateway.{name}"]
            case Claim(token, nonce, native_id):
                lines = [f"ticket by.{token}.{nonce}.{native_id}"]
            case unclaimed:
                lines = [f"ticket {unclaimed}"]
        signs = {"waiting": self.waiting, "over": self.over, "suspend": self.has_suspend_marker}
        lines += [sign for sign, is_there in signs.items() if is_there]
        if self.host:
            lines.append(f"host {self.host}")
        if self.beats:
            lines.append(f"beat {self.beats}")
        return lines + (record_lines(self.record) if self.record else [])


def record_lines(record):
    """Return the lines that attempt.sh writes for this exit record, as a report shows them."""
    fields = {
        "code": record.code,
        "signal": (record.signal or "").removeprefix("SIG"),
        "stop": record.stop or "",
        "memory_kills": 0,
        "full": "",
        "warned": "",
        "unfinished": "1" if record.unfinished else "",
        "began": 0,
        "ended": record.walltime_s or 0,
        "cpu_before": "",
    }
    return [*(f"record {key} {value}" for key, value in fields.items()), "record 0m0s 0m0s", "record end"]


@dataclass(eq=False)
class Run:
    """One execution of a job. The engine never sees this, and the audit compares its conclusions with it."""

    directory: Directory
    ends_at: float
    ignores_cancel: bool = False
    is_suspended: bool = False
    code: int | None = None
    killed_by: str | None = None
    ended_at: float | None = None

    @property
    def is_over(self):
        return self.ended_at is not None

    @property
    def succeeded(self):
        return self.code == 0 and not self.directory.is_leg


@dataclass(eq=False)
class Task:
    id: str
    place: Place
    cpus: int
    phase: Phase = Phase.PENDING
    cause: Cause | None = None
    host: str | None = None
    nonce: int = 0  # drawn at each start of the runner
    has_claimed: bool = False
    is_forgotten: bool = False  # A forgotten task runs on, but is not listed.
    is_stale: bool = False  # A stale task is listed as running, but has no runner.
    waits_until: float = 0  # for a held ticket, or for more packed jobs
    running: list = field(default_factory=list)
    shown: dict = field(default_factory=dict)  # fields of its listing, while it is pending

    def as_listed(self):
        token, slot = self.place
        reason = self.cause or "Priority"
        fields = {"phase": self.phase, "cause": self.cause, "reason": reason}
        shown = self.shown if self.phase is Phase.PENDING else {}
        return NativeJob(id=self.id, name=token, task=slot, **fields | shown)


@dataclass
class Cluster:
    """A virtual site with one machine for each host. Tests may set the fields up to `run_s`."""

    settings: SiteSettings
    cpus: int = 4
    memory: int = 16 * GIB
    hosts: tuple = ("node1",)
    blocked: bool = False  # Other people's jobs fill a blocked site.
    limit: int = 10**6
    refusal: Refused | Doubtful | None = None
    queues: dict = field(default_factory=lambda: {"q": {"is_default": True}})  # the fields of each Queue
    # Given an allocation, `policy` returns a refusal, or the listed fields of tasks that never start.
    policy: object = None
    cancel_problem: str | None = None
    outcome: object = None  # (job, host) -> exit code, or a Cause that leaves no record
    demand: object = None  # job -> the bytes and seconds without which it is killed at its limit
    run_s: float = 3

    down_until: float = 0
    spool: dict = field(default_factory=dict)
    hints: dict = field(default_factory=dict)  # places, as an ordered set
    allocations: dict = field(default_factory=dict)  # as they were uploaded
    offered: set = field(default_factory=set)  # the tokens of bundles
    receipts: dict = field(default_factory=dict)
    swept: set = field(default_factory=set)
    tasks: list = field(default_factory=list)
    foreign_jobs: dict = field(default_factory=dict)  # the account's other jobs, by id
    calls: Counter = field(default_factory=Counter)

    def has_upload(self, token):
        return any(place.token == token for place in self.spool)

    def live(self):
        return [task for task in self.tasks if task.phase is not Phase.ENDED]

    def free_cpus(self):
        used = sum(task.cpus for task in self.tasks if task.phase is Phase.RUNNING)
        return 0 if self.blocked else self.cpus * len(self.hosts) - used

    def inventory(self):
        free = self.free_cpus() // len(self.hosts)
        machines = tuple(
            Machine(name=host, cpus=self.cpus, free_cpus=free, memory_bytes=self.memory)
            for host in self.hosts
        )
        pending = sum(task.cpus for task in self.tasks if task.phase is Phase.PENDING and not task.shown)
        queues = tuple(
            Queue(name=name, machines=self.hosts, pending_cpus=pending, **its)
            for name, its in self.queues.items()
        )
        return Inventory(queues=queues, machines=machines)


def cluster(name, settings=None, **traits):
    return Cluster(SiteSettings(name=name, **{"poll": 5, "grace": 4, **(settings or {})}), **traits)
