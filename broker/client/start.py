"""Start a personal daemon in the background when a client finds none."""

import fcntl
import logging
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import BinaryIO

from broker.config.heartbeat import describe_interruption
from broker.config.paths import Paths
from broker.model.errors import BrokerError, UnavailableError

# `broker serve --detached` exits with this status while another daemon is starting or stopping.
EXIT_STATE_HELD = os.EX_TEMPFAIL
START_TIMEOUT_S = 120
HELD_TIMEOUT_S = 20
_POLL_S = 0.01


def start_daemon(paths: Paths, is_up: Callable[[], bool]) -> None:
    """Return once a daemon answers. A lock on the log lets only one of several clients start it."""
    with _open_log(paths) as log:
        with suppress(OSError):  # The daemon itself reports a file system without locks.
            fcntl.flock(log, fcntl.LOCK_EX)
        began = time.monotonic()
        interruption = None if is_up() else describe_interruption(paths.state)
        while not is_up():
            log.seek(0, os.SEEK_END)
            daemon = _spawn(paths)
            while daemon.returncode is None and not is_up():
                if time.monotonic() > began + START_TIMEOUT_S:
                    raise UnavailableError(
                        f"no daemon answered on {paths.socket} within {START_TIMEOUT_S}s; see {paths.log}"
                    )
                time.sleep(_POLL_S)
            if daemon.returncode not in (None, EXIT_STATE_HELD):
                raise _failure(daemon.returncode, log.read().decode(errors="replace"), paths)
            if time.monotonic() > began + HELD_TIMEOUT_S and not is_up():
                raise UnavailableError(
                    f"another daemon uses {paths.state} but does not answer on {paths.socket}. If it runs on "
                    "another machine, work there; if its socket was deleted, end it with SIGTERM"
                )
    if interruption:
        logging.getLogger(__name__).warning("broker: %s", interruption)  # By default, this goes to stderr.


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
    with _open_log(paths) as log:  # The log is reopened, so that the daemon does not inherit the lock.
        daemon = subprocess.Popen(
            [sys.executable, "-m", "broker", "serve", "--detached", *places],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd="/",
            start_new_session=True,
        )
    threading.Thread(target=daemon.wait, daemon=True).start()  # This sets returncode and reaps the daemon.
    return daemon


def _failure(status: int, logged: str, paths: Paths) -> BrokerError:
    _, refused, message = f"\n{logged}".rpartition("\nbroker: ")
    if refused:
        return UnavailableError(f"the daemon did not start: {message.strip()}")
    last_line = logged.strip().rpartition("\n")[2]
    return UnavailableError(f"the daemon ended at once with status {status} ({last_line}); see {paths.log}")
