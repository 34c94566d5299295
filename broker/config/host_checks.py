"""Check a shared service's config against this machine: its accounts, groups and files."""

import grp
import os
import pwd
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress

from broker.config.document import BadKeyError, line_of, read_text
from broker.config.settings import Settings
from broker.model.callers import account_name
from broker.model.errors import InvalidError

Keys = tuple[str, ...]


def check_host(path: str, settings: Settings, text: str | None = None) -> None:
    """Raise all faults at once, each with its line. Run this as the service's account."""
    if faults := list(host_faults(settings)):
        lines = read_text(path) if text is None else text
        raise InvalidError("\n".join(f"{path}:{line_of(lines, each.keys)}: {each}" for each in faults))


def check_not_writable(path: str, settings: Settings) -> None:
    """Whoever can change a service's config can act as every user."""
    if not (service := settings.service):
        return
    status, trusted = os.stat(path), {0}
    with suppress(KeyError):
        trusted.add(pwd.getpwnam(service.user).pw_gid)
        trusted.add(grp.getgrnam(service.admin_group or "root").gr_gid)
    if status.st_mode & stat.S_IWOTH or (status.st_mode & stat.S_IWGRP and status.st_gid not in trusted):
        raise InvalidError(
            f"{path} has mode {stat.S_IMODE(status.st_mode):o}, so users could change it and act as "
            f"each other; run `chmod go-w {path}`"
        )


def host_faults(settings: Settings) -> Iterator[BadKeyError]:
    if not (service := settings.service):
        return
    users: list[tuple[Keys, str]] = [(("service", "user"), service.user)]
    users += [(("scheduling", "users", name), name) for name in settings.scheduling.users]
    groups: list[tuple[Keys, str]] = []
    if service.admin_group:
        groups.append((("service", "admin_group"), service.admin_group))
    for site in settings.sites.values():
        groups += [(("sites", site.name, "groups"), name) for name in site.groups]
        for title, account in site.community.items():
            table = ("sites", site.name, "community", title)
            users += [((*table, "users"), name) for name in account.users]
            groups += [((*table, "groups"), name) for name in account.groups]
            if problem := _key_problem(account.key, service.user):
                yield BadKeyError((*table, "key"), problem)
    yield from _unknown("user", users, lambda owner: pwd.getpwnam(account_name(owner)))
    yield from _unknown("group", groups, grp.getgrnam)


def _unknown(
    kind: str, names: list[tuple[Keys, str]], look_up: Callable[[str], object]
) -> Iterator[BadKeyError]:
    for keys, name in names:
        try:
            look_up(name)
        except (KeyError, ValueError):
            yield BadKeyError(keys, f"this machine has no {kind} {name!r}; correct the name, or remove it")


def _key_problem(path: str, user: str) -> str | None:
    try:
        if not stat.S_ISREG((status := os.stat(path)).st_mode):
            return f"{path} is not a file; name the private key"
        os.close(os.open(path, os.O_RDONLY))
    except OSError as error:
        return f"cannot read {path} ({error.strerror}); put it there with `install -o {user} -m 600`"
    # Root may own the key, and let the service read it through the service's own group.
    is_for_service = status.st_uid == 0 and status.st_gid == os.getegid()
    if status.st_mode & (0o027 if is_for_service else 0o077):
        return (
            f"{path} has mode {stat.S_IMODE(status.st_mode):o}, so it is not private; run `chmod 600` on it"
        )
    return None
