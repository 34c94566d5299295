"""Call a function when a job of an open session changes."""

import logging
import threading
import time
from collections.abc import Callable

from broker.drmaa.errors import DrmaaError
from broker.drmaa.sessions import open_sessions
from broker.drmaa.values import Notification, NotificationBatch
from broker.drmaa.wire import DaemonCaller

Callback = Callable[[Notification], object]

log = logging.getLogger(__name__)

_RETRY_S = 1
_lock = threading.RLock()  # The lock is held during a callback, which may itself register another.
_listening: DaemonCaller | None = None


def register_event_notification(callback: Callback | None) -> None:
    """A thread calls `callback` for each change, in order. It replaces the last one; None ends the calls."""
    global _listening
    daemon = thread = None
    if callback:
        daemon = DaemonCaller()
        start = daemon.ask(NotificationBatch, "news", None, [-1]).sequence
        thread = threading.Thread(target=_listen, args=(daemon, start, callback), daemon=True)
    with _lock:
        if _listening:
            _listening.disable_autostart()
        _listening = daemon
    if thread:
        thread.start()


def _listen(daemon: DaemonCaller, sequence: int, callback: Callback) -> None:
    while _listening is daemon:
        try:
            news = daemon.ask(NotificationBatch, "news", None, [sequence])
        except DrmaaError:
            time.sleep(_RETRY_S)
            continue
        sequence = news.sequence
        for each in news.notifications:
            _deliver(daemon, each, callback)


def _deliver(daemon: DaemonCaller, notification: Notification, callback: Callback) -> None:
    with _lock:
        is_open = any(session.name == notification.session_name for session in open_sessions.copy())
        if is_open and _listening is daemon:
            try:
                callback(notification)
            except Exception:
                log.exception("the callback failed on %s", notification)
