"""`Job` and `JobArray` are DRMAA 2's handles for controlling and waiting for jobs."""

from typing import TypeVar

from broker.drmaa import wire
from broker.drmaa.errors import InvalidSessionError
from broker.drmaa.values import ArrayRef, JobInfo, JobRef, JobState, JobTemplate
from broker.drmaa.wire import DaemonCaller, Fields

T = TypeVar("T")


class SessionState:
    """A session shares this with all its jobs and arrays, so that closing it invalidates them all."""

    def __init__(self, daemon: DaemonCaller, name: str | None) -> None:
        self.name, self.closed = name, False
        self._daemon = daemon

    def ask(self, result: type[T], call: str, *arguments: Fields) -> T:
        return self.check().ask(result, call, self.name, *arguments)

    def tell(self, call: str, *arguments: Fields) -> None:
        self.check().tell(call, self.name, *arguments)

    def check(self) -> DaemonCaller:
        if self.closed:
            which = f"the session {self.name}" if self.name else "the monitoring session"
            raise InvalidSessionError(f"{which} has been closed; open it again")
        return self._daemon


class _Controllable:
    def __init__(self, session: SessionState, id: str) -> None:
        self.id, self.session_name = id, session.name
        self._session = session

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and other.id == self.id

    def __hash__(self) -> int:
        return hash(self.id)

    def get_template(self) -> JobTemplate:
        return self._session.ask(JobTemplate, "template", [self.id])

    def suspend(self) -> None:
        self._session.tell("control", [self.id, "suspend"])

    def resume(self) -> None:
        self._session.tell("control", [self.id, "resume"])

    def hold(self) -> None:
        self._session.tell("control", [self.id, "hold"])

    def release(self) -> None:
        self._session.tell("control", [self.id, "release"])

    def terminate(self) -> None:
        self._session.tell("control", [self.id, "cancel"])

    def reap(self) -> None:
        """Remove the ended jobs from their session."""
        self._session.tell("reap", [self.id])


class Job(_Controllable):
    """Timeouts are in seconds, and None waits for ever."""

    def __init__(self, link: SessionState, ref: JobRef) -> None:
        super().__init__(link, ref.id)
        self.name = ref.job_name

    def get_info(self) -> JobInfo:
        return self._session.ask(JobInfo, "info", [self.id])

    def get_state(self) -> JobState:
        return self.get_info().job_state or JobState.UNDETERMINED

    def wait_started(self, timeout: float | None = None) -> None:
        self._session.tell("wait_all", ["started", 1, self.id], wire.timeout(timeout))

    def wait_terminated(self, timeout: float | None = None) -> None:
        self._session.tell("wait_all", ["terminated", 1, self.id], wire.timeout(timeout))


class JobArray(_Controllable):
    """A control applies to those jobs of the array whose state allows it."""

    def __init__(self, link: SessionState, ref: ArrayRef) -> None:
        super().__init__(link, ref.id)
        self.jobs = [Job(link, each) for each in ref.job_list]
