"""Who reaches which site through which login. The engine is told of each login as of a site of its own."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from msgspec.structs import replace

from broker.model.callers import Caller
from broker.model.sites import COMMUNITY, Community, SiteSettings

Own = Mapping[tuple[str, str], Mapping[str, Any]]  # Users' own login settings, by owner and site.


def is_open_to(site: SiteSettings, user: Caller) -> bool:
    return not site.groups or not user.groups.isdisjoint(site.groups)


def _is_member(user: Caller, account: Community) -> bool:
    return user.name in account.users or not user.groups.isdisjoint(account.groups)


def logins_at(
    site: SiteSettings, users: Collection[Caller], own: Own, busy: Collection[str]
) -> Iterator[SiteSettings]:
    """Yield the site's definition, and then its logins. A `busy` login stays until its jobs have ended."""
    site, accounts = replace(site, community={}, members=frozenset()), site.community
    yield site
    admitted = [user for user in users if is_open_to(site, user)]
    holders = {user.name for user in admitted if not site.host or (user.name, site.name) in own}
    others = [user for user in admitted if user.name not in holders]
    for name, account in accounts.items():
        members = {user.name for user in others if _is_member(user, account)}
        others = [user for user in others if user.name not in members]
        yield replace(
            site,
            name=f"{site.name}@{COMMUNITY}{name}",
            members=frozenset(members),
            user=account.user,
            key=account.key,
            account=account.account or site.account,
        )
    start = f"{site.name}@"
    lingering = {key.removeprefix(start) for key in busy if key.startswith(start)}
    for name in sorted(holders | {name for name in lingering if not name.startswith(COMMUNITY)}):
        keys = own.get((name, site.name), {})
        yield replace(site, name=start + name, members=frozenset({name} & holders), **keys)
