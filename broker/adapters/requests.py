"""Checking a request against what one batch system can express."""

import re
from collections.abc import Iterable
from math import ceil

from broker.adapters.base import Request
from broker.model.errors import InvalidError
from broker.model.units import MIB


def refuse_settings(request: Request, system: str, *keys: str) -> None:
    for key in keys:
        if getattr(request.settings, key) is not None:
            raise InvalidError(f"`{key}` means nothing to {system}; remove it, or use `submit_args`")


def refuse_submit_args(request: Request, reserved: str) -> None:
    """`reserved` matches the options by which jobs are started, found and told apart."""
    for argument in request.settings.submit_args:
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
