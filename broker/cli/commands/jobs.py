"""`broker ps`, `broker logs` and `broker events` list jobs, their output and their changes of state."""

import json

from broker.cli.command import ANY_IDS, ID, JSON, Args, argument, command, flag, number_from
from broker.cli.output import View, complain, print_json, print_table, say, shorten, write_bytes
from broker.cli.wording import duration, elapsed, format_counts, local_time, place
from broker.client.connection import Connection
from broker.client.wire import Request
from broker.model.errors import InvalidError


def _state(typed: str) -> str:
    from broker.model.states import State

    if typed.lower() not in tuple(State):
        raise InvalidError(f"--state: {typed!r} is not one of {', '.join(State)}")
    return typed.lower()


@command(
    ANY_IDS,
    flag("-a", "--all", help="also the jobs that have ended"),
    argument("--state", action="append", type=_state, help="only jobs in this state"),
    argument("--site", metavar="NAME", help="only jobs at this site"),
    argument("-n", "--limit", metavar="N", type=number_from(1), help="only the newest N submissions"),
    flag("--expand", help="a row for each job of an array"),
    JSON,
    examples=["ps", "ps --all -n 10", "ps 12 --state failed --expand", "ps --all --json"],
)
def ps(args: Args) -> None:
    """List the jobs that have not ended. An array takes one row; in JSON each of its jobs is listed."""
    query = {"all": args.all, "id": args.ids, "state": args.state, "site": args.site, "limit": args.limit}
    jobs = Connection().json(Request("GET", "jobs", fold=not (args.json or args.expand), **query))
    if args.json:
        print_json(jobs)
    elif jobs:
        print_table(("ID", "NAME", "STATE", "WHERE", "AGE", "RAN", "DETAIL"), map(_row, jobs))
    elif args.all or args.ids or args.state or args.site:
        complain("no such jobs")
    else:
        complain("no unfinished jobs; `broker ps --all` also lists those that have ended")


def _row(job: View) -> tuple[object, ...]:
    # The job's own clock is preferred, because the daemon may have seen its start and end much later.
    ran_s = job["attempts"][-1]["walltime_s"] if job["attempts"] and job["started_at"] else None
    return (
        job["id"],
        shorten(job["name"], 32),
        job["state"],
        place(job),
        elapsed(job["submitted_at"]),
        duration(ran_s) or elapsed(job["started_at"], job["ended_at"]),
        "; ".join(filter(None, (format_counts(job["counts"] or {}), job["reason"]))),
    )


@command(
    ID,
    flag("-f", "--follow", help="go on until the job has ended"),
    flag("--stderr", help="standard error instead"),
    examples=["logs 12", "logs -f last", "logs --stderr 12.3"],
)
def logs(args: Args) -> None:
    """Print a job's standard output, byte for byte, wherever it is now."""
    for chunk in Connection().log(args.id, "stderr" if args.stderr else "stdout", follow=args.follow):
        write_bytes(1, chunk)


@command(
    ANY_IDS,
    flag("-f", "--follow", help="go on until interrupted"),
    argument(
        "--after",
        metavar="SEQ",
        type=number_from(0),
        help="all that came after this entry (default: the last 50)",
    ),
    flag("--json", help="print JSON: a list, or with --follow one value a line"),
    examples=["events", "events -f", "events 12 --after 0 --json"],
)
def events(args: Args) -> None:
    """List the jobs' changes of state, oldest first."""
    entries = Connection().events(args.ids, after=args.after, follow=args.follow)
    if args.json and not args.follow:
        print_json(list(entries))
        return
    for entry in entries:
        say(json.dumps(entry) if args.json else _event_line(entry))


def _event_line(entry: View) -> str:
    job = f"{entry['job']}.{shorten(entry['indices'], 24)}" if entry["indices"] else entry["job"]
    return (
        f"{entry['seq']:>5}  {local_time(entry['time'])}  {job:<10}  {entry['state']:<11}  "
        f"{entry['site'] or '-':<8}  {entry['reason'] or ''}"
    ).rstrip()
