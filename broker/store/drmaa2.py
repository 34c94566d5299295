"""The named sessions of DRMAA 2, and their templates. Jobs belong to them by key, as in `drmaa.py`."""

from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import Connection, delete, select
from sqlalchemy.dialects.postgresql import insert

from broker.model.ids import JobId
from broker.store import drmaa
from broker.store.queries import Found
from broker.store.tables import drmaa2_sessions, drmaa2_templates, drmaa_reaped


class Session(NamedTuple):
    name: str
    id: str  # Jobs' keys hold the id, so a later session of the same name starts empty.
    contact: str


def create(connection: Connection, session: Session) -> bool:
    """Return False if another session has the name."""
    connection.execute(insert(drmaa2_sessions).on_conflict_do_nothing(), session._asdict())
    return named(connection, session.name) == session


def named(connection: Connection, name: str) -> Session | None:
    row = connection.execute(select(drmaa2_sessions).where(drmaa2_sessions.c.name == name)).first()
    return Session(*row) if row else None


def sessions(connection: Connection) -> list[Session]:
    return sorted(Session(*row) for row in connection.execute(select(drmaa2_sessions)))


def destroy(connection: Connection, session: Session) -> None:
    connection.execute(delete(drmaa2_sessions).where(drmaa2_sessions.c.id == session.id))
    connection.execute(delete(drmaa2_templates).where(drmaa2_templates.c.session == session.id))


def keep_template(connection: Connection, session: Session, key: str, fields: bytes) -> None:
    row = {"key": key, "session": session.id, "fields": fields}
    connection.execute(insert(drmaa2_templates).on_conflict_do_nothing(), row)


def template(connection: Connection, key: str | None) -> bytes | None:
    fields: bytes | None = connection.scalar(
        select(drmaa2_templates.c.fields).where(drmaa2_templates.c.key == key)
    )
    return fields


def drop_template(connection: Connection, key: str | None) -> None:
    connection.execute(delete(drmaa2_templates).where(drmaa2_templates.c.key == key))


def reap(connection: Connection, found: Found, token: str) -> None:
    drmaa.reap_all(connection, [found.id], token)
    if found.id.member is None:
        drop_template(connection, found.submission.key)


def reaped(connection: Connection, ids: Collection[JobId]) -> set[JobId]:
    """Return the reaped among these jobs, and perhaps some between them. A single job has the index 0."""
    numbers, members = [each.number for each in ids], [each.member for each in ids if each.member is not None]
    query = select(drmaa_reaped.c.number, drmaa_reaped.c.member)
    query = query.where(drmaa_reaped.c.number.between(min(numbers, default=0), max(numbers, default=0)))
    if len(members) == len(ids) > 0:
        query = query.where(drmaa_reaped.c.member.between(min(members), max(members)))
    return {JobId(*row) for row in connection.execute(query)}
