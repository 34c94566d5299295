"""Turn an account of this machine into a `Caller`. Lookups can block, so callers use a thread."""

import grp
import os
import pwd
from contextlib import suppress

from broker.config.tables import Service
from broker.model.callers import Caller
from broker.model.errors import ForbiddenError


def sole_owner() -> Caller:
    try:
        entry = pwd.getpwuid(uid := os.geteuid())
    except KeyError:
        return Caller(str(uid), uid, is_admin=True, is_personal=True, home=os.path.expanduser("~"))
    return Caller(entry.pw_name, uid, is_admin=True, is_personal=True, home=entry.pw_dir)


def caller_of(account: int | str, service: Service) -> Caller:
    """Look up a uid or name. The groups are today's, and not those that its process logged in with."""
    try:
        entry = pwd.getpwuid(account if isinstance(account, int) else pwd.getpwnam(account).pw_uid)
    except KeyError:
        raise ForbiddenError(f"{account} is no account of this machine; ask its administrator") from None
    groups = set()
    for gid in os.getgrouplist(entry.pw_name, entry.pw_gid):
        with suppress(KeyError):
            groups.add(grp.getgrgid(gid).gr_name)
    is_admin = entry.pw_uid in (0, os.geteuid()) or service.admin_group in groups
    return Caller(entry.pw_name, entry.pw_uid, frozenset(groups), is_admin, home=entry.pw_dir)
