"""`broker fetch` brings a running job's files, a failed job's files, or a remote daemon's results."""

from broker.cli.command import Args, argument, command, flag
from broker.cli.output import complain, printable, say
from broker.cli.selection import MANY_JOBS, given_filters, selected_ids
from broker.client import transfers
from broker.client.connection import Connection
from broker.client.partial_copies import fetch_partial
from broker.client.wire import Request
from broker.model.errors import InvalidError
from broker.model.states import STARTED, State


@command(
    MANY_JOBS,
    flag("--all", help="bring what failed jobs have left at their sites"),
    argument(
        "--to", metavar="DIR", help="where to put them (default: with the results; a partial copy, here)"
    ),
    examples=["fetch 12", "fetch --all 12", "fetch 12 --to results"],
)
def fetch(args: Args) -> None:
    """Bring files that have not come by themselves. No file here is replaced.

    Of a running job, this copies what it has written so far into a new directory, broker-ID.partial-N, and
    prints its path. With --all, it brings the files that a failed job wrote and that no output named.
    Otherwise it brings the results of ended jobs and their ancestors from the daemon at BROKER_URL.
    """
    connection = Connection()
    ids = selected_ids(connection, args)
    if args.all:
        notes = transfers.fetch_all(connection, ids, args.to)
    else:
        running = {
            each: [job["id"] for job in connection.json(Request("GET", "jobs", id=each, state=STARTED))]
            for each in ids
        }
        others = [each for each in ids if not running[each]]
        for job in dict.fromkeys(job for jobs in running.values() for job in jobs):
            say(fetch_partial(connection, job, args.to, _note))
            _note(f"job {job} is still running, so these are not its results, and a file may be half written")
        if others and not connection.gateway:
            if given_filters(args) and any(running.values()):
                return  # As with a whole array, the running jobs are the ones that were meant.
            raise _nothing_to_fetch(connection, others[0])
        notes = transfers.fetch(connection, others, args.to)
    for note in notes:
        _note(note)


def _nothing_to_fetch(connection: Connection, job: str) -> InvalidError:
    state = State(connection.json(Request("GET", "jobs", job))["state"])
    if not state.is_final:
        return InvalidError(
            f"job {job} is {state}, and only a running job has files to copy; try again later"
        )
    return InvalidError(
        f"job {job} has ended, and its results have come home by themselves; "
        "for what a failed job has left at its site, add --all"
    )


def _note(text: str) -> None:
    complain(printable(text))
