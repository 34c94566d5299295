"""Serve the calls of DRMAA 2. Their signatures say how to read the arguments and write the result."""

from collections.abc import Awaitable, Callable
from types import NoneType
from typing import Any, get_type_hints

from broker.daemon.api.drmaa.base_call import Again, ClosedError, TimedOutError
from broker.daemon.api.drmaa.fields import encode
from broker.daemon.api.drmaa.v2 import jobs, monitoring, notifications, sessions
from broker.daemon.api.drmaa.v2.call import Call
from broker.daemon.api.router import Routes
from broker.daemon.context import Daemon
from broker.drmaa import codec, errors
from broker.model.callers import Caller
from broker.model.errors import BrokerError, InvalidError, NotFoundError, UnavailableError, WrongStateError

routes = Routes()

_CALLS: dict[str, tuple[Callable[..., Awaitable[Any]], dict[str, Any]]] = {
    function.__name__: (function, get_type_hints(function))
    for module in (sessions, jobs, monitoring, notifications)
    for function in module.CALLS
}
_ERRORS: dict[type[BrokerError], type[errors.DrmaaError]] = {
    InvalidError: errors.InvalidArgumentError,
    NotFoundError: errors.InvalidArgumentError,
    WrongStateError: errors.InvalidStateError,
    UnavailableError: errors.TryLaterError,
    TimedOutError: errors.WaitTimeoutError,
    ClosedError: errors.InvalidSessionError,
    BrokerError: errors.DeniedByDrmsError,
}


@routes.post("/v1/drmaa2/{name}")
async def call_drmaa2(daemon: Daemon, caller: Caller, name: str, body: bytes, again: Again = None) -> bytes:
    """One call of a DRMAA 2 binding. Both bodies are NUL-terminated fields; a reply's first is the error."""
    if name not in _CALLS:
        raise NotFoundError(f"there is no DRMAA 2 call {name!r}; build the binding anew with `broker drmaa`")
    function, hints = _CALLS[name]
    try:
        call = Call(daemon, caller, body, again)
        arguments = [call.argument(each, hints[each]) for each in hints if each not in ("call", "return")]
        result = await function(call, *arguments)
    except BrokerError as error:
        return encode((_number_of(error), str(error).replace("\0", " ")))
    return encode((0, *(() if hints["return"] is NoneType else codec.write(hints["return"], result, name))))


def _number_of(error: BrokerError) -> int:
    if isinstance(error, errors.DrmaaError):
        return error.number
    return next(standard.number for kind, standard in _ERRORS.items() if isinstance(error, kind))
