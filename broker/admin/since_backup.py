"""What a restore learns from the store that it replaces: the logins, drains and jobs that are newer."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

from sqlalchemy import Connection

from broker.model.errors import UnavailableError
from broker.model.records import Changes, LiveRecords, SiteRecord
from broker.model.spool import directory_name
from broker.model.users import Suspension
from broker.store import accounts, commit
from broker.store.database import Database

T = TypeVar("T")


class Latest(NamedTuple):
    installation: str
    records: LiveRecords
    uids: dict[str, int]
    logins: dict[tuple[str, str], Mapping[str, Any]]
    suspended: dict[str, Suspension]


def read_latest(database: Database) -> Latest | None:
    """Return None for a store that is too damaged to tell. An older one lacks some tables."""

    def entries(query: Callable[[Connection], dict[T, Any]]) -> dict[T, Any]:
        with suppress(UnavailableError):
            return database.read(query)
        return {}

    with suppress(UnavailableError):
        name, records = database.read(commit.installation_name), database.read(commit.load)
        return Latest(
            name, records, entries(accounts.every), entries(accounts.own_logins), entries(accounts.suspended)
        )
    return None


def carry_over(connection: Connection, latest: Latest | None) -> list[str]:
    """Add to a backup what users and administrators have set up since, and return lines that say so.

    Without its login, a user's next job would go through a community account unasked.
    """
    if not latest or latest.installation != commit.installation_name(connection):
        return [
            "there was no store to compare with, so all logins, drains and suspensions made since the backup "
            "are lost. The daemon's log will name the directories of jobs that were sent since"
        ]
    backup = commit.load(connection)
    accounts.add(connection, latest.uids)
    kept = [*_keep_accounts(connection, latest), *_keep_drains(connection, latest, backup)]
    return [*(f"kept, although the backup lacks it: {each}" for each in kept), *_unknown(latest, backup)]


def _keep_accounts(connection: Connection, latest: Latest) -> Iterator[str]:
    logins, suspended = accounts.own_logins(connection), accounts.suspended(connection)
    for (owner, site), keys in sorted(latest.logins.items()):
        if logins.get((owner, site)) != keys:
            accounts.put_login(connection, owner, site, keys)
            yield f"the login {site}@{owner}"
    for owner, suspension in sorted(latest.suspended.items()):
        if suspended.get(owner) != suspension:
            accounts.put_suspension(connection, owner, suspension)
            yield f"{owner} was {suspension}"


def _keep_drains(connection: Connection, latest: Latest, backup: LiveRecords) -> Iterator[str]:
    known = {each.name: each for each in backup.sites}
    for site in latest.records.sites:
        record = known.get(site.name) or SiteRecord(name=site.name)
        if (site.drained or site.abandoned) and not (record.drained or record.abandoned):
            record.drained, record.drain_note = True, site.drain_note
            commit.commit(connection, Changes(sites={site.name: record}))
            yield f"the drain of {site.name}"


def _unknown(latest: Latest, backup: LiveRecords) -> Iterator[str]:
    known = {each.token for each in backup.allocations}
    spools = {each.name: each.spool for each in latest.records.sites}
    for each in latest.records.allocations:
        if each.token not in known and not each.swept_at:
            directory = (
                f"{spools.get(each.site)}/{directory_name(latest.installation, each.site)}/{each.token}"
            )
            yield f"lost: the jobs of {each.shape.owner} in {directory} at {each.site}"
