"""Jobs and arrays of them."""

from typing import TypeVar

from broker.drmaa import wire
from broker.drmaa.errors import InvalidSessionError
from broker.drmaa.values import ArrayRef, JobInfo, JobRef, JobState, JobTemplate
from broker.drmaa.wire import Fields, Wire

T = TypeVar("T")


class Link:
    """One opening of a session, which all that came from it shares."""

    def __init__(self, way: Wire, name: str | None) -> None:
        self.name, self.closed = name, False
        self._wire = way

    def ask(self, result: type[T], call: str, *arguments: Fields) -> T:
        return self.check().ask(result, call, self.name, *arguments)

    def tell(self, call: str, *arguments: Fields) -> None:
        self.check().tell(call, self.name, *arguments)

    def check(self) -> Wire:
        if self.closed:
            which = f"the session {self.name}" if self.name else "the monitoring session"
            raise InvalidSessionError(f"{which} has been closed; open it again")
        return self._wire


class _Controllable:
    def __init__(self, link: Link, id: str) -> None:
        self.id, self.session_name = id, link.name
        self._link = link

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and other.id == self.id

    def __hash__(self) -> int:
        return hash(self.id)

    def get_template(self) -> JobTemplate:
        return self._link.ask(JobTemplate, "template", [self.id])

    def suspend(self) -> None:
        self._link.tell("control", [self.id, "suspend"])

    def resume(self) -> None:
        self._link.tell("control", [self.id, "resume"])

    def hold(self) -> None:
        self._link.tell("control", [self.id, "hold"])

    def release(self) -> None:
        self._link.tell("control", [self.id, "release"])

    def terminate(self) -> None:
        self._link.tell("control", [self.id, "cancel"])

    def reap(self) -> None:
        """Take what has ended out of its session."""
        self._link.tell("reap", [self.id])


class Job(_Controllable):
    """Timeouts are in seconds, and None is for ever."""

    def __init__(self, link: Link, ref: JobRef) -> None:
        super().__init__(link, ref.id)
        self.name = ref.job_name

    def get_info(self) -> JobInfo:
        return self._link.ask(JobInfo, "info", [self.id])

    def get_state(self) -> JobState:
        return self.get_info().job_state or JobState.UNDETERMINED

    def wait_started(self, timeout: float | None = None) -> None:
        self._link.tell("wait_all", ["started", 1, self.id], wire.timeout(timeout))

    def wait_terminated(self, timeout: float | None = None) -> None:
        self._link.tell("wait_all", ["terminated", 1, self.id], wire.timeout(timeout))


class JobArray(_Controllable):
    """A control applies to those of its jobs that it suits."""

    def __init__(self, link: Link, ref: ArrayRef) -> None:
        super().__init__(link, ref.id)
        self.jobs = [Job(link, each) for each in ref.job_list]
