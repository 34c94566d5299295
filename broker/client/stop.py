"""Stop a personal daemon."""

import json
import time
from contextlib import suppress

from broker.client.connection import Connection
from broker.client.wire import ConnectionLostError, Request
from broker.config.holder import read_holder
from broker.config.paths import Paths
from broker.model.errors import UnavailableError

STOP_TIMEOUT_S = 120
_POLL_S = 0.01


def stop_daemon(paths: Paths) -> bool:
    """Stop the daemon and wait until its process has gone. Return False if none was running."""
    connection = Connection(paths, autostart=False)
    if not connection.is_up():
        with suppress(PermissionError):  # The users of a service may not read its state.
            if (holder := read_holder(paths.state)) and holder.is_elsewhere:
                raise UnavailableError(holder.refusal(paths.state))
        return False
    try:
        status = b"".join(connection.chunks(Request("GET", "status")))
    except UnavailableError:
        return True  # The daemon was already stopping.
    pid = json.loads(status)["pid"]
    with suppress(ConnectionLostError):
        connection.fetch(Request("POST", "stop"))
    deadline = time.monotonic() + STOP_TIMEOUT_S
    while _is_running(pid):
        if time.monotonic() > deadline:
            raise UnavailableError(
                f"the daemon (process {pid}) is still there after {STOP_TIMEOUT_S}s; see {paths.log}. "
                f"`kill -9 {pid}` loses no job"
            )
        time.sleep(_POLL_S)
    return True


def _is_running(pid: int) -> bool:
    # kill(pid, 0) would also find a zombie, which stays until its parent reaps it.
    try:
        with open(f"/proc/{pid}/stat", "rb") as stat:
            return stat.read().rpartition(b")")[2].split()[0] != b"Z"
    except (FileNotFoundError, ProcessLookupError):
        return False
