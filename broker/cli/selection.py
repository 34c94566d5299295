"""Commands that act on several jobs take the same arguments to say which."""

from broker.cli.command import IDS, Args
from broker.client.connection import Connection

SELECTION = IDS


def selected_ids(connection: Connection, args: Args, *, verb: str | None = None) -> list[str]:
    """Return the ids of the chosen jobs. A command that changes them gives its `verb`."""
    return list(args.ids)
