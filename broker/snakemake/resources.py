"""Turns the threads and resources of a Snakemake job into broker's."""

from typing import Any

from broker.model.errors import InvalidError
from broker.model.resources import Needs, Resources

_MAPPED = {"runtime", "gpu", "gpu_model", "site", "queue", "account", "qos", "mem", "mem_mb", "mem_mib"}
_USED_BY_SNAKEMAKE = {"_cores", "_nodes", "tmpdir"}


def resources_of(job: Any) -> Resources:
    megabytes, minutes = _count(job, "mem_mb"), _count(job, "runtime")
    return Resources(
        cpus_per_task=max(job.threads, 1),
        memory_per_node=megabytes and megabytes * 10**6,
        walltime_s=minutes and minutes * 60,
        gpus_per_node=_count(job, "gpu"),
        gpu_type=_text(job, "gpu_model"),
    )


def needs_of(job: Any) -> Needs:
    return Needs(
        sites=tuple((_text(job, "site") or "").replace(",", " ").split()),
        queue=_text(job, "queue"),
        account=_text(job, "account"),
        qos=_text(job, "qos"),
    )


def unmapped_resources(job: Any) -> set[str]:
    """Snakemake derives `disk` and `disk_mib` from `disk_mb`, so one name stands for all three."""
    names = {"disk_mb" if name in ("disk", "disk_mib") else name for name, _ in job.resources.items()}
    return names - _MAPPED - _USED_BY_SNAKEMAKE


def _count(job: Any, name: str) -> int | None:
    value = job.resources.get(name)
    if value is not None and not (isinstance(value, int) and value >= 0):
        raise InvalidError(f"its resource {name} is {value!r}; give a whole number that is not negative")
    return value or None


def _text(job: Any, name: str) -> str | None:
    value = job.resources.get(name)
    return None if value in (None, "") else str(value)
