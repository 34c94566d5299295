"""The standard's session manager, as functions."""

from typing import NoReturn

from broker.drmaa import wire
from broker.drmaa.errors import UnsupportedOperationError
from broker.drmaa.jobs import Link
from broker.drmaa.sessions import JobSession, MonitoringSession
from broker.drmaa.values import Capability, SessionRef, Version
from broker.drmaa.wire import Wire

DRMS_NAME, DRMAA_NAME, DRMAA_VERSION = "broker", "broker", Version("2", "0")


def get_drms_version() -> Version:
    return Wire().ask(Version, "drms_version", None)


def supports(capability: Capability) -> bool:
    return Wire().ask(bool, "supports", None, wire.argument(int, capability, "the capability"))


def create_job_session(name: str | None = None, contact: str | None = None) -> JobSession:
    """Without a name, one is made up."""
    way = Wire()
    return JobSession(way, way.ask(SessionRef, "create_session", name, wire.text(contact or "")))


def open_job_session(name: str) -> JobSession:
    way = Wire()
    return JobSession(way, way.ask(SessionRef, "open_session", name))


def destroy_job_session(name: str) -> None:
    """Its jobs carry on."""
    Wire().tell("destroy_session", name)


def get_job_session_names() -> list[str]:
    return Wire().ask(list[str], "session_names", None)


def open_monitoring_session() -> MonitoringSession:
    way = Wire()
    way.tell("drms_version", None)  # so that an absent daemon shows now
    return MonitoringSession(Link(way, None))


def create_reservation_session(name: str | None = None, contact: str | None = None) -> NoReturn:
    raise UnsupportedOperationError(
        "broker makes no reservations; make one at the site, and give its name as a job's reservation_id"
    )
