"""Reconcile --cpus, --nodes, --tasks, --tasks-per-node and --cpus-per-task with each other and a file."""

from collections.abc import Mapping

from msgspec.structs import replace

from broker.model.errors import InvalidError
from broker.model.resources import Resources

FIGURES = ("nodes", "tasks", "tasks_per_node", "cpus_per_task")


def lay_out(resources: Resources, figures: Mapping[str, int], cpus: int | None) -> Resources:
    """`cpus` replaces the file's whole layout. The other figures replace only what they contradict."""
    if cpus:
        return _divide_cpus(
            replace(resources, **{name: figures.get(name) for name in FIGURES}), figures, cpus
        )
    merged = replace(resources, **figures)
    if figures.keys() & {"nodes", "tasks_per_node"} and "tasks" not in figures:
        is_implied = merged.nodes and merged.tasks_per_node
        return replace(merged, tasks=None) if is_implied or not _tasks_fit(merged) else merged
    for name in ("nodes", "tasks_per_node"):
        if "tasks" in figures and name not in figures and not _tasks_fit(merged):
            merged = replace(merged, **{name: None})
    return merged


def _tasks_fit(resources: Resources) -> bool:
    nodes, tasks = resources.nodes, resources.task_count
    return not nodes or nodes <= tasks <= nodes * (resources.tasks_per_node or tasks)


def _divide_cpus(resources: Resources, figures: Mapping[str, int], cpus: int) -> Resources:
    if not resources.cpus_per_task:
        resources = replace(resources, cpus_per_task=max(cpus // resources.task_count, 1))
    elif not resources.tasks and not (resources.nodes and resources.tasks_per_node):
        resources = replace(resources, tasks=max(cpus // resources.cpus_per_task, 1))
    if resources.total_cpus != cpus or not _tasks_fit(resources):
        others = " ".join(f"--{name.replace('_', '-')} {value}" for name, value in figures.items())
        raise InvalidError(
            f"--cpus {cpus} is the total over the job, and does not agree with {others}; "
            "make it the number of tasks times the CPUs of each, or leave it out"
        )
    return resources
