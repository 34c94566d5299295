"""These types say what a job asks of a site, and how that request is laid out on one queue."""

from enum import StrEnum
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

MAX_RACE = 16
OPTIONAL = "?"  # In `Needs.modules`, this ends the name of a module that the job may run without.
SITE_NAME = r"[A-Za-z0-9_][A-Za-z0-9_-]{0,63}"

Count = Annotated[int, Meta(ge=1, le=2**31 - 1)]
Bytes = Annotated[int, Meta(ge=1, le=2**62)]
SiteValue = Annotated[str, Meta(pattern=rf"^{SITE_NAME}/[^\x00]+$", max_length=1024)]


class Resources(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """None leaves a figure open. The default is one task of one CPU, on as few nodes as hold the tasks."""

    nodes: Count | None = None
    tasks: Count | None = None  # This is the total over all nodes.
    tasks_per_node: Count | None = None
    cpus_per_task: Count | None = None
    memory_per_node: Bytes | None = None
    memory_total: Bytes | None = None  # The total is spread evenly over the nodes.
    gpus_per_node: Count | None = None
    gpu_type: str | None = None
    walltime_s: Count | None = None
    exclusive: bool = False
    features: tuple[str, ...] = ()  # Every node must have all of these.

    @property
    def task_count(self) -> int:
        return self.tasks or (self.nodes or 1) * (self.tasks_per_node or 1)

    @property
    def node_count(self) -> int | None:
        """Return None if the tasks may be spread as the site allows."""
        if self.nodes:
            return self.nodes
        if self.tasks_per_node:
            return -(-self.task_count // self.tasks_per_node)
        return 1 if self.task_count == 1 else None

    @property
    def cpus(self) -> int:
        return self.task_count * (self.cpus_per_task or 1)

    @property
    def total_cpus(self) -> int | None:
        """Return None if the job says nothing about CPUs."""
        return self.cpus if self.nodes or self.tasks or self.tasks_per_node or self.cpus_per_task else None

    @property
    def total_memory(self) -> int | None:
        on_nodes = (self.memory_per_node or 0) * (self.node_count or 1)
        return max(on_nodes, self.memory_total or 0) or None


class Aspect(StrEnum):
    """An aspect is a part of a request that a command-line option replaces as a whole."""

    CPUS = "cpus"
    MEMORY = "memory"
    GPUS = "gpus"
    TIME = "time"
    FEATURES = "features"
    EXCLUSIVE = "exclusive"
    LIMITS = "limits"
    OTHER = "other"

    def of(self, resources: Resources) -> tuple[object, ...]:
        return tuple(getattr(resources, field) for field in _FIELDS.get(self, ()))

    def cleared(self, resources: Resources) -> Resources:
        return replace(resources, **{field: getattr(Resources(), field) for field in _FIELDS.get(self, ())})


_FIELDS = {
    Aspect.CPUS: ("nodes", "tasks", "tasks_per_node", "cpus_per_task"),
    Aspect.MEMORY: ("memory_per_node", "memory_total"),
    Aspect.GPUS: ("gpus_per_node", "gpu_type"),
    Aspect.TIME: ("walltime_s",),
    Aspect.FEATURES: ("features",),
    Aspect.EXCLUSIVE: ("exclusive",),
}


class Directive(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    aspect: Aspect
    words: tuple[str, ...]
    translated: bool = True  # If False, `Resources` cannot express what the words ask for.


class Directives(Struct, frozen=True, forbid_unknown_fields=True):
    """These are a job's options in one scheduler's syntax. A site with that scheduler gets them unchanged."""

    scheduler: str
    read_as: Resources  # Where the job's resources differ from these, its owner has overridden the options.
    items: tuple[Directive, ...]

    def standing(self, resources: Resources) -> dict[Aspect, tuple[Directive, ...]]:
        """Return the options of each aspect that has not been overridden. An aspect may have none."""
        return {
            aspect: tuple(each for each in self.items if each.aspect is aspect)
            for aspect in Aspect
            if aspect.of(resources) == aspect.of(self.read_as)
        }


class Needs(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Besides its resources, these fields decide where a job may go and how it is submitted there."""

    sites: tuple[str, ...] = ()  # The job may go to any one of these.
    queue: str | None = None  # A queue is written `long` or `alpha/long`.
    hosts: tuple[str, ...] = ()  # Each entry allows a site, a machine, or `site/machine`.
    arch: str | None = None  # The name has passed through `inventory.canonical_arch`.
    os: str | None = None  # The name is that of `uname -s`, in lower case.
    software: tuple[str, ...] = ()
    requires: str | None = None  # `matching.expressions` defines the syntax of this and of `rank`.
    rank: str | None = None
    schedulers: tuple[str, ...] = ()  # Any one of these will do. A job with native options needs this.
    account: str | None = None
    qos: str | None = None
    reservation: str | None = None
    submit_args: tuple[str, ...] = ()
    project: str | None = None  # Fair share and usage count by project. Sites never see it.
    paid: bool = False  # The job may go to sites that have a price.
    pack: bool = False  # The job runs beside others of its shape, inside shared allocations.
    race: Annotated[int, Meta(ge=1, le=MAX_RACE)] = 1  # The job queues at this many sites, and runs at one.
    directives: Directives | None = None
    queues: tuple[str, ...] = ()  # These are further choices beside `queue`, and may hold wildcards.
    site_accounts: tuple[SiteValue, ...] = ()  # `alpha/proj1` takes the place of `account` at alpha.
    site_qos: tuple[SiteValue, ...] = ()
    modules: tuple[str, ...] = ()  # The job loads these in this order. It can do without one such as `gcc?`.

    @property
    def named_queues(self) -> tuple[str, ...]:
        return (self.queue, *self.queues) if self.queue else self.queues

    def queues_at(self, site: str) -> list[str]:
        """Return the queues named for this site, or else those named without a site."""
        named = [each.rpartition("/") for each in self.named_queues]
        own = [queue for where, _, queue in named if where == site]
        return own or [queue for where, _, queue in named if not where]

    def account_at(self, site: str) -> str | None:
        return _value_at(site, self.site_accounts) or self.account

    def qos_at(self, site: str) -> str | None:
        return _value_at(site, self.site_qos) or self.qos


def _value_at(site: str, values: tuple[str, ...]) -> str | None:
    return next((each.partition("/")[2] for each in values if each.startswith(f"{site}/")), None)


class Freight(Struct, frozen=True):
    """This is a large input, which is slow to send."""

    key: str  # Sites' caches know the input by this key.
    size: int  # An unknown size is 0.


class Shape(Struct, frozen=True, cache_hash=True):
    """Jobs of one shape are matched once and may share a native array."""

    owner: str
    resources: Resources
    needs: Needs
    shared_directory: str | None = None  # The site must see this path as the gateway does.
    freight: tuple[Freight, ...] = ()
    environment: Freight | None = None
    data_sets: tuple[str, ...] = ()


class Layout(Struct, frozen=True, omit_defaults=True):
    """A layout makes resources definite for one queue. `tasks` is at most `nodes * tasks_per_node`."""

    nodes: int = 1
    tasks: int = 1
    tasks_per_node: int = 1
    cpus_per_task: int = 1
    memory_per_node: int | None = None
    gpus_per_node: int = 0
    gpu_type: str | None = None  # The type is spelt as the site spells it.
    walltime_s: int | None = None
    exclusive: bool = False
    features: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()  # If any are given, only these machines of the queue may be used.

    @property
    def cpus_per_node(self) -> int:
        return self.tasks_per_node * self.cpus_per_task

    @property
    def cpus(self) -> int:
        return self.tasks * self.cpus_per_task
