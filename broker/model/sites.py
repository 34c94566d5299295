"""A site's settings: the keys of one `[sites.NAME]` table, with durations in seconds."""

from typing import Literal

from msgspec import Struct

from broker.model.inventory import Maintenance
from broker.model.resources import Count

Attribute = str | bool | int | float


# A shared service has a "site" for each login: `alpha@ada`, or `alpha@+physics` for a community account.
COMMUNITY = "+"


def title_of(login: str) -> str:
    """The name of its site."""
    return login.partition("@")[0]


def holder_of(login: str) -> str | None:
    """The user whose own login this is."""
    holder = login.partition("@")[2]
    return holder if holder and not holder.startswith(COMMUNITY) else None


class Community(Struct, frozen=True, kw_only=True):
    """An account at a site that several users of a shared service have in common."""

    user: str
    key: str
    account: str | None = None
    users: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()


class Machines(Struct, frozen=True, kw_only=True):
    """A queue's machines, all alike, for a site that does not list them."""

    count: int
    cpus: int
    memory: int | None = None
    gpus: int = 0


class QueueSettings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """How to submit. A queue's values replace its site's, but `submit_args` add up."""

    enabled: bool = True
    account: str | None = None
    qos: str | None = None
    submit_args: tuple[str, ...] = ()
    launcher: str | None = None  # shell words put before a parallel command; by default the adapter's
    parallel_environment: str | None = None  # Grid Engine, for several CPUs of one machine
    mpi_environment: str | None = None  # Grid Engine, for several machines
    memory_resource: str | None = None  # the site's name for it: h_vmem, pmem
    memory_per: Literal["cpu", "node", "job"] | None = None  # what that resource counts
    memory_unit: Literal["KB", "MB", "GB"] | None = None  # of LSF's bare numbers
    gpu_resource: str | None = None
    machines: Machines | None = None  # Slurm


class SiteSettings(QueueSettings, frozen=True, kw_only=True):
    name: str

    host: tuple[str, ...] = ()  # login nodes, tried in order. None at all: this machine, without SSH
    port: Count | None = None
    user: str | None = None
    key: str | None = None
    known_hosts: str | None = None
    ssh_config: str | None = None
    transport: Literal["asyncssh", "openssh"] = "asyncssh"

    scheduler: str | None = None  # detected when left out
    cluster: str | None = None  # Slurm, where the login node serves several
    spool: str = "~/.broker"
    cache: int = 4 * 2**30  # the most bytes of one user's inputs to keep there
    prelude: str = ""
    shared_paths: tuple[str, ...] = ()
    software: dict[str, str] = {}
    attributes: dict[str, Attribute] = {}
    queues: dict[str, QueueSettings] = {}
    cpus: Count | None = None  # `direct` only: use no more than this of the host
    memory: int | None = None

    poll: float = 60  # the least time between two status queries
    refresh: float | None = None  # between two inventories; by default `poll`
    grace: float = 60  # how long the shared file system may lag
    timeout: float = 60  # for any one call, and for silence during a transfer
    wait_for_verdict: bool = False  # let the scheduler's verdict overrule an exit code of 0
    move_after: float = 30  # a job queued for this long goes to a site that could start it at once
    speed: float = 1  # of its cores, relative to other sites'
    price: float = 0  # of a core-hour; above zero, only for jobs that opt in
    budget: float | None = None  # the most that may ever be spent there
    maintenance: tuple[Maintenance, ...] = ()  # that its scheduler does not report
    allow_race: bool = True
    pack_time: float = 3600  # the time limit of an allocation for packed jobs, unless they need more
    max_queued: Count = 100
    max_array: Count = 1000
    max_connects_per_hour: Count = 60

    groups: tuple[str, ...] = ()  # that may use it; without any, all may
    community: dict[str, Community] = {}
    members: frozenset[str] | None = None  # whose jobs this login takes; no key of the config

    @property
    def title(self) -> str:
        return title_of(self.name)

    def admits(self, owner: str) -> bool:
        return self.members is None or owner in self.members

    def for_queue(self, queue: str) -> QueueSettings:
        own = self.queues.get(queue, QueueSettings())
        merged = {key: getattr(own, key) or getattr(self, key) for key in QueueSettings.__struct_fields__}
        merged |= {"enabled": self.enabled and own.enabled, "submit_args": self.submit_args + own.submit_args}
        return QueueSettings(**merged)
