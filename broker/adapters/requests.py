"""Checking a request against what one batch system can express."""

import re
from collections.abc import Iterable
from math import ceil

from broker.adapters.base import Request
from broker.model.errors import InvalidError
from broker.model.resources import Aspect, Layout, Shape
from broker.model.units import MIB


def as_written(shape: Shape, layout: Layout, scheduler: str) -> dict[Aspect, tuple[str, ...]]:
    """What `Request.written` is for a job of this shape, at a site with this scheduler."""
    directives = shape.needs.directives
    if not directives or directives.scheduler != scheduler:
        return {}
    standing = directives.standing(shape.resources)
    if shape.needs.pack:  # a pilot is sized for many jobs, so it takes only what its layout cannot say
        rest = (each for items in standing.values() for each in items if not each.translated)
        return {Aspect.OTHER: tuple(word for each in rest for word in each.words)}
    if not standing.get(Aspect.TIME):  # a signal before the end may need a limit that no directive gave
        standing.pop(Aspect.TIME, None)
    if shape.resources.total_memory and not layout.memory_per_node:  # the queue does not schedule memory
        standing.pop(Aspect.MEMORY, None)
    return {
        aspect: tuple(word for each in items for word in each.words) for aspect, items in standing.items()
    }


def refuse_settings(request: Request, system: str, *keys: str) -> None:
    for key in keys:
        if getattr(request.settings, key) is not None:
            raise InvalidError(f"`{key}` means nothing to {system}; remove it, or use `submit_args`")


def refuse_submit_args(request: Request, reserved: str) -> None:
    """`reserved` matches the options by which jobs are started, found and told apart."""
    for argument in (*request.settings.submit_args, *request.written_words):
        if re.match(reserved, argument):
            raise InvalidError(f"`submit_args` has {argument!r}, which broker must control; remove it")


def plain(name: str, what: str) -> str:
    """A name for a place where batch systems read lists, patterns or expressions, and offer no quoting."""
    if not re.fullmatch(r"\w[\w.:+-]*", name):
        raise InvalidError(f"{what} {name!r} cannot be passed on; use only letters, digits and . : + - _")
    return name


def host_choice(request: Request) -> tuple[list[str], list[str]]:
    """The only hosts to use, or else those to avoid. The hint yields to the job's own choice."""
    only = _host_names(request.layout.hosts)
    avoid = _host_names(request.avoid_hosts)
    if not only:
        return [], avoid
    healthy = [host for host in only if host not in avoid]
    return healthy if len(healthy) >= request.layout.nodes else only, []


def _host_names(hosts: Iterable[str]) -> list[str]:
    return [plain(host, "host") for host in hosts]


def mebibytes(size: int, shared_by: int = 1) -> int:
    return ceil(size / (MIB * shared_by))


def minutes(seconds: int) -> int:
    return ceil(seconds / 60)
