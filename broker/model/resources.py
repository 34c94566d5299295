"""What a job asks of a site, and what that becomes on one queue."""

from enum import StrEnum
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

MAX_RACE = 16

Count = Annotated[int, Meta(ge=1, le=2**31 - 1)]
Bytes = Annotated[int, Meta(ge=1, le=2**62)]


class Resources(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """None leaves a figure open: one task of one CPU, on as few nodes as will hold the tasks."""

    nodes: Count | None = None
    tasks: Count | None = None  # over the whole job
    tasks_per_node: Count | None = None
    cpus_per_task: Count | None = None
    memory_per_node: Bytes | None = None
    memory_total: Bytes | None = None  # spread evenly over the nodes
    gpus_per_node: Count | None = None
    gpu_type: str | None = None
    walltime_s: Count | None = None
    exclusive: bool = False
    features: tuple[str, ...] = ()  # every node has them all

    @property
    def task_count(self) -> int:
        return self.tasks or (self.nodes or 1) * (self.tasks_per_node or 1)

    @property
    def node_count(self) -> int | None:
        """None when the tasks may be spread as the site allows."""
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
        """None when nothing is said of them."""
        return self.cpus if self.nodes or self.tasks or self.tasks_per_node or self.cpus_per_task else None

    @property
    def total_memory(self) -> int | None:
        on_nodes = (self.memory_per_node or 0) * (self.node_count or 1)
        return max(on_nodes, self.memory_total or 0) or None


class Aspect(StrEnum):
    """A part of a request that an option on the command line replaces as a whole."""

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
    translated: bool = True  # otherwise only these words say what it asks for


class Directives(Struct, frozen=True, forbid_unknown_fields=True):
    """A job's options in one scheduler's own words, which a site with that scheduler is given unchanged."""

    scheduler: str
    read_as: Resources  # where the job's resources differ from these, its owner has overridden the options
    items: tuple[Directive, ...]

    def standing(self, resources: Resources) -> dict[Aspect, tuple[Directive, ...]]:
        """Each aspect that has not been overridden, with its options. It may have none."""
        return {
            aspect: tuple(each for each in self.items if each.aspect is aspect)
            for aspect in Aspect
            if aspect.of(resources) == aspect.of(self.read_as)
        }


class Needs(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Everything besides resources that decides where a job may go and how it is submitted there."""

    sites: tuple[str, ...] = ()  # any one of them
    queue: str | None = None  # `long`, or `alpha/long`
    hosts: tuple[str, ...] = ()  # only these: a site, a machine, or `site/machine`
    arch: str | None = None  # see inventory.canonical_arch
    os: str | None = None  # lower case, as `uname -s` names it
    software: tuple[str, ...] = ()
    requires: str | None = None  # see matching.expressions
    rank: str | None = None
    schedulers: tuple[str, ...] = ()  # any one of them; set when submit_args are in their dialect
    account: str | None = None
    qos: str | None = None
    reservation: str | None = None
    submit_args: tuple[str, ...] = ()
    project: str | None = None  # for fair share and usage; sites never hear of it
    paid: bool = False  # it may go to sites that have a price
    pack: bool = False  # run side by side with others of its shape, inside shared allocations
    race: Annotated[int, Meta(ge=1, le=MAX_RACE)] = 1  # queue at this many sites; the first to start runs it
    directives: Directives | None = None


class Freight(Struct, frozen=True):
    """An input that is slow to send."""

    key: str  # under which sites' caches know it
    size: int  # 0 if unknown


class Shape(Struct, frozen=True):
    """Jobs of one shape are matched once and may share a native array."""

    owner: str
    resources: Resources
    needs: Needs
    shared_directory: str | None = None  # the site must see this path as the gateway does
    freight: tuple[Freight, ...] = ()


class Layout(Struct, frozen=True, omit_defaults=True):
    """Resources made definite for one queue. `tasks` is at most `nodes * tasks_per_node`."""

    nodes: int = 1
    tasks: int = 1
    tasks_per_node: int = 1
    cpus_per_task: int = 1
    memory_per_node: int | None = None
    gpus_per_node: int = 0
    gpu_type: str | None = None  # as the site spells it
    walltime_s: int | None = None
    exclusive: bool = False
    features: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()  # when given, only these machines of the queue may be used

    @property
    def cpus_per_node(self) -> int:
        return self.tasks_per_node * self.cpus_per_task

    @property
    def cpus(self) -> int:
        return self.tasks * self.cpus_per_task
