"""Load adapters by name, whether they are built in or come from another package's entry point."""

from importlib.metadata import EntryPoint, entry_points

from broker.adapters.base import Adapter
from broker.model.errors import InvalidError

ENTRY_POINT_GROUP = "broker.adapters"

# Schedulers are detected in this order. Slurm is first because it ships look-alikes of qsub and bsub.
_BUILT_IN = {
    "slurm": "broker.adapters.slurm:Slurm",
    "gridengine": "broker.adapters.gridengine:GridEngine",
    "pbs": "broker.adapters.pbs:Pbs",
    "torque": "broker.adapters.torque:Torque",
    "lsf": "broker.adapters.lsf:Lsf",
    "htcondor": "broker.adapters.htcondor:HTCondor",
    "direct": "broker.adapters.direct:Direct",
}
_OURS = {name: EntryPoint(name, target, ENTRY_POINT_GROUP) for name, target in _BUILT_IN.items()}


def _entries() -> dict[str, EntryPoint]:
    outside = {entry.name: entry for entry in entry_points(group=ENTRY_POINT_GROUP)}
    return {name: outside[name] for name in sorted(outside.keys() - _OURS.keys())} | _OURS


def adapter_names() -> list[str]:
    """List adapters in the order of detection. Plug-ins come first, since they may refine a built-in one."""
    return list(_entries())


def adapter_class(name: str) -> type[Adapter]:
    entries = _OURS if name in _OURS else _entries()  # `_entries` is slow: it reads every installed package.
    if name not in entries:
        raise InvalidError(f"unknown scheduler {name!r}; choose one of {', '.join(entries)}")
    entry = entries[name]
    fix = "repair or uninstall the package that provides it"
    try:
        loaded = entry.load()
    except Exception as error:  # Importing another package's code can raise anything.
        raise InvalidError(f"scheduler {name!r}: cannot load {entry.value} ({error}); {fix}") from error
    if not (isinstance(loaded, type) and issubclass(loaded, Adapter)):
        raise InvalidError(f"scheduler {name!r}: {entry.value} is not a subclass of Adapter; {fix}")
    return loaded
