"""`broker wait` waits for jobs and reports how they ended. `broker run` uses the same functions."""

import os
from collections.abc import Iterable, Iterator
from itertools import groupby

from broker.cli.command import JSON, Args, command
from broker.cli.diagnosis import diagnose, failure_details, failure_heading
from broker.cli.output import View, complain, print_json, printable
from broker.cli.selection import MANY_JOBS, selected_ids, selection_words
from broker.cli.wording import state_and_reason
from broker.client.connection import Connection
from broker.client.wire import listing_requests

_MOST_LINES = 20
_LONG_TRANSFER_BYTES = 16 * 1024 * 1024


@command(
    MANY_JOBS, JSON, examples=["wait 12 13.2 && echo all done", "wait last --json", "wait --label run=7"]
)
def wait(args: Args) -> int:
    """Wait until the jobs have ended. Exit with 0 if all are done, or else say why not and exit with 1."""
    connection = Connection()
    ids, selection = connection.resolved(selected_ids(connection, args)), selection_words(connection, args)
    jobs = await_end(connection, ids)
    fetch_if_remote(connection, jobs)
    if args.json:
        print_json(jobs)
    report(connection, ids, jobs, selection)
    return int(any(job["state"] != "done" for job in jobs))


def await_end(connection: Connection, ids: list[str], *, transfers_only: bool = False) -> list[View]:
    """Wait, and return the jobs as they ended, with arrays expanded.

    A terminal gets progress bars. With `transfers_only` they appear only during a long transfer, so that they
    do not mix with a job's output.
    """
    ids = connection.resolved(ids)

    def is_drawn(update: View) -> bool:
        sizes = (each["total_bytes"] or each["done_bytes"] for each in update["transfers"])
        is_long = max(sizes, default=0) > _LONG_TRANSFER_BYTES or any(
            e["activity"] for e in update["transfers"]
        )
        return not update["finished"] and (is_long or not transfers_only)

    for drawn, updates in groupby(_reporting_holds(connection.progress(ids)), is_drawn):
        if drawn and os.isatty(2):
            from broker.cli.progress import draw_progress

            draw_progress(updates)
    return [job for request in listing_requests(ids) for job in connection.json(request)]


def _reporting_holds(updates: Iterable[View]) -> Iterator[View]:
    """Report jobs that broker has held, because otherwise they and their owner would wait for each other."""
    told: list[str] = []
    for update in updates:
        for line in update["held"]:
            if line not in told:
                complain(printable(line))
        told = update["held"]
        yield update


def fetch_if_remote(connection: Connection, jobs: list[View]) -> None:
    if not connection.gateway:
        return
    from broker.client import transfers

    for note in transfers.fetch(connection, [job["id"] for job in jobs], asked=False):
        complain(printable(note))


def report(
    connection: Connection,
    ids: list[str],
    jobs: list[View],
    selection: str | None = None,
    *,
    with_stderr: bool = True,
) -> None:
    """Print the jobs' notes, and say why some are not done."""
    has_many_names = len({job["name"] for job in jobs}) > 1
    label = "job {id} ({name})" if has_many_names else "job {id}"
    notes = [f"job {job['id']}: {note}" for job in jobs for note in job["notes"]]
    _list(notes, "notes; `broker show ID` has each job's")
    cancelled = [
        f"{label.format(**job)} {state_and_reason(job)}" for job in jobs if job["state"] == "cancelled"
    ]
    _list(cancelled, "cancelled jobs; `broker ps --state cancelled --expand` lists them")
    if not (names := {job["id"]: job["name"] for job in jobs if job["state"] == "failed"}):
        return
    for failure in diagnose(connection, ids, selection, failures_only=True)["failures"]:
        heading = failure_heading(failure, names.get(failure["jobs"][0], "") if has_many_names else "")
        complain("\n".join(map(printable, [heading, *failure_details(failure, with_stderr=with_stderr)])))


def _list(lines: list[str], rest: str) -> None:
    for line in lines[:_MOST_LINES]:
        complain(printable(line))
    if len(lines) > _MOST_LINES:
        complain(f"and {len(lines) - _MOST_LINES} more {rest}")
