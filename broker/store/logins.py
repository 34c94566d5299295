"""The logins that the users of a shared service have added. They name keys, and hold none."""

import json
from collections.abc import Mapping
from typing import Any

from sqlalchemy import Connection, delete, insert, select

from broker.store.tables import logins


def every(connection: Connection) -> dict[tuple[str, str], Mapping[str, Any]]:
    return {(row.owner, row.site): json.loads(row.record) for row in connection.execute(select(logins))}


def put(connection: Connection, owner: str, site: str, keys: Mapping[str, Any] | None) -> None:
    connection.execute(delete(logins).where(logins.c.owner == owner, logins.c.site == site))
    if keys is not None:
        connection.execute(insert(logins).values(owner=owner, site=site, record=json.dumps(keys)))
