"""The errors that a person is meant to read. Each message names the cause, the place and the fix."""


def encodable(text: str) -> str:
    """A file's name need not be UTF-8, but all that is stored or sent has to be."""
    return text.encode(errors="backslashreplace").decode()


class BrokerError(Exception):
    """A refusal. The CLI prints it and exits 2; the API sends it with its `code`."""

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
