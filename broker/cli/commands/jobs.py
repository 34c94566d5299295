"""`broker logs` and `broker events` print jobs' output and their changes of state."""

import json

from broker.cli.command import ANY_IDS, Args, argument, command, flag, number_from
from broker.cli.output import View, print_json_list, say, shorten, write_bytes
from broker.cli.selection import ONE_JOB, filters, given_filters, selected_id, selected_ids
from broker.cli.wording import local_time
from broker.client.connection import Connection
from broker.model.errors import InvalidError

_MOST_EVENT_IDS = 400  # The ids must fit into the line of one request.


@command(
    ONE_JOB,
    flag("-f", "--follow", help="go on until the job has ended"),
    flag("--stderr", help="standard error instead"),
    examples=["logs 12", "logs -f last", "logs --stderr 12.3", "logs --name 'align liver'"],
)
def logs(args: Args) -> None:
    """Print a job's standard output, byte for byte, wherever it is now."""
    job = selected_id(connection := Connection(), args)
    for chunk in connection.log(job, "stderr" if args.stderr else "stdout", follow=args.follow):
        write_bytes(1, chunk)


@command(
    ANY_IDS,
    filters(),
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
    connection = Connection()
    ids = selected_ids(connection, args) if given_filters(args) else args.ids
    if len(ids) > _MOST_EVENT_IDS:
        raise InvalidError(
            f"events takes at most {_MOST_EVENT_IDS} jobs or arrays, not {len(ids)}; select fewer"
        )
    entries = connection.events(ids, after=args.after, follow=args.follow)
    if args.json and not args.follow:
        print_json_list([entry] for entry in entries)
        return
    for entry in entries:
        say(json.dumps(entry) if args.json else _event_line(entry))


def _event_line(entry: View) -> str:
    job = f"{entry['job']}.{shorten(entry['indices'], 24)}" if entry["indices"] else entry["job"]
    return (
        f"{entry['seq']:>5}  {local_time(entry['time'])}  {job:<10}  {entry['state']:<11}  "
        f"{entry['site'] or '-':<8}  {entry['reason'] or ''}"
    ).rstrip()
