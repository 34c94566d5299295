"""Socket activation, readiness, the watchdog and the journal. Without systemd, these do nothing."""

import asyncio
import faulthandler
import logging
import os
import signal
import socket
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from broker.model.errors import InvalidError

_FIRST_DESCRIPTOR = 3
_FEEDS_PER_TIMEOUT = 4
_PRIORITIES = {logging.CRITICAL: 2, logging.ERROR: 3, logging.WARNING: 4, logging.INFO: 6}
_DEBUG_PRIORITY = 7


class ServiceManager:
    """This removes systemd's variables from the environment, because local jobs and hooks inherit it."""

    def __init__(self) -> None:
        take, me = os.environ.pop, str(os.getpid())
        self._address = take("NOTIFY_SOCKET", "")
        self._journal = take("JOURNAL_STREAM", "")
        watchdog_us, sockets = take("WATCHDOG_USEC", "0"), take("LISTEN_FDS", "0")
        self._watchdog_s = int(watchdog_us) / 1e6 if take("WATCHDOG_PID", me) == me else 0
        self._sockets = int(sockets) if take("LISTEN_PID", "") == me else 0
        take("LISTEN_FDNAMES", "")

    def log_handler(self) -> logging.Handler:
        handler, stderr = logging.StreamHandler(), os.fstat(sys.stderr.fileno())
        to_journal = self._journal == f"{stderr.st_dev}:{stderr.st_ino}"
        handler.setFormatter(
            _JournalFormatter() if to_journal else logging.Formatter("%(asctime)s %(levelname)s %(message)s")
        )
        return handler

    def listener(self, path: str) -> socket.socket | None:
        """Return the socket unit's socket, which has to be where clients look for it."""
        if not self._sockets:
            return None
        listener = socket.socket(fileno=_FIRST_DESCRIPTOR)
        listener.set_inheritable(False)
        found = listener.getsockname()
        in_place = isinstance(found, str) and os.path.realpath(found) == os.path.realpath(path)
        if self._sockets > 1 or not in_place or listener.type != socket.SOCK_STREAM:
            listener.close()
            raise InvalidError(
                f"the socket unit listens on {found}{' and more' * (self._sockets > 1)}, but clients look "
                f"for one stream socket; give the unit only ListenStream={path}"
            )
        return listener

    def notify(self, *assignments: str) -> None:
        if self._address:
            address = "\0" + self._address[1:] if self._address.startswith("@") else self._address
            # A manager that is busy or gone must not hold the daemon up.
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager, suppress(OSError):
                manager.sendto("\n".join(assignments).encode(), socket.MSG_DONTWAIT, address)

    def exit_as_terminated(self) -> None:
        """Let systemd tell a SIGTERM from `broker stop`. It restarts the daemon unless it sent the signal."""
        if self._address:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            signal.raise_signal(signal.SIGTERM)

    @contextmanager
    def reloading(self) -> Iterator[None]:
        self.notify("RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}")
        try:
            yield
        finally:
            self.notify("READY=1")

    async def feed_watchdog(self, last_turn: Callable[[], float]) -> None:
        """Feed it only while the main loop steps, because asyncio keeps running around a stuck commit."""
        if not self._watchdog_s:
            return
        faulthandler.enable()  # The watchdog sends SIGABRT, and the journal then shows where the daemon hung.
        fed_for = None
        while True:
            if last_turn() != fed_for:
                fed_for = last_turn()
                self.notify("WATCHDOG=1")
            await asyncio.sleep(self._watchdog_s / _FEEDS_PER_TIMEOUT)


class _JournalFormatter(logging.Formatter):
    """The journal adds the time itself, and reads a priority from the start of each line."""

    def format(self, record: logging.LogRecord) -> str:
        priority = _PRIORITIES.get(record.levelno, _DEBUG_PRIORITY)
        return "\n".join(f"<{priority}>{line}" for line in super().format(record).splitlines())
