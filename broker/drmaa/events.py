"""Call a function when a job of an open session changes."""

import logging
import threading
import time
from collections.abc import Callable

from broker.drmaa.errors import DrmaaError
from broker.drmaa.sessions import open_links
from broker.drmaa.values import News, Notification
from broker.drmaa.wire import Wire

Callback = Callable[[Notification], object]

log = logging.getLogger(__name__)

_RETRY_S = 1
_lock = threading.RLock()  # held during a callback, which may itself register another
_listening: Wire | None = None


def register_event_notification(callback: Callback | None) -> None:
    """It is called from a thread, in order. It replaces the one before, and None ends the calls."""
    global _listening
    way = thread = None
    if callback:
        way = Wire()
        start = way.ask(News, "news", None, [-1]).sequence
        thread = threading.Thread(target=_listen, args=(way, start, callback), daemon=True)
    with _lock:
        if _listening:
            _listening.retire()
        _listening = way
    if thread:
        thread.start()


def _listen(way: Wire, sequence: int, callback: Callback) -> None:
    while _listening is way:
        try:
            news = way.ask(News, "news", None, [sequence])
        except DrmaaError:
            time.sleep(_RETRY_S)
            continue
        sequence = news.sequence
        for each in news.notifications:
            _deliver(way, each, callback)


def _deliver(way: Wire, notification: Notification, callback: Callback) -> None:
    with _lock:
        is_open = any(link.name == notification.session_name for link in open_links.copy())
        if is_open and _listening is way:
            try:
                callback(notification)
            except Exception:
                log.exception("the callback failed on %s", notification)
