"""An inventory holds a site's queues, machines and modules as it reported them. None means unreported."""

import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from enum import StrEnum
from functools import cached_property, lru_cache
from itertools import compress
from typing import TypeVar

from msgspec import Struct

from broker.model.resources import OPTIONAL

T = TypeVar("T")

_MOST_SHOWN = 5
_MOST_SUBSETS = 32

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
    DRAINING = "draining"  # The machine finishes its jobs and takes no more.
    DOWN = "down"


class Machine(Struct, frozen=True, kw_only=True, gc=False):
    name: str
    cpus: int
    free_cpus: int
    state: MachineState = MachineState.UP
    memory_bytes: int | None = None
    free_memory_bytes: int | None = None  # This memory is not allocated to any job.
    virtual_memory_bytes: int | None = None
    gpus: dict[str, int] = {}  # The keys are GPU types, or "" where the site names none.
    free_gpus: int = 0
    features: tuple[str, ...] = ()
    arch: str | None = None  # The name has passed through `canonical_arch`.
    os: str | None = None  # The name is in lower case, as in `linux`.
    os_version: str | None = None
    sockets: int | None = None
    cores_per_socket: int | None = None
    threads_per_core: int | None = None
    load: float | None = None


# A key has a machine's CPUs, and then the CPUs, memory and GPUs that it can give.
MachineCounts = Counter[tuple[int, int, int | None, int]]


class Machines(tuple[Machine, ...]):
    """A cluster has many machines, but few kinds of them. All shapes share what is counted here."""

    def __init__(self, _: Iterable[Machine] = ()) -> None:
        self._subsets: dict[bytes, Machines] = {}
        numbers: dict[object, int] = {}
        self._kind_numbers = [
            numbers.setdefault(
                (m.cpus, m.memory_bytes, m.features, m.arch, m.os, *m.gpus.items()), len(numbers)
            )
            for m in self
        ]
        # This has one machine for each combination of hardware and system.
        self.kinds = list(dict(zip(self._kind_numbers, self, strict=True)).values())
        up = [m for m in self if m.state is MachineState.UP]
        self.when_empty: MachineCounts = Counter(
            (m.cpus, m.cpus, m.memory_bytes or None, sum(m.gpus.values())) for m in up
        )
        self.at_present: MachineCounts = Counter(
            (m.cpus, m.free_cpus, _free_memory(m), m.free_gpus) for m in up
        )

    @cached_property
    def cpus(self) -> int:
        return sum(machine.cpus for machine in self)

    @cached_property
    def free(self) -> tuple[int, int | None, int]:
        """The CPUs, memory and GPUs that they can give together. The memory is None if any is unreported."""
        counts = self.at_present.items()
        memory = [count * key[2] for key, count in counts if key[2] is not None]
        return (
            sum(count * key[1] for key, count in counts),
            sum(memory) if len(memory) == len(counts) else None,
            sum(count * key[3] for key, count in counts),
        )

    def spread(self, values: Sequence[T]) -> list[T]:
        """Turn a value for each of `kinds` into one for each machine."""
        return list(map(values.__getitem__, self._kind_numbers))

    def of_kinds(self, passes: Callable[[Machine], object]) -> "Machines":
        """Return those that pass a test which reads only their hardware and system."""
        verdicts = [bool(passes(kind)) for kind in self.kinds]
        return self if all(verdicts) else self.select(self.spread(verdicts))

    def select(self, verdicts: Iterable[bool]) -> "Machines":
        """Return those whose verdict is true."""
        if all(key := bytes(verdicts)):
            return self
        if key not in self._subsets:
            if len(self._subsets) >= _MOST_SUBSETS:
                self._subsets.clear()
            self._subsets[key] = Machines(compress(self, key))
        return self._subsets[key]


def _free_memory(machine: Machine) -> int | None:
    return machine.memory_bytes or None if machine.free_memory_bytes is None else machine.free_memory_bytes


class Queue(Struct, frozen=True, kw_only=True):
    name: str
    machines: tuple[str, ...]
    is_default: bool = False
    closed: str | None = None  # This says why the queue starts no job at present.
    max_walltime_s: int | None = None
    default_walltime_s: int | None = None
    max_nodes: int | None = None  # This limit and the next two apply to each job.
    max_cpus: int | None = None
    max_memory_per_node: int | None = None
    slots: int | None = None  # The queue may use this many CPUs at once, if its machines have more.
    pending_jobs: int = 0  # This counts the jobs of all users, except held ones.
    pending_cpus: int = 0
    hides_backlog: bool = False  # The two counts above leave out other users' jobs.
    preemptible: bool = False  # Jobs of other queues may preempt this queue's jobs.
    whole_nodes: bool = False  # The queue allocates, and charges for, whole machines.
    schedules_memory: bool = True  # A queue that does not would refuse a request for memory.
    boots_nodes: bool = False  # Some machines are switched off until a job needs them.


class Maintenance(Struct, frozen=True, kw_only=True):
    """Machines run nothing between `start` and `end`, which are epoch seconds."""

    name: str = ""
    start: float
    end: float
    machines: tuple[str, ...] = ()  # An empty tuple means all machines.


class Modules(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A login at the site can load these modules, with Lmod or Environment Modules."""

    read_at: float
    # The names are compressed, because every survey stores them again. None means that they are unknown.
    listing: bytes | None = None
    is_flat: bool = False  # No module makes further modules available, as those of a hierarchy do.

    @classmethod
    def of(cls, names: Iterable[str], read_at: float, *, is_flat: bool) -> "Modules":
        text = "\n".join(sorted(set(names)))
        return cls(read_at=read_at, listing=zlib.compress(text.encode(errors="replace")), is_flat=is_flat)

    def first_missing(self, loads: Sequence[str]) -> str | None:
        """Return a module that a script with these loads is sure not to find."""
        if self.listing is None:
            return None
        checked = loads if self.is_flat else loads[:1]
        needed = (name for name in checked if not name.endswith(OPTIONAL))
        return next((name for name in needed if not _may_have(self.listing, name)), None)

    def versions_of(self, name: str) -> Sequence[str]:
        names = _by_package(self.listing).get(_package(name), []) if self.listing else []
        return [each for each in names if "/" in each and "/." not in each][-_MOST_SHOWN:]


def _package(name: str) -> str:
    return name.partition("/")[0].partition("@")[0].lower()


@lru_cache(maxsize=64)
def _by_package(listing: bytes) -> dict[str, list[str]]:
    packages: dict[str, list[str]] = {}
    for name in zlib.decompress(listing).decode().split():
        packages.setdefault(_package(name), []).append(name)
    return packages


def _may_have(listing: bytes, name: str) -> bool:
    """Both tools complete `gcc/12` to `gcc/12.2`, and a version such as `latest` need not be listed."""
    wanted = name.lower().partition("@")[0].removesuffix(".lua").rstrip("/")
    directory, _, version = wanted.rpartition("/")
    if directory and not version[:1].isdigit():
        wanted = directory
    if _package(wanted) not in _by_package(listing):
        wanted = wanted.partition("+")[0]  # The rest may be a variant, as in `hdf5+mpi`.
    return any(each.lower().startswith(wanted) for each in _by_package(listing).get(_package(wanted), ()))


class Inventory(Struct, frozen=True, kw_only=True, dict=True):
    queues: tuple[Queue, ...]
    machines: tuple[Machine, ...]
    maintenance: tuple[Maintenance, ...] = ()
    version: str | None = None  # This is the scheduler's version.
    user: str | None = None  # The login uses this account.
    max_array_size: int | None = None
    warnings: tuple[str, ...] = ()  # `broker site check` shows these to the user.
    modules: Modules | None = None

    @cached_property
    def members(self) -> dict[str, Machines]:
        """The machines of each queue. Queues with the same machines share one object."""
        named = {machine.name: machine for machine in self.machines}
        shared = {
            names: Machines(named[name] for name in names if name in named)
            for names in {queue.machines for queue in self.queues}
        }
        return {queue.name: shared[queue.machines] for queue in self.queues}

    @cached_property
    def full_names(self) -> dict[str, str]:
        """The machines' names, by the part before the domain."""
        return {machine.name.partition(".")[0]: machine.name for machine in reversed(self.machines)}
