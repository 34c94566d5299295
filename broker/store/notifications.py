"""The outbox of notifications. A row stays until its message has been sent, and for good if it never is."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec import Struct
from msgspec.json import decode
from sqlalchemy import ColumnElement, Connection, and_, delete, func, insert, select, update

from broker.model.records import Job
from broker.model.states import State
from broker.store import cursors
from broker.store.rows import to_json
from broker.store.tables import jobs, notifications, specs, submissions, transitions

CURSOR = "notifications"
CONFIG = ""  # This is the sender of the config's URLs. No account has that name.


class Message(Struct, frozen=True):
    title: str
    body: str
    kind: str  # This is one of Apprise's types: success, warning or failure.


class Channel(NamedTuple):
    """A channel's messages go out one at a time."""

    sender: str
    position: int  # This counts among the URLs of the job, or of the config.


class Notification(Struct, frozen=True):
    number: int
    seq: int  # The submission ended with this entry of the log. After a retry it ends again.
    channel: Channel
    message: Message
    due: float | None  # None means that no further try is made.
    tries: int = 0
    problem: str | None = None


class End(NamedTuple):
    number: int
    seq: int
    has_urls: bool


def ends_after(connection: Connection, seq: int, most: int) -> list[End]:
    """Return the submissions that have ended since this entry of the log, without decoding any."""
    last = func.max(transitions.c.seq).label("seq")
    # Adding 0 keeps SQLite from walking the whole index on numbers for the grouping.
    number = (transitions.c.number + 0).label("submission")
    recent = select(number, last).where(transitions.c.seq > seq).group_by("submission").subquery()
    has_urls = select(specs.c.spec.contains('"notify":[')).where(specs.c.number == recent.c.submission)
    is_live = select(submissions.c.live).where(submissions.c.number == recent.c.submission)
    query = select(recent, has_urls.scalar_subquery()).where(is_live.scalar_subquery().is_(False))
    return [End(*row) for row in connection.execute(query.order_by(recent.c.seq).limit(most))]


def failed_jobs(connection: Connection, number: int) -> Iterator[Job]:
    query = select(jobs.c.record).where(jobs.c.number == number, jobs.c.state == State.FAILED)
    return (decode(record, type=Job) for record in connection.scalars(query.order_by(jobs.c.member)))


def add(connection: Connection, added: Sequence[Notification], reached: int) -> None:
    """The cursor moves in the same transaction, so that no end is missed or queued twice."""
    for each in added:
        key = {"number": each.number, "seq": each.seq, **each.channel._asdict()}
        connection.execute(insert(notifications).values(**key, due=each.due, record=to_json(each)))
    cursors.put(connection, CURSOR, reached)


def due_times(connection: Connection) -> dict[Channel, float]:
    columns = notifications.c
    query = select(columns.sender, columns.position, func.min(columns.due)).where(columns.due.is_not(None))
    rows = connection.execute(query.group_by(columns.sender, columns.position))
    return {Channel(sender, position): due for sender, position, due in rows}


def next_due(connection: Connection, channel: Channel, now: float) -> Notification | None:
    columns = notifications.c
    query = select(columns.record).where(_in(channel), columns.due <= now).order_by(columns.due, columns.seq)
    record = connection.scalar(query.limit(1))
    return decode(record, type=Notification) if record else None


def put(connection: Connection, changed: Notification) -> None:
    connection.execute(
        update(notifications).where(_is(changed)).values(due=changed.due, record=to_json(changed))
    )


def remove(connection: Connection, sent: Notification) -> None:
    connection.execute(delete(notifications).where(_is(sent)))


def unsent(connection: Connection, number: int) -> list[Notification]:
    query = select(notifications.c.record).where(notifications.c.number == number)
    records = connection.scalars(query.order_by(*notifications.primary_key))
    return [decode(record, type=Notification) for record in records]


def _in(channel: Channel) -> ColumnElement[bool]:
    return and_(notifications.c.sender == channel.sender, notifications.c.position == channel.position)


def _is(one: Notification) -> ColumnElement[bool]:
    return and_(_in(one.channel), notifications.c.number == one.number, notifications.c.seq == one.seq)
