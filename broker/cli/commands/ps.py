"""`broker ps` lists jobs, and prints them while they arrive."""

import os
import pwd
import re
from collections.abc import Iterator
from itertools import chain, islice

from broker.cli.command import ANY_IDS, JSON, Args, argument, command, flag, number_from
from broker.cli.output import ROWS_AT_ONCE, View, complain, print_json_list, print_table, shorten, warn
from broker.cli.selection import filters, given_filters
from broker.cli.wording import duration, elapsed, format_counts, place
from broker.client.connection import Connection
from broker.client.listing import job_pages
from broker.client.wire import Request
from broker.model.errors import InvalidError

_HEADINGS = ("ID", "NAME", "USER", "STATE", "WHERE", "AGE", "RAN", "LABELS", "DETAIL")


@command(
    ANY_IDS,
    flag("-a", "--all", help="also the jobs that have ended"),
    argument("-n", "--limit", metavar="N", type=number_from(1), help="only the newest N submissions"),
    flag("--expand", help="a row for each job of an array"),
    flag("--native", help="also your other jobs at the sites, which broker did not submit"),
    JSON,
    filters(),
    examples=[
        "ps",
        "ps --all -n 10",
        "ps 12 --state failed --expand",
        "ps --all --name 'train*' --label run=7",
        "ps --native",
        "ps --all --json",
    ],
)
def ps(args: Args) -> None:
    """List the jobs that have not ended. An array takes one row; in JSON each of its jobs is listed."""
    connection, given, fold = Connection(), given_filters(args), not (args.json or args.expand)
    if args.native and (args.ids or given.keys() - {"name", "state", "site"}):
        raise InvalidError(
            "--native lists jobs that have no id, label or cause; select by --name, --state or --site"
        )
    query: View = {"all": args.all, "id": args.ids, "limit": args.limit, "fold": fold, **given}
    pages = job_pages(connection, Request("GET", "jobs", **query))
    others = _native_pages(connection, given) if args.native else iter(())
    if args.json:
        print_json_list(chain(pages, others))
        return
    jobs = chain.from_iterable(pages)
    first = list(islice(jobs, ROWS_AT_ONCE))
    shows_owners = "user" in given or bool({job["owner"] for job in first} - _own_names())
    own_rows = (_row(job, shows_owners or len(first) == ROWS_AT_ONCE) for job in chain(first, jobs))
    if print_table(_HEADINGS, chain(own_rows, _native_rows(chain.from_iterable(others), fold))):
        return
    if args.all or args.ids or given.keys() & {"state", "cause"}:
        complain("no jobs match" if given else "there are no jobs")
    else:
        which = "unfinished jobs match" if given else "unfinished jobs"
        complain(f"no {which}; `broker ps --all` also lists those that have ended")


def _own_names() -> set[str]:
    try:
        return {pwd.getpwuid(os.getuid()).pw_name}
    except KeyError:
        return {str(os.getuid())}


def _row(job: View, shows_owner: bool) -> tuple[object, ...]:
    # The job's own clock is preferred, because the daemon may have seen its start and end much later.
    ran_s = job["attempts"][-1]["walltime_s"] if job["attempts"] and job["started_at"] else None
    return (
        job["id"],
        shorten(job["name"], 32),
        job["owner"] if shows_owner else None,
        job["state"],
        place(job),
        elapsed(job["submitted_at"]),
        duration(ran_s) or elapsed(job["started_at"], job["ended_at"]),
        shorten(",".join(f"{key}={value}" for key, value in job.get("labels", {}).items()), 32),
        "; ".join(filter(None, (format_counts(job["counts"] or {}), job["reason"]))),
    )


def _native_pages(connection: Connection, given: View) -> Iterator[list[View]]:
    listing = connection.json(Request("GET", "native-jobs", **given))
    for problem in listing["problems"]:
        warn(problem)
    yield listing["jobs"]


def _native_rows(jobs: Iterator[View], fold: bool) -> Iterator[tuple[object, ...]]:
    """Every scheduler starts the ids of an array's tasks with the array's number."""
    groups: dict[tuple[str, str], list[View]] = {}
    for job in jobs:
        array = re.sub(r"(/\d+).*", r"\1", job["id"]) if fold else job["id"]
        groups.setdefault((array, job["state"]), []).append(job)
    for (array, state), (job, *more) in groups.items():
        detail = ("not broker's", f"{len(more) + 1} {state}" if more else None, job["reason"])
        id, name = array if more else job["id"], shorten(job["name"], 32)
        yield id, name, None, state, place(job), None, None, None, "; ".join(filter(None, detail))
