"""Keep futures in step with their jobs, in one thread for all of them."""

import logging
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from broker.client import Client
from broker.model.errors import BrokerError, UnavailableError, WrongStateError
from broker.model.indices import Indices
from broker.model.states import ON_THE_WAY, STARTED, Control, State
from broker.model.views import JobView

POLL_S = 0.1
_UNSTARTED = ON_THE_WAY | {State.WAITING}
_log = logging.getLogger("broker.futures")


class JobFuture(Future[Any]):
    """`job_id` names the future's job, for commands such as `broker why`."""

    def __init__(self, job_id: str, read: Callable[[JobView], Any]) -> None:
        super().__init__()
        self.job_id, self._read = job_id, read
        self._notice = threading.Lock()

    def _start(self) -> None:
        """Mark the future as running, or tell its waiters of its cancel. Only the first call counts."""
        if self._notice.acquire(blocking=False):
            self.set_running_or_notify_cancel()

    def _finish(self, job: JobView) -> None:
        if job.state is State.CANCELLED:
            self.cancel()
        self._start()
        if not self.done():
            try:
                result = self._read(job)
            except BaseException as error:
                self.set_exception(error)
            else:
                self.set_result(result)

    def _fail(self, error: BaseException) -> None:
        self._start()
        if not self.done():
            self.set_exception(error)


class Follower:
    """The thread reads the daemon's log of transitions, and runs only while a job is unfinished."""

    def __init__(
        self, client: Client, fetch: Callable[[list[str]], None], on_end: Callable[[str], None]
    ) -> None:
        self._client, self._fetch, self._on_end = client, fetch, on_end
        self._changed = threading.Condition()
        self._futures: dict[str, JobFuture] = {}
        self._unread: set[str] = set()  # These jobs may have changed.
        self._to_cancel: set[str] = set()
        self._seq: int | None = None
        self._thread: threading.Thread | None = None
        self._is_detached = False

    def follow(self, futures: Iterable[JobFuture]) -> None:
        with self._changed:
            for future in futures:
                self._futures[future.job_id] = future
                self._unread.add(future.job_id)
                future.add_done_callback(self._on_done)
            if not self._thread:
                self._thread = threading.Thread(target=self._run, name="broker-futures", daemon=True)
                self._thread.start()

    def cancel(self, *, running_too: bool) -> None:
        with self._changed:
            futures = list(self._futures.values())
            self._to_cancel.update(self._futures if running_too else ())
        for future in futures:
            future.cancel()

    def detach(self) -> None:
        """Stop following, and leave the jobs to run."""
        self._is_detached = True

    def wait(self) -> None:
        with self._changed:
            if self._thread is threading.current_thread():
                raise RuntimeError("a future's callback cannot wait for its executor; use wait=False")
            self._changed.wait_for(lambda: not self._thread)

    def _on_done(self, future: Any) -> None:
        if future.cancelled():
            future._start()
            with self._changed:
                self._to_cancel.add(future.job_id)

    def _run(self) -> None:
        while True:
            try:
                if self._is_detached:
                    self._fail(list(self._futures), RuntimeError("the executor has stopped; its jobs go on"))
                else:
                    self._poll()
            except UnavailableError as error:
                _log.warning("waiting for the daemon: %s", error)
                self._await_daemon()
            except Exception as error:
                self._fail(list(self._futures), error)
            with self._changed:
                if not self._futures:
                    self._thread = None
                    self._changed.notify_all()
                    return
                self._changed.wait(POLL_S)

    def _await_daemon(self) -> None:
        try:
            self._client.connection.await_restart()
        except BrokerError as error:  # A gateway has refused a new login.
            self._fail(list(self._futures), error)

    def _poll(self) -> None:
        """Each set loses its ids only after the daemon has answered, so a restart drops nothing."""
        with self._changed:
            to_cancel = self._to_cancel & self._futures.keys()
        if to_cancel:
            with suppress(WrongStateError):  # The jobs have ended by themselves.
                self._client.control(Control.CANCEL, *to_cancel)
            with self._changed:
                self._to_cancel -= to_cancel
        self._read_transitions()
        with self._changed:
            unread = list(self._unread)
        jobs = self._client._listed(unread)
        self._fetch([job.id for job in jobs if job.state.is_final and job.id in self._futures])
        for job in jobs:
            self._update(job)
        with self._changed:
            self._unread.difference_update(unread)

    def _read_transitions(self) -> None:
        events = list(self._client.events(after=self._seq))
        with self._changed:
            for event in events:
                self._seq = event.seq
                if event.state in _UNSTARTED:
                    continue
                if event.job in self._futures:
                    self._unread.add(event.job)
                elif event.indices:
                    members = (f"{event.job}.{index}" for index in Indices.parse(event.indices))
                    self._unread.update(self._futures.keys() & members)
                elif "." not in event.job:
                    self._unread.update(each for each in self._futures if each.startswith(f"{event.job}."))
            self._seq = self._seq or 0

    def _update(self, job: JobView) -> None:
        if not (future := self._futures.get(job.id)):
            return
        if job.state.is_final:
            future._finish(job)
            self._forget(job.id)
        elif job.state in (*STARTED, State.STAGING_OUT):
            future._start()
        elif job.state is State.HELD and job.reason:
            _log.warning("job %s is held: %s", job.id, job.reason)

    def _fail(self, ids: list[str], error: Exception) -> None:
        for job_id in ids:
            self._futures[job_id]._fail(error)
            self._forget(job_id)

    def _forget(self, job_id: str) -> None:
        with self._changed:
            del self._futures[job_id]
            self._unread.discard(job_id)
            self._to_cancel.discard(job_id)
        self._on_end(job_id)
