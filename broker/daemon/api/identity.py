"""From an account of this machine to a `Caller`. Each door puts one into its requests, under `CALLER`."""

import grp
import os
import pwd
import re
from contextlib import suppress

from broker.config.service import Service
from broker.model.callers import Caller
from broker.model.errors import ForbiddenError

CALLER = "caller"


def later_owner(name: str, uid: int) -> str:
    """The owner's name for an account whose name has belonged to another uid."""
    return f"{name}~{uid}"


def account_name(owner: str) -> str:
    return re.sub(r"~\d+\Z", "", owner)


def sole_owner() -> Caller:
    """The one caller of a personal daemon."""
    name = str(uid := os.geteuid())
    with suppress(KeyError):
        name = pwd.getpwuid(uid).pw_name
    return Caller(name, uid, is_admin=True, is_alone=True)


def caller_of(account: int | str, service: Service) -> Caller:
    """By uid or name. The groups are the account's as of now, whenever its process logged in."""
    try:
        entry = pwd.getpwuid(account if isinstance(account, int) else pwd.getpwnam(account).pw_uid)
    except KeyError:
        raise ForbiddenError(f"{account} is no account of this machine; ask its administrator") from None
    groups = set()
    for gid in os.getgrouplist(entry.pw_name, entry.pw_gid):
        with suppress(KeyError):
            groups.add(grp.getgrgid(gid).gr_name)
    is_admin = entry.pw_uid in (0, os.geteuid()) or service.admin_group in groups
    return Caller(entry.pw_name, entry.pw_uid, frozenset(groups), is_admin)
