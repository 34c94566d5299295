"""`broker web` serves the read-only page of sites and jobs."""

import asyncio

from broker.cli.command import Args, argument, command
from broker.client.connection import Connection
from broker.model.errors import InvalidError
from broker.web.server import serve_page


@command(
    argument("--port", type=int, default=0, metavar="N", help="on 127.0.0.1; by default a free one"),
    examples=["web", "web --port 8642"],
)
def web(args: Args) -> None:
    """Serve a read-only page of sites and jobs until Ctrl-C, and print its address.

    The address holds a secret. From another machine, reach it through `ssh -L N:127.0.0.1:N`.
    """
    if not 0 <= args.port < 2**16:
        raise InvalidError(f"--port cannot be {args.port}; give one up to 65535")
    Connection().ensure_daemon()
    # No browser is started, because its command line would show the secret to every user of this machine.
    asyncio.run(serve_page(args.port, lambda address: print(address, flush=True)))
