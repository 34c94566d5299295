"""These commands control the daemon: serve, stop, reload and socket."""

import argparse

from broker.cli.command import Args, argument, command
from broker.cli.output import complain
from broker.client.connection import Connection
from broker.client.start import EXIT_STATE_HELD
from broker.client.stop import stop_daemon
from broker.client.wire import Request
from broker.config.paths import Paths, locate
from broker.model.errors import WrongStateError


@command(
    # A client that starts the daemon passes the paths of the config, state, socket and log.
    argument("--detached", nargs=4, help=argparse.SUPPRESS),
    examples=["serve", "serve 2>> broker.log"],
)
def serve(args: Args) -> int:
    """Run the daemon in the foreground, logging to standard error, until SIGTERM or `broker stop`.

    Other commands start a daemon when none runs, so this is for service managers and for watching it.
    """
    from broker.daemon.serve import serve as serve_at

    try:
        serve_at(Paths(*args.detached) if args.detached else locate())
    except WrongStateError:
        if not args.detached:
            raise
        return EXIT_STATE_HELD
    return 0


@command(
    argument("--gone", metavar="HOST", help="the daemon on this other machine has ended without a stop"),
    examples=["stop", "stop --gone login1"],
)
def stop(args: Args) -> None:
    """Stop the daemon, and wait until it has gone. Jobs carry on at the sites; the next daemon finds them."""
    if args.gone:
        from broker.daemon.state_lock import forget_holder

        if forget_holder(locate().state, args.gone):
            print(f"the daemon on {args.gone} counts as ended; the next command starts one here")
        else:
            complain("no daemon is running")
    elif not stop_daemon(locate()):
        complain("no daemon is running")


@command(examples=["reload"])
def reload(_: Args) -> None:
    """Make the daemon read its config again. It keeps the old one if the new one has a fault."""
    Connection().fetch(Request("POST", "reload", repeatable=True))


@command(examples=["socket"])
def socket(_: Args) -> None:
    """Make sure that a daemon runs, and print the path of its socket."""
    connection = Connection()
    connection.ensure_daemon()
    print(connection.paths.socket)
