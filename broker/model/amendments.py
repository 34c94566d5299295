"""An amendment changes what a job asks for, after its submit. The description itself never changes."""

from collections.abc import Iterable
from typing import Annotated, NamedTuple, Self

from msgspec import Meta, Struct
from msgspec.structs import asdict, replace

from broker.model.resources import Bytes, Count, Needs, Resources
from broker.model.spec import JobSpec
from broker.model.units import format_duration, format_size

_Names = Annotated[
    tuple[Annotated[str, Meta(pattern=r"^[^\x00]+$", max_length=1024)], ...], Meta(max_length=256)
]


class Amendment(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """A field that is None stays as it is."""

    memory_per_node: Bytes | None = None  # Either figure of memory replaces both of the job's.
    memory_total: Bytes | None = None
    walltime_s: Count | None = None
    sites: _Names | None = None  # An empty tuple allows every site.
    queues: _Names | None = None  # An empty tuple allows every queue.
    priority: Annotated[int, Meta(ge=-(2**31), lt=2**31)] | None = None

    def __bool__(self) -> bool:
        return self != AS_SUBMITTED

    def __str__(self) -> str:
        """Spell the amendment as the options that would make it."""
        options = {
            "--mem": self.memory_per_node and format_size(self.memory_per_node),
            "a total memory of": self.memory_total and format_size(self.memory_total),
            "--time": self.walltime_s and format_duration(self.walltime_s),
            "--site": _listed(self.sites),
            "--queue": _listed(self.queues),
            "--priority": self.priority,
        }
        return " ".join(f"{option} {value}" for option, value in options.items() if value is not None)

    def then(self, later: Self) -> Self:
        """Return one amendment with the effect of this one followed by `later`."""
        given = {name: value for name, value in asdict(later).items() if value is not None}
        cleared = {"memory_per_node": None, "memory_total": None} if later.sets_memory else {}
        return replace(self, **cleared | given)

    @property
    def sets_memory(self) -> bool:
        return bool(self.memory_per_node or self.memory_total)

    def applied_to(self, spec: JobSpec) -> JobSpec:
        if not self:
            return spec
        return replace(
            spec,
            resources=self._resources(spec.resources),
            needs=self._needs(spec.needs),
            priority=spec.priority if self.priority is None else self.priority,
        )

    def _resources(self, resources: Resources) -> Resources:
        if self.sets_memory:
            resources = replace(
                resources, memory_per_node=self.memory_per_node, memory_total=self.memory_total
            )
        return replace(resources, walltime_s=self.walltime_s or resources.walltime_s)

    def _needs(self, needs: Needs) -> Needs:
        if self.sites is not None:
            needs = replace(needs, sites=self.sites)
        if self.queues is None:
            return needs
        if len(self.queues) == 1:
            return replace(needs, queue=self.queues[0], queues=())
        return replace(needs, queue=None, queues=self.queues)


AS_SUBMITTED = Amendment()


class UpdateRequest(Struct, forbid_unknown_fields=True):
    ids: Annotated[list[str], Meta(min_length=1)]
    change: Amendment


class Ceiling(NamedTuple):
    """A job could ask for this much, and still fit a queue. The figures are 0 if it fits none."""

    memory_per_node: float
    memory_total: float
    walltime_s: float


def _listed(names: Iterable[str] | None) -> str | None:
    return None if names is None else ",".join(names) or "(any)"
