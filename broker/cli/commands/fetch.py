"""`broker fetch` brings results from a remote daemon, or the files that a failed job left at its site."""

from broker.cli.command import IDS, Args, argument, command, flag
from broker.cli.output import complain, printable
from broker.client import transfers
from broker.client.connection import Connection
from broker.model.errors import InvalidError


@command(
    IDS,
    flag("--all", help="bring what failed jobs have left at their sites"),
    argument("--to", metavar="DIR", help="where to put them (default: where the job's results go)"),
    examples=["fetch --all 12", "fetch 12 --to results"],
)
def fetch(args: Args) -> None:
    """Bring results that have not come by themselves. No file here is replaced.

    With --all, these are the files that a failed job wrote and that no output named. Otherwise they are the
    results of ended jobs at the daemon at BROKER_URL. They are removed there once they have arrived.
    """
    connection = Connection()
    if not connection.gateway and not args.all:
        raise InvalidError(
            "BROKER_URL is not set, and a daemon on this machine delivers results by itself; "
            "for what a failed job has left at its site, add --all"
        )
    for note in (transfers.fetch_all if args.all else transfers.fetch)(connection, args.ids, args.to):
        complain(printable(note))
