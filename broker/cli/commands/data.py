"""`broker data add`, `ls` and `rm` manage the data sets that stay at the sites."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Event, Thread

from broker.cli.command import JSON, Args, argument, command
from broker.cli.output import View, complain, print_json, print_table, printable, say
from broker.cli.wording import elapsed, transferred
from broker.client.connection import Connection
from broker.client.data_sets import add_request
from broker.client.wire import Request
from broker.model.errors import BrokerError
from broker.model.units import format_size, plural

UPDATE_S = 0.3


@command(
    argument("name", metavar="NAME", help="what jobs call it, as in --in data://NAME"),
    argument("source", metavar="PATH|URL", help="a file or directory here, on a server or at a site"),
    argument("--site", metavar="SITE", help="put a copy there (default: where a job would go now)"),
    JSON,
    examples=["data add ref genomes/hg38 --site alpha", "data add run7 site://alpha/project/me/run7"],
)
def data_add(args: Args) -> None:
    """Copy a file or directory to a site, where jobs can read it. If the command is cut, repeat it to go on.

    A site:// URL is not copied. The data set is then that directory itself, which broker never changes.
    """
    connection = Connection()
    request = add_request(connection, args.name, args.source, args.site)
    try:
        with _progress(connection, args.name):
            added = connection.json(request)
    except KeyboardInterrupt:
        complain(printable(f"repeat the command to go on, or give up with `broker data rm {args.name}`"))
        raise
    if args.json:
        print_json(added)
    else:
        contents = f"{format_size(added['size_bytes'])} in {plural(added['files'], 'file')}"
        say(f"{args.name}: {contents}, at {_sites(added)}")


@contextmanager
def _progress(connection: Connection, name: str) -> Iterator[None]:
    if not os.isatty(2):
        yield
        return
    from broker.cli.progress import draw_transfers

    ended = Event()

    def updates() -> Iterator[list[View]]:
        while not ended.wait(UPDATE_S):
            with suppress(BrokerError):  # The add meets the same error, and reports it.
                found = connection.json(Request("GET", "data-sets", name=name))
                yield [transfer for each in found for transfer in each["transfers"]]

    (drawing := Thread(target=draw_transfers, args=(updates(),), daemon=True)).start()
    try:
        yield
    finally:
        ended.set()
        drawing.join(2)


@command(JSON, examples=["data ls", "data ls --json"])
def data_ls(args: Args) -> None:
    """List your data sets, and the sites that have them. JSON also has the path of each copy."""
    data_sets = Connection().json(Request("GET", "data-sets"))
    if args.json:
        print_json(data_sets)
    elif data_sets:
        print_table(("NAME", "SIZE", "FILES", "AGE", "SITES", "FROM", "DETAIL"), map(_row, data_sets))
    else:
        complain("you have no data sets; `broker data add` makes one, and so does --out DIR/=data://NAME")


def _row(data_set: View) -> tuple[object, ...]:
    complete = data_set["complete"]
    doing = "; ".join(f"{each['activity']}, {transferred(each)}" for each in data_set["transfers"])
    return (
        data_set["name"],
        format_size(data_set["size_bytes"]) if complete else None,
        data_set["files"] if complete else None,
        elapsed(data_set["created_at"]),
        _sites(data_set),
        data_set["origin"],
        doing or (None if complete else "incomplete; repeat its `broker data add`"),
    )


def _sites(data_set: View) -> str:
    return ", ".join(
        each["site"] if each["state"] == "whole" else f"{each['site']} ({each['state']})"
        for each in data_set["copies"]
    )


@command(argument("name", metavar="NAME", help="as `broker data ls` lists it"), examples=["data rm ref"])
def data_rm(args: Args) -> None:
    """Remove a data set, and delete the copies that broker made. A directory that it was pointed to stays."""
    for note in Connection().json(Request("POST", "data-sets", args.name, "remove")):
        complain(printable(note))
