"""A shared service's users: the uid that each name first had, and their logins, which hold no keys."""

import json
from collections.abc import Mapping
from typing import Any

from sqlalchemy import Connection, delete, select, union
from sqlalchemy.dialects.postgresql import insert

from broker.store.tables import accounts, logins, submissions, usage


def every(connection: Connection) -> dict[str, int]:
    return {row.name: row.uid for row in connection.execute(select(accounts))}


def add(connection: Connection, uids: Mapping[str, int]) -> dict[str, int]:
    """Add the names that are new, and return the uids that all these names now have."""
    for name, uid in uids.items():
        connection.execute(insert(accounts).on_conflict_do_nothing(), {"name": name, "uid": uid})
    return {name: uid for name, uid in every(connection).items() if name in uids}


def owners(connection: Connection) -> set[str]:
    return set(connection.scalars(union(*(select(table.c.owner) for table in (submissions, logins, usage)))))


def own_logins(connection: Connection) -> dict[tuple[str, str], Mapping[str, Any]]:
    return {(row.owner, row.site): json.loads(row.record) for row in connection.execute(select(logins))}


def put_login(connection: Connection, owner: str, site: str, keys: Mapping[str, Any] | None) -> None:
    connection.execute(delete(logins).where(logins.c.owner == owner, logins.c.site == site))
    if keys is not None:
        connection.execute(insert(logins).values(owner=owner, site=site, record=json.dumps(keys)))
