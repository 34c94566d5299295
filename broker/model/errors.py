"""These errors are meant for a person to read, so each message names the cause, the place and the fix."""


def encodable(text: str) -> str:
    """Escape the bytes of a file name that are not UTF-8, because all stored or sent text must be."""
    return text.encode(errors="backslashreplace").decode()


class BrokerError(Exception):
    """A request was refused. The CLI prints the error and exits 2; the API sends it with its `code`."""

    code = "refused"

    def __str__(self) -> str:
        return encodable(super().__str__())


class InvalidError(BrokerError):
    """The input is malformed, contradicts itself or is past a limit."""

    code = "invalid"


class NotFoundError(BrokerError):
    """No job or site has this name."""

    code = "not-found"


class ForbiddenError(BrokerError):
    """The caller may not do this."""

    code = "forbidden"


class WrongStateError(BrokerError):
    """The request makes no sense in the job's or site's present state."""

    code = "wrong-state"


class FitsNowhereError(BrokerError):
    """No site could ever run the job."""

    code = "fits-nowhere"


class UnavailableError(BrokerError):
    """The daemon, its store or a site cannot serve now. The same request may succeed later."""

    code = "unavailable"
