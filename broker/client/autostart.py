"""Start and stop the daemon of one person."""

import fcntl
import json
import os
import subprocess
import sys
import threading
import time
from contextlib import suppress
from typing import BinaryIO

from broker.client.connection import Connection
from broker.client.wire import ConnectionLostError, Request
from broker.config.holder import read_holder
from broker.config.paths import Paths
from broker.model.errors import BrokerError, UnavailableError

EXIT_STATE_HELD = os.EX_TEMPFAIL  # of `broker serve --detached`: another daemon is starting or stopping
START_TIMEOUT_S = 120
HELD_TIMEOUT_S = 20
STOP_TIMEOUT_S = 120
_POLL_S = 0.01


def start_daemon(connection: Connection) -> None:
    """Return once a daemon answers. Of several clients one starts it, and the others wait for that one."""
    paths = connection.paths
    with _open_log(paths) as log:
        with suppress(OSError):  # where there are no locks, the daemon says so
            fcntl.flock(log, fcntl.LOCK_EX)
        began = time.monotonic()
        while not connection.is_up():
            log.seek(0, os.SEEK_END)
            daemon = _spawn(paths)
            while daemon.returncode is None and not connection.is_up():
                if time.monotonic() > began + START_TIMEOUT_S:
                    raise UnavailableError(
                        f"no daemon answered on {paths.socket} within {START_TIMEOUT_S}s; see {paths.log}"
                    )
                time.sleep(_POLL_S)
            if daemon.returncode not in (None, EXIT_STATE_HELD):
                raise _failure(daemon.returncode, log.read().decode(errors="replace"), paths)
            if time.monotonic() > began + HELD_TIMEOUT_S and not connection.is_up():
                raise UnavailableError(
                    f"another daemon uses {paths.state} but does not answer on {paths.socket}. If it runs on "
                    "another machine, work there; if its socket was deleted, end it with SIGTERM"
                )


def stop_daemon(paths: Paths) -> bool:
    """Stop the daemon and wait until its process has gone. False if none was running."""
    connection = Connection(paths, autostart=False)
    if not connection.is_up():
        with suppress(PermissionError):  # a service's state is closed to its users
            if (holder := read_holder(paths.state)) and holder.is_elsewhere:
                raise UnavailableError(holder.refusal(paths.state))
        return False
    try:
        status = b"".join(connection.chunks(Request("GET", "status")))
    except UnavailableError:
        return True  # it was on its way out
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


def _open_log(paths: Paths) -> BinaryIO:
    try:
        os.makedirs(os.path.dirname(paths.log), mode=0o700, exist_ok=True)
        return open(paths.log, "a+b", opener=lambda path, flags: os.open(path, flags, 0o600))
    except OSError as error:
        raise UnavailableError(
            f"cannot start the daemon: {error.filename}: {error.strerror}; "
            "set BROKER_HOME to a directory that you can write to"
        ) from None


def _spawn(paths: Paths) -> subprocess.Popen[bytes]:
    places = (paths.config, paths.state, paths.socket, paths.log)
    with _open_log(paths) as log:  # opened anew, or the daemon would inherit the lock
        daemon = subprocess.Popen(
            [sys.executable, "-m", "broker", "serve", "--detached", *places],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd="/",
            start_new_session=True,
        )
    threading.Thread(target=daemon.wait, daemon=True).start()  # sets returncode, and leaves no zombie
    return daemon


def _failure(status: int, logged: str, paths: Paths) -> BrokerError:
    _, refused, message = f"\n{logged}".rpartition("\nbroker: ")
    if refused:
        return UnavailableError(f"the daemon did not start: {message.strip()}")
    last_words = logged.strip().rpartition("\n")[2]
    return UnavailableError(f"the daemon ended at once with status {status} ({last_words}); see {paths.log}")


def _is_running(pid: int) -> bool:
    # Not kill(pid, 0): that also finds a zombie, which stays until its parent reaps it.
    try:
        with open(f"/proc/{pid}/stat", "rb") as stat:
            return stat.read().rpartition(b")")[2].split()[0] != b"Z"
    except (FileNotFoundError, ProcessLookupError):
        return False
