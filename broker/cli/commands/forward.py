"""`broker forward` makes a server in a running job reachable from this machine."""

import argparse
import re

from broker.cli.command import Args, argument, command
from broker.cli.output import complain, printable, say
from broker.cli.selection import ONE_JOB, selected_id
from broker.client.connection import Connection
from broker.model.errors import WrongStateError


def _ports(typed: str) -> tuple[int | None, int]:
    if not (found := re.fullmatch(r"(?:(\d{1,5}):)?(\d{1,5})", typed, re.ASCII)):
        raise argparse.ArgumentTypeError(f"{typed!r} is not like 8888 or 9000:8888")
    return int(found[1]) if found[1] else None, int(found[2])


@command(
    ONE_JOB,
    argument("ports", metavar="[LOCAL:]PORT", type=_ports, help="the port here, and the server's in the job"),
    examples=["forward 12 8888", "forward last 9000:6006"],
)
def forward(args: Args) -> None:
    """Forward a port on this machine's loopback to a server in a running job, such as Jupyter.

    It prints the address, and goes on until Ctrl-C or the job's end. Only your own programs can connect.
    Without LOCAL, it uses the same number here, or any other if that is taken. A job that has not started yet
    is waited for.
    """
    import asyncio

    from broker.client.forwarding import LOOPBACK, forwarded

    local_port, port = args.ports
    job = selected_id(connection := Connection(), args, before="PORT")

    async def serve() -> None:
        is_open = False
        try:
            async with forwarded(connection, job, port, local_port, _note) as chosen:
                is_open = True
                say(f"http://{LOOPBACK}:{chosen}")
                _note(f"this address leads to port {port} of the job, until Ctrl-C or the job's end")
                await asyncio.Future()
        except WrongStateError as ending:
            if not is_open:
                raise
            _note(str(ending))

    asyncio.run(serve())


def _note(text: str) -> None:
    complain(printable(text))
