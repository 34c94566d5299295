"""fetch."""

from broker.cli.command import IDS, Args, argument, command
from broker.cli.output import complain, printable
from broker.client import luggage
from broker.client.connection import Connection
from broker.model.errors import InvalidError, WrongStateError


@command(
    IDS,
    argument("--to", metavar="DIR", help="where to put them (default: where they were submitted from)"),
    examples=["fetch 12", "fetch 12 --to results"],
)
def fetch(args: Args) -> None:
    """Bring the results of ended jobs from the daemon at BROKER_URL, and remove them there."""
    if not (connection := Connection()).gateway:
        raise InvalidError("BROKER_URL is not set, and a daemon on this machine delivers results by itself")
    for note in luggage.fetch(connection, args.ids, args.to):
        complain(printable(note))


def fetch_own(connection: Connection, ids: list[str]) -> None:
    """After `run` and `wait`: the results of what was submitted from this machine."""
    try:
        notes = luggage.fetch(connection, ids, asked=False)
    except WrongStateError as error:
        notes = [f"the results stay at the gateway for now: {error}"]
    for note in notes:
        complain(printable(note))
