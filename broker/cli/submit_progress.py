"""Send a submit to the daemon, and show its progress on a terminal if it takes more than a moment."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from threading import Event, Thread

from broker.cli.output import View, complain, warn
from broker.client.connection import Connection
from broker.client.submission import submit_request, with_files
from broker.client.wire import Request, jobs_request
from broker.model.errors import BrokerError, WrongStateError
from broker.model.spec import JobSpec

DELAY_S, UPDATE_S = 0.5, 0.2


def submit_jobs(connection: Connection, specs: list[JobSpec]) -> View:
    """Return the daemon's reply, after printing its warnings. Ctrl-C leaves no job behind."""
    key, uploaded = os.urandom(16).hex(), dict[str, object]()

    def poll() -> View | None:
        reply: View | None = uploaded or connection.json(Request("GET", "snapshots", key=key))
        return reply

    with _progress(poll), with_files(connection, specs, key=key, on_progress=uploaded.update) as sent:
        uploaded.clear()
        request = submit_request(sent, key)
        try:
            reply: View = connection.json(request)
        except KeyboardInterrupt:
            # The daemon may accept the jobs anyway. Repeating the request with its key yields their ids.
            cancel(connection, connection.json(request)["ids"])
            raise
    for warning in reply.get("warnings", ()):
        warn(warning)
    return reply


def cancel(connection: Connection, ids: list[str]) -> None:
    with suppress(WrongStateError):  # The jobs may have just ended.
        connection.fetch(jobs_request("controls", "cancel", ids=ids, repeatable=True))
        complain(f"cancelling job {', '.join(ids)}")


@contextmanager
def _progress(poll: Callable[[], View | None]) -> Iterator[None]:
    if not os.isatty(2):
        yield
        return
    ended = Event()

    def updates() -> Iterator[View]:
        with suppress(BrokerError):  # The submit meets the same error, and reports it.
            while not ended.is_set():
                yield from filter(None, [poll()])
                ended.wait(UPDATE_S)

    def draw() -> None:
        if not ended.wait(DELAY_S):
            from broker.cli.progress import draw_snapshot

            draw_snapshot(updates())

    (drawing := Thread(target=draw, daemon=True)).start()
    try:
        yield
    finally:
        ended.set()
        drawing.join(2)
