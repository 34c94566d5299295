"""These helpers check a request, and convert its figures into the terms of a batch system."""

import re
from math import ceil

from broker.adapters.base import Request
from broker.model.errors import InvalidError
from broker.model.resources import Aspect, Layout, Shape
from broker.model.units import MIB


def as_written(shape: Shape, layout: Layout, scheduler: str) -> dict[Aspect, tuple[str, ...]]:
    """Compute `Request.written` for a job of this shape, at a site with this scheduler."""
    directives = shape.needs.directives
    if not directives or directives.scheduler != scheduler:
        return {}
    standing = directives.standing(shape.resources)
    if shape.needs.pack:  # A pilot is sized for many jobs, so it takes only untranslated options.
        rest = (each for items in standing.values() for each in items if not each.translated)
        return {Aspect.OTHER: tuple(word for each in rest for word in each.words)}
    if not standing.get(Aspect.TIME):  # A warning signal may need a limit that no directive gave.
        standing.pop(Aspect.TIME, None)
    if shape.resources.total_memory and not layout.memory_per_node:  # The queue does not schedule memory.
        standing.pop(Aspect.MEMORY, None)
    return {
        aspect: tuple(word for each in items for word in each.words) for aspect, items in standing.items()
    }


def refuse_settings(request: Request, system: str, *keys: str) -> None:
    for key in keys:
        if getattr(request.settings, key) is not None:
            raise InvalidError(f"`{key}` means nothing to {system}; remove it, or use `submit_args`")


def refuse_args(request: Request, reserved: str) -> None:
    """`reserved` matches the options that broker needs to start, find and tell apart its jobs."""
    for argument in (*request.settings.submit_args, *request.written_words):
        if re.match(reserved, argument):
            raise InvalidError(f"`submit_args` has {argument!r}, which broker must control; remove it")


def plain(name: str, what: str) -> str:
    """Check a name for a place where batch systems read lists or expressions, and offer no quoting."""
    if not re.fullmatch(r"\w[\w.:+-]*", name):
        raise InvalidError(f"{what} {name!r} cannot be passed on; use only letters, digits and . : + - _")
    return name


def host_choice(request: Request) -> tuple[list[str], list[str]]:
    """Return (the only hosts to use, the hosts to avoid). At most one of the two lists has entries."""
    only = [plain(host, "host") for host in request.layout.hosts]
    avoid = [plain(host, "host") for host in request.avoid_hosts]
    if not only:
        return [], avoid
    healthy = [host for host in only if host not in avoid]
    return healthy if len(healthy) >= request.layout.nodes else only, []


def memory_bytes(layout: Layout, per: str) -> int:
    """Return the memory of one "cpu", one "node" or the whole "job", as `memory_per` names them."""
    memory = layout.memory_per_node or 0
    return {"cpu": -(-memory // layout.cpus_per_node), "node": memory, "job": memory * layout.nodes}[per]


def memory_mib(layout: Layout, per: str) -> int:
    return ceil(memory_bytes(layout, per) / MIB)


def minutes(seconds: int) -> int:
    return ceil(seconds / 60)
