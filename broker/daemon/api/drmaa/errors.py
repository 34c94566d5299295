"""DRMAA 1.0's error numbers, as Grid Engine's header has them."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

from broker.model.errors import BrokerError, InvalidError, UnavailableError


class Errno(IntEnum):
    """Only the errors that the daemon can give are listed."""

    SUCCESS = 0
    INVALID_ARGUMENT = 4
    NO_ACTIVE_SESSION = 5
    INVALID_CONTACT_STRING = 7
    INVALID_ATTRIBUTE_FORMAT = 13
    INVALID_ATTRIBUTE_VALUE = 14
    CONFLICTING_ATTRIBUTE_VALUES = 15
    TRY_LATER = 16
    DENIED_BY_DRM = 17
    INVALID_JOB = 18
    RESUME_INCONSISTENT_STATE = 19
    SUSPEND_INCONSISTENT_STATE = 20
    HOLD_INCONSISTENT_STATE = 21
    RELEASE_INCONSISTENT_STATE = 22
    EXIT_TIMEOUT = 23


class DrmaaError(BrokerError):
    def __init__(self, number: Errno, message: str) -> None:
        super().__init__(message)
        self.number = number


def number_of(error: BrokerError) -> Errno:
    match error:
        case DrmaaError():
            return error.number
        case UnavailableError():
            return Errno.TRY_LATER
        case InvalidError():
            return Errno.INVALID_ARGUMENT
    return Errno.DENIED_BY_DRM


@contextmanager
def numbered(kind: type[BrokerError], number: Errno, prefix: str = "") -> Iterator[None]:
    try:
        yield
    except kind as error:
        raise DrmaaError(number, f"{prefix}{error}") from None
