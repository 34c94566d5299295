"""The uid that each name of a shared service's users had when it was first seen."""

from collections.abc import Mapping

from sqlalchemy import Connection, select, union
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
    """Return all owners who have jobs, logins or usage."""
    return set(connection.scalars(union(*(select(table.c.owner) for table in (submissions, logins, usage)))))
