"""These are DRMAA 2's sessions and their notifications. Closing a session affects no job."""

import logging
import threading
import time
from collections.abc import Callable, Iterable
from typing import Self

from broker.drmaa import codec, wire
from broker.drmaa.errors import DrmaaError
from broker.drmaa.jobs import Job, JobArray, SessionState
from broker.drmaa.values import (
    ArrayRef,
    JobInfo,
    JobRef,
    JobTemplate,
    MachineInfo,
    Notification,
    NotificationBatch,
    QueueInfo,
    SessionRef,
)
from broker.drmaa.wire import DaemonCaller, Fields

_open_sessions: set[SessionState] = set()
Callback = Callable[[Notification], object]

log = logging.getLogger(__name__)

_RETRY_S = 1
_lock = threading.RLock()  # The lock is held during a callback, which may itself register another.
_listening: DaemonCaller | None = None


class _Session:
    def __init__(self, link: SessionState) -> None:
        self._session = link
        _open_sessions.add(link)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if not self._session.closed:
            self.close()

    def close(self) -> None:
        self._session.check()
        self._session.closed = True
        _open_sessions.discard(self._session)

    def _jobs(self, call: str, *arguments: Fields) -> list[Job]:
        return [Job(self._session, each) for each in self._session.ask(list[JobRef], call, *arguments)]


class JobSession(_Session):
    """Timeouts are in seconds, and None waits for ever."""

    def __init__(self, way: DaemonCaller, ref: SessionRef) -> None:
        super().__init__(SessionState(way, ref.name))
        self.name, self.contact = ref.name, ref.contact

    def get_job_categories(self) -> list[str]:
        return self._session.ask(list[str], "categories")

    def get_jobs(self, filter: JobInfo | None = None) -> list[Job]:
        return self._jobs("session_jobs", _filter(filter))

    def get_job_array(self, id: str) -> JobArray:
        return JobArray(self._session, self._session.ask(ArrayRef, "job_array", wire.text(id)))

    def run_job(self, template: JobTemplate) -> Job:
        return Job(self._session, self._session.ask(JobRef, "run_job", wire.caller(), _template(template)))

    def run_bulk_jobs(
        self, template: JobTemplate, begin: int, end: int, step: int = 1, max_parallel: int | None = None
    ) -> JobArray:
        """`end` is included."""
        numbers = [begin, end, step, -1 if max_parallel is None else max_parallel]
        ref = self._session.ask(ArrayRef, "run_bulk_jobs", wire.caller(), _template(template), numbers)
        return JobArray(self._session, ref)

    def wait_any_started(self, jobs: Iterable[Job], timeout: float | None = None) -> Job:
        return Job(self._session, self._session.ask(JobRef, "wait_any", *_wait("started", jobs, timeout)))

    def wait_any_terminated(self, jobs: Iterable[Job], timeout: float | None = None) -> Job:
        return Job(self._session, self._session.ask(JobRef, "wait_any", *_wait("terminated", jobs, timeout)))

    def wait_all_started(self, jobs: Iterable[Job], timeout: float | None = None) -> list[Job]:
        return self._jobs("wait_all", *_wait("started", jobs, timeout))

    def wait_all_terminated(self, jobs: Iterable[Job], timeout: float | None = None) -> list[Job]:
        return self._jobs("wait_all", *_wait("terminated", jobs, timeout))


class MonitoringSession(_Session):
    def get_all_jobs(self, filter: JobInfo | None = None) -> list[Job]:
        return self._jobs("all_jobs", _filter(filter))

    def get_all_queues(self, names: list[str] | None = None) -> list[QueueInfo]:
        return self._session.ask(list[QueueInfo], "queues", _names(names))

    def get_all_machines(self, names: list[str] | None = None) -> list[MachineInfo]:
        return self._session.ask(list[MachineInfo], "machines", _names(names))


def _filter(info: JobInfo | None) -> Fields:
    return codec.write(JobInfo, info or JobInfo(), "the filter")


def _template(template: JobTemplate) -> Fields:
    return codec.write(JobTemplate, template, "the template")


def _names(names: list[str] | None) -> Fields:
    return [int(names is None), *codec.write(list[str], names or [], "names")]


def _wait(goal: str, jobs: Iterable[Job], timeout: float | None) -> list[Fields]:
    return [[goal], codec.write(list[str], [job.id for job in jobs], "jobs"), wire.timeout(timeout)]


def register_event_notification(callback: Callback | None) -> None:
    """A thread calls `callback` for each change, in order. It replaces the last one; None ends the calls."""
    global _listening
    daemon = thread = None
    if callback:
        daemon = DaemonCaller()
        start = daemon.ask(NotificationBatch, "news", None, [-1]).sequence
        thread = threading.Thread(target=_listen, args=(daemon, start, callback), daemon=True)
    with _lock:
        if _listening:
            _listening.disable_autostart()
        _listening = daemon
    if thread:
        thread.start()


def _listen(daemon: DaemonCaller, sequence: int, callback: Callback) -> None:
    while _listening is daemon:
        try:
            news = daemon.ask(NotificationBatch, "news", None, [sequence])
        except DrmaaError:
            time.sleep(_RETRY_S)
            continue
        sequence = news.sequence
        for each in news.notifications:
            _deliver(daemon, each, callback)


def _deliver(daemon: DaemonCaller, notification: Notification, callback: Callback) -> None:
    with _lock:
        is_open = any(session.name == notification.session_name for session in _open_sessions.copy())
        if is_open and _listening is daemon:
            try:
                callback(notification)
            except Exception:
                log.exception("the callback failed on %s", notification)
