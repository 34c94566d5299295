"""What a site has, as its scheduler last reported it. None means not reported."""

from enum import StrEnum

from msgspec import Struct

_ARCH_SPELLINGS = {
    "amd64": "x86_64",
    "x64": "x86_64",
    "x86-64": "x86_64",
    "i386": "x86",
    "i686": "x86",
    "x86_32": "x86",
    "arm64": "aarch64",
}


def canonical_arch(name: str) -> str:
    return _ARCH_SPELLINGS.get(name.lower(), name.lower())


class MachineState(StrEnum):
    UP = "up"
    DRAINING = "draining"  # runs what it has and takes no more
    DOWN = "down"


class Machine(Struct, frozen=True, kw_only=True):
    name: str
    cpus: int
    free_cpus: int
    state: MachineState = MachineState.UP
    memory_bytes: int | None = None
    free_memory_bytes: int | None = None  # not promised to a job
    virtual_memory_bytes: int | None = None
    gpus: dict[str, int] = {}  # by type; "" where the site names none
    free_gpus: int = 0
    features: tuple[str, ...] = ()
    arch: str | None = None  # through canonical_arch
    os: str | None = None  # lower case: linux
    os_version: str | None = None
    sockets: int | None = None
    cores_per_socket: int | None = None
    threads_per_core: int | None = None
    load: float | None = None


class Queue(Struct, frozen=True, kw_only=True):
    name: str
    machines: tuple[str, ...]
    is_default: bool = False
    closed: str | None = None  # why it starts nothing at present
    max_walltime_s: int | None = None
    default_walltime_s: int | None = None
    max_nodes: int | None = None  # this and the next two are per job
    max_cpus: int | None = None
    max_memory_per_node: int | None = None
    slots: int | None = None  # CPUs that it may use at once, where that is fewer than its machines have
    pending_jobs: int = 0  # of all users, held ones aside
    pending_cpus: int = 0
    hides_backlog: bool = False  # the two figures above then leave out other users' jobs
    preemptible: bool = False  # its jobs give way to those of other queues
    whole_nodes: bool = False  # it gives, and charges for, whole machines
    schedules_memory: bool = True  # where it does not, a request for memory would be refused
    boots_nodes: bool = False  # some of its machines are switched off until a job needs them


class Maintenance(Struct, frozen=True, kw_only=True):
    """A time in which machines run nothing, in epoch seconds."""

    name: str = ""
    start: float
    end: float
    machines: tuple[str, ...] = ()  # none named: all


class Inventory(Struct, frozen=True, kw_only=True):
    queues: tuple[Queue, ...]
    machines: tuple[Machine, ...]
    maintenance: tuple[Maintenance, ...] = ()
    version: str | None = None  # the scheduler's
    user: str | None = None  # the login's
    max_array_size: int | None = None
    warnings: tuple[str, ...] = ()  # what `site check` should tell the user
