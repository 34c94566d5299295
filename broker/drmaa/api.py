"""These are the public names of `broker.drmaa`. Its functions are the standard's session manager."""

from typing import NoReturn

from broker.drmaa import codec, wire
from broker.drmaa.errors import (
    DeniedByDrmsError,
    DrmaaError,
    DrmCommunicationError,
    InvalidArgumentError,
    InvalidSessionError,
    InvalidStateError,
    TryLaterError,
    UnsupportedAttributeError,
    UnsupportedOperationError,
    WaitTimeoutError,
)
from broker.drmaa.jobs import Job, JobArray, SessionState
from broker.drmaa.sessions import JobSession, MonitoringSession, register_event_notification
from broker.drmaa.values import (
    HOME_DIR,
    INDEX,
    WORKING_DIR,
    Capability,
    Cpu,
    Event,
    JobInfo,
    JobState,
    JobTemplate,
    MachineInfo,
    Notification,
    Os,
    QueueInfo,
    ResourceLimit,
    SessionRef,
    Version,
)
from broker.drmaa.wire import DaemonCaller

__all__ = [
    "DRMAA_NAME",
    "DRMAA_VERSION",
    "DRMS_NAME",
    "HOME_DIR",
    "INDEX",
    "WORKING_DIR",
    "Capability",
    "Cpu",
    "DeniedByDrmsError",
    "DrmCommunicationError",
    "DrmaaError",
    "Event",
    "InvalidArgumentError",
    "InvalidSessionError",
    "InvalidStateError",
    "Job",
    "JobArray",
    "JobInfo",
    "JobSession",
    "JobState",
    "JobTemplate",
    "MachineInfo",
    "MonitoringSession",
    "Notification",
    "Os",
    "QueueInfo",
    "ResourceLimit",
    "TryLaterError",
    "UnsupportedAttributeError",
    "UnsupportedOperationError",
    "Version",
    "WaitTimeoutError",
    "create_job_session",
    "create_reservation_session",
    "destroy_job_session",
    "get_drms_version",
    "get_job_session_names",
    "open_job_session",
    "open_monitoring_session",
    "register_event_notification",
    "supports",
]
DRMS_NAME, DRMAA_NAME, DRMAA_VERSION = "broker", "broker", Version("2", "0")


def get_drms_version() -> Version:
    return DaemonCaller().ask(Version, "drms_version", None)


def supports(capability: Capability) -> bool:
    return DaemonCaller().ask(bool, "supports", None, codec.write(int, capability, "the capability"))


def create_job_session(name: str | None = None, contact: str | None = None) -> JobSession:
    """Without a name, the daemon makes one up."""
    daemon = DaemonCaller()
    return JobSession(daemon, daemon.ask(SessionRef, "create_session", name, wire.text(contact or "")))


def open_job_session(name: str) -> JobSession:
    daemon = DaemonCaller()
    return JobSession(daemon, daemon.ask(SessionRef, "open_session", name))


def destroy_job_session(name: str) -> None:
    """The session's jobs carry on."""
    DaemonCaller().tell("destroy_session", name)


def get_job_session_names() -> list[str]:
    return DaemonCaller().ask(list[str], "session_names", None)


def open_monitoring_session() -> MonitoringSession:
    daemon = DaemonCaller()
    daemon.tell("drms_version", None)  # This call reports an absent daemon now instead of later.
    return MonitoringSession(SessionState(daemon, None))


def create_reservation_session(name: str | None = None, contact: str | None = None) -> NoReturn:
    raise UnsupportedOperationError(
        "broker makes no reservations; make one at the site, and give its name as a job's reservation_id"
    )
