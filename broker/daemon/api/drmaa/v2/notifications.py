"""Notifications, from the log that also serves `broker events`."""

import time
from collections.abc import Iterator

from sqlalchemy import Connection

from broker.daemon.api.drmaa.v2.call import Call
from broker.daemon.api.drmaa.v2.infos import job_state
from broker.drmaa.values import Event, Notification, NotificationBatch
from broker.model.callers import Caller
from broker.model.records import Attempt, LogEntry
from broker.model.states import State
from broker.store import drmaa, drmaa2, queries

PAGE = 1000
LONGEST_WAIT_S = 20  # A listener that has been replaced must end in time.


async def news(call: Call, after: int) -> NotificationBatch:
    """Wait for notifications after this point of the log. For -1, return only the present point."""
    store, until = call.daemon.store, time.monotonic() + LONGEST_WAIT_S
    if after < 0:
        return NotificationBatch(await store.read(queries.last_seq))
    with call.daemon.loop.notifier.subscribe() as subscription:
        while True:
            found = await store.read(_news_after, after, call.user)
            if found.notifications or time.monotonic() >= until:
                return found
            if found.sequence == after:
                await subscription.wait(until - time.monotonic())
            after = found.sequence


def _news_after(connection: Connection, after: int, user: Caller) -> NotificationBatch:
    entries = queries.log_entries(connection, (), after, PAGE)
    names = (
        {session.id: user.chosen(session.name) for session in drmaa2.sessions(connection)} if entries else {}
    )
    submissions = queries.by_number(connection, {entry.job.number for _, entry in entries})
    sessions = {number: names.get(drmaa.session_of(its) or "") for number, its in submissions.items()}
    named = {entry.job for _, entry in entries if sessions[entry.job.number] and not entry.indices}
    attempts = {job.id: job.attempts for each in queries.find(connection, list(named)) for job in each.jobs}
    notifications = [
        notification
        for _, entry in entries
        if (session := sessions[entry.job.number])
        for notification in _notifications(entry, attempts.get(entry.job, []), session)
    ]
    return NotificationBatch(entries[-1][0] if entries else after, notifications)


def _notifications(entry: LogEntry, attempts: list[Attempt], session: str) -> Iterator[Notification]:
    ran_before = any(each.started_at and each.started_at <= entry.time for each in attempts)
    if (event := _event(entry, attempts)) is not None:
        ids = [f"{entry.job}.{index}" for index in entry.indices] if entry.indices else [str(entry.job)]
        yield from (Notification(event, id, session, job_state(entry.state, ran_before)) for id in ids)


def _event(entry: LogEntry, attempts: list[Attempt]) -> Event | None:
    """Return None for a change between two states that are the same to DRMAA."""
    match entry.state:
        case State.STAGING_IN:
            queues = [(each.site, each.queue) for each in attempts if each.placed_at <= entry.time]
            return Event.MIGRATED if len(set(queues[-2:])) == 2 else None
        case State.WAITING if entry.site:
            earlier = [each for each in attempts if each.placed_at < entry.time]
            return Event.NEW_STATE if earlier and earlier[-1].started_at else None
        case State.QUEUED | State.STAGING_OUT:
            return None
    return Event.NEW_STATE


CALLS = (news,)
