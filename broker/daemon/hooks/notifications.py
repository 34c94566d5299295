"""Tell the URLs of `--notify` and `[hooks] notify` when all the jobs of a submission have ended.

Each end is copied from the numbered log into an outbox, so a restart may repeat a message, and loses none.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence

from msgspec.structs import replace
from sqlalchemy import Connection

from broker.config.settings import Settings
from broker.daemon.hooks import apprise_tasks
from broker.daemon.hooks.message import end_message
from broker.daemon.notifier import ChangeNotifier
from broker.model.errors import BrokerError, InvalidError
from broker.model.notify_urls import masked
from broker.model.records import Submission
from broker.model.spec import JobSpec
from broker.model.units import format_duration, plural
from broker.staging.executor import UserExecutor
from broker.store import cursors, queries
from broker.store import notifications as outbox
from broker.store.notifications import CONFIG, Channel, End, Notification
from broker.store.store import Store
from broker.tasks import SupervisedTasks

log = logging.getLogger(__name__)

RETRY_AFTER_S = (5, 60, 300, 1800, 7200)
PAUSE_S = 1  # A busy daemon's log is read no more often than this.
PAGE = 200
START_S = 60  # A user's worker may need this long to start.
_WAKE = "notifications"
_HELP = "`apprise --details` lists the services and the forms of their URLs"


async def check_urls(specs: Sequence[JobSpec], executor: UserExecutor) -> None:
    for urls in {spec.notify for spec in specs if spec.notify}:
        if problem := await executor.run(apprise_tasks.check_urls, urls):
            raise InvalidError(f"--notify {', '.join(map(masked, urls))}: {problem}; {_HELP}")


async def check_config_urls(settings: Settings) -> None:
    if settings.notify and (problem := await apprise_tasks.check_urls(None, settings.notify)):
        raise InvalidError(f"[hooks] notify: {problem}; {_HELP}")


class NotificationSender:
    def __init__(
        self,
        store: Store,
        changes: ChangeNotifier,
        settings: Callable[[], Settings],
        executor_of: Callable[[str], UserExecutor],
    ) -> None:
        self._store, self._changes = store, changes
        self._settings, self._executor_of = settings, executor_of
        self._tasks = SupervisedTasks("notifications")
        self._sending: set[Channel] = set()
        self._reached = 0  # The log has been searched up to here. The stored cursor moves only at an end.

    async def mark(self) -> None:
        """Fix the position in the log before the engine's first step, in which jobs may end."""
        if (reached := await self._store.read(cursors.get, outbox.CURSOR)) is None:
            reached = await self._store.read(queries.last_seq)
            await self._store.write(cursors.put, outbox.CURSOR, reached)
        self._reached = reached

    def start(self) -> None:
        self._tasks.keep_running(self._follow)
        self._tasks.start(check_config_urls(self._settings()))

    async def close(self) -> None:
        await self._tasks.stop()

    async def notes(self, submission: Submission) -> list[str]:
        """Say which messages about this submission have failed."""
        notes = []
        for each in await self._store.read(outbox.unsent, submission.number):
            if each.problem and (url := self._url(each.channel, submission)):
                wait = each.due and format_duration(max(each.due - time.time(), 0))
                future = f"the next is in {wait}" if wait else "no more are made"
                tries = plural(each.tries, "attempt")
                notes.append(
                    f"{_title(each.channel, url)} is not notified: {each.problem} ({tries}; {future})"
                )
        return list(dict.fromkeys(notes))

    async def _follow(self) -> None:
        with self._changes.subscribe((), _WAKE) as subscription:
            while True:
                while await self._queue_ends() == PAGE:
                    pass
                waits = []
                for channel, due in (await self._store.read(outbox.due_times)).items():
                    if (wait := due - time.time()) > 0:
                        waits.append(wait)
                    elif channel not in self._sending:
                        self._sending.add(channel)
                        self._tasks.keep_running(self._drain, channel)
                await asyncio.sleep(PAUSE_S)
                await subscription.wait(max(min(waits) - PAUSE_S, 0) if waits else None)

    async def _queue_ends(self) -> int:
        last = await self._store.read(queries.last_seq)
        configured = len(self._settings().notify)
        ends, added = await self._store.read(_new_notifications, self._reached, configured, time.time())
        if ends:
            await self._store.write(outbox.add, added, ends[-1].seq)
            self._reached = ends[-1].seq
        if len(ends) < PAGE:  # A submission that is still live ends with a later entry.
            self._reached = max(self._reached, last)
        return len(ends)

    async def _drain(self, channel: Channel) -> None:
        """Each channel has its own task, so that a server that hangs delays no other user."""
        while due := await self._store.read(outbox.next_due, channel, time.time()):
            submission = (await self._store.read(queries.by_number, [due.number])).get(due.number)
            url = submission and self._url(channel, submission)
            if url and (problem := await self._send(url, due)):
                log.warning("job %s: %s is not notified: %s", due.number, _title(channel, url), problem)
                again = time.time() + RETRY_AFTER_S[due.tries] if due.tries < len(RETRY_AFTER_S) else None
                await self._store.write(
                    outbox.put, replace(due, due=again, tries=due.tries + 1, problem=problem)
                )
            else:
                await self._store.write(outbox.remove, due)
        self._sending.remove(channel)
        self._changes.wake(_WAKE)

    def _url(self, channel: Channel, submission: Submission) -> str | None:
        """The config is read at each try, so a URL that is mended there gets the waiting messages."""
        urls = self._settings().notify if channel.sender == CONFIG else submission.spec.notify
        return urls[channel.position] if channel.position < len(urls) else None

    async def _send(self, url: str, due: Notification) -> str | None:
        if due.channel.sender == CONFIG:  # A user could read the administrator's URL out of their worker.
            return await apprise_tasks.send(None, url, due.message)
        try:
            async with asyncio.timeout(apprise_tasks.TIME_LIMIT_S + START_S):
                problem = await self._executor_of(due.channel.sender).run(
                    apprise_tasks.send, url, due.message
                )
        except (BrokerError, TimeoutError, ValueError):
            return "its owner's worker gave no answer"
        return problem and "".join(filter(str.isprintable, problem[:200]))  # A worker is not trusted.


def _title(channel: Channel, url: str) -> str:
    return masked(url) + " of [hooks] notify" * (channel.sender == CONFIG)


def _new_notifications(
    connection: Connection, after: int, configured: int, now: float
) -> tuple[list[End], list[Notification]]:
    ends = outbox.ends_after(connection, after, PAGE)
    added = []
    for number, seq, has_urls in ends:
        submission = queries.by_number(connection, [number]).get(number) if configured or has_urls else None
        if submission and not submission.is_live:
            message = end_message(submission, outbox.failed_jobs(connection, number))
            channels = [Channel(CONFIG, at) for at in range(configured)]
            channels += [Channel(submission.owner, at) for at in range(len(submission.spec.notify))]
            added += [Notification(number, seq, channel, message, now) for channel in channels]
    return ends, added
