"""A shared service's users: the uid that each name first had, their logins, and their suspensions."""

import json
from collections.abc import Mapping
from typing import Any

from msgspec.json import decode
from sqlalchemy import Connection, delete, select, union
from sqlalchemy.dialects.postgresql import insert

from broker.model.users import Suspension
from broker.store.rows import to_json
from broker.store.tables import accounts, logins, submissions, suspensions, usage


def every(connection: Connection) -> dict[str, int]:
    return {row.name: row.uid for row in connection.execute(select(accounts))}


def add(connection: Connection, uids: Mapping[str, int]) -> dict[str, int]:
    """Add the names that are new, and return the uids that all these names now have."""
    for name, uid in uids.items():
        connection.execute(insert(accounts).on_conflict_do_nothing(), {"name": name, "uid": uid})
    return {name: uid for name, uid in every(connection).items() if name in uids}


def owners(connection: Connection) -> set[str]:
    tables = submissions, logins, usage, suspensions
    return set(connection.scalars(union(*(select(table.c.owner) for table in tables))))


def own_logins(connection: Connection) -> dict[tuple[str, str], Mapping[str, Any]]:
    return {(row.owner, row.site): json.loads(row.record) for row in connection.execute(select(logins))}


def put_login(connection: Connection, owner: str, site: str, keys: Mapping[str, Any] | None) -> None:
    connection.execute(delete(logins).where(logins.c.owner == owner, logins.c.site == site))
    if keys is not None:
        connection.execute(insert(logins).values(owner=owner, site=site, record=json.dumps(keys)))


def suspended(connection: Connection) -> dict[str, Suspension]:
    return {row.owner: decode(row.record, type=Suspension) for row in connection.execute(select(suspensions))}


def put_suspension(connection: Connection, owner: str, suspension: Suspension | None) -> None:
    connection.execute(delete(suspensions).where(suspensions.c.owner == owner))
    if suspension:
        connection.execute(insert(suspensions).values(owner=owner, record=to_json(suspension)))
