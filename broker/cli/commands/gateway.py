"""These commands belong to an `ssh://` gateway: logout at the client, and bridge at the gateway."""

import os

from broker.cli.command import Args, command
from broker.client.connection import Connection
from broker.model.errors import InvalidError


@command(examples=["logout"])
def logout(_: Args) -> None:
    """Close the SSH connection to the gateway in BROKER_URL. Jobs go on, and the next command logs in."""
    if not (ssh := Connection().ssh):
        raise InvalidError("there is no login to end, since BROKER_URL does not start with ssh://")
    ssh.log_out()


@command(examples=["bridge"])
def bridge(_: Args) -> None:
    """Serve a client on another machine over standard input and output. The client runs this through SSH."""
    import asyncio

    from broker.client.bridge import serve_session

    if os.isatty(0):
        raise InvalidError(
            "this command is not for a terminal; set BROKER_URL=ssh://HOST on your own machine"
        )
    asyncio.run(serve_session())
