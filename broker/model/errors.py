"""The errors that a person is meant to read. Each message names the cause, the place and the fix."""


class BrokerError(Exception):
    """A refusal. The CLI prints it and exits 2; the API sends it with its `code`."""

    code = "refused"


class InvalidError(BrokerError):
    """The input is malformed, contradicts itself or is past a limit."""

    code = "invalid"


class NotFoundError(BrokerError):
    """No job or site has this name."""

    code = "not-found"


class WrongStateError(BrokerError):
    """The request makes no sense in the job's or site's present state."""

    code = "wrong-state"


class FitsNowhereError(BrokerError):
    """No site could ever run the job."""

    code = "fits-nowhere"


class UnavailableError(BrokerError):
    """The daemon, its store or a site cannot serve now. The same request may succeed later."""

    code = "unavailable"
