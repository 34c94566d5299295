"""Ask the daemon, if one runs, without starting it and without waiting long."""

import json
import signal
from typing import Any

from broker.client.connection import Connection
from broker.client.wire import Request
from broker.model.errors import UnavailableError


def query_if_running(request: Request, patience_s: float) -> list[dict[str, Any]]:
    """Return the reply as a list, even if it is a single value."""

    def give_up(*_: object) -> None:
        raise UnavailableError(f"the daemon did not answer within {patience_s:g}s")

    if ssh := (connection := Connection(autostart=False)).ssh:  # A login may ask for a password.
        ssh.refusal = UnavailableError(f"you are not logged in to {ssh.url}; `broker ps` logs in")
    signal.signal(signal.SIGALRM, give_up)
    signal.setitimer(signal.ITIMER_REAL, patience_s)
    try:
        reply = json.loads(b"".join(connection.chunks(request)))
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
    return reply if isinstance(reply, list) else [reply]
