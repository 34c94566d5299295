"""How far each follower of the numbered log has got."""

from sqlalchemy import Connection, delete, insert, select

from broker.store.tables import cursors


def get(connection: Connection, name: str) -> int | None:
    seq: int | None = connection.scalar(select(cursors.c.seq).where(cursors.c.name == name))
    return seq


def put(connection: Connection, name: str, seq: int) -> None:
    drop(connection, name)
    connection.execute(insert(cursors).values(name=name, seq=seq))


def drop(connection: Connection, name: str) -> None:
    connection.execute(delete(cursors).where(cursors.c.name == name))
