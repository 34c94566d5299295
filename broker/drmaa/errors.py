"""These are DRMAA 2's errors. `number` is the value of each in the C binding."""

from broker.model.errors import BrokerError


class DrmaaError(BrokerError):
    code = "drmaa"
    number = 6  # This is the standard's internal error.


class DeniedByDrmsError(DrmaaError):
    number = 1


class DrmCommunicationError(DrmaaError):
    number = 2


class TryLaterError(DrmaaError):
    number = 3


class WaitTimeoutError(DrmaaError, TimeoutError):
    number = 5


class InvalidArgumentError(DrmaaError, ValueError):
    number = 7


class InvalidSessionError(DrmaaError):
    number = 8


class InvalidStateError(DrmaaError):
    number = 9


class UnsupportedAttributeError(DrmaaError):
    number = 11


class UnsupportedOperationError(DrmaaError):
    number = 12


def error_numbered(number: int, message: str) -> DrmaaError:
    return next((kind for kind in DrmaaError.__subclasses__() if kind.number == number), DrmaaError)(message)
