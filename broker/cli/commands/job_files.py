"""`broker ls` and `broker cat` show the files in a job's directory at its site."""

import re

from broker.cli.command import JSON, Args, argument, command, flag
from broker.cli.output import View, complain, print_json, print_table, printable, write_bytes
from broker.cli.selection import ONE_JOB, given_filters, selected_id
from broker.cli.wording import local_time, size
from broker.client.connection import Connection
from broker.client.job_files import read_file
from broker.client.wire import Request
from broker.model.errors import NotFoundError, UnavailableError, WrongStateError
from broker.model.states import State

_SUFFIXES = {"directory": "/", "link": "@"}


@command(
    ONE_JOB,
    argument("path", metavar="PATH", nargs="?", default=".", help="a path within the job's directory"),
    JSON,
    examples=["ls 12", "ls 12.3 checkpoints", "ls last --json"],
)
def ls(args: Args) -> None:
    """List the directory of a running job, or the one that a failed job has left at its site."""
    if given_filters(args) and args.id and args.path == "." and not re.fullmatch(r"\d[\d.]*|last", args.id):
        args.id, args.path = None, args.id  # The filters take the place of the id.
    job = selected_id(connection := Connection(), args)
    files = connection.json(Request("GET", "jobs", job, "files", path=args.path))
    if args.json:
        print_json(files)
    elif files:
        print_table(("SIZE", "MODIFIED", "NAME"), map(_row, files))
    else:
        complain("the directory is empty")


def _row(file: View) -> tuple[object, ...]:
    return (
        size(file["size_bytes"]) if file["kind"] == "file" else None,
        local_time(file["modified_at"]),
        file["name"] + _SUFFIXES.get(file["kind"], ""),
    )


@command(
    ONE_JOB,
    argument("path", metavar="PATH", help="a file within the job's directory"),
    flag("-f", "--follow", help="wait for the file, and go on until the job has ended"),
    examples=["cat 12 params.json", "cat -f last train.log"],
)
def cat(args: Args) -> None:
    """Print a file of a job, byte for byte: at its site while the job runs, and as it came home afterwards.

    For the job's standard output and error, use `broker logs`.
    """

    def on_restart() -> None:
        complain(printable(f"{args.path} has been written anew, and is shown from its start"))

    job = selected_id(connection := Connection(), args, before="PATH")
    if args.follow:
        _say_if_missing(connection, job, args.path)
    for data in read_file(connection, job, args.path, follow=args.follow, on_restart=on_restart):
        write_bytes(1, data)


def _say_if_missing(connection: Connection, job: str, path: str) -> None:
    """A misspelt name would otherwise look like a job that writes nothing."""
    view = connection.json(Request("GET", "jobs", job))
    if State(view["state"]).is_final:
        return
    try:
        connection.json(Request("GET", "jobs", view["id"], "files", path=path))
    except (NotFoundError, WrongStateError):
        complain(printable(f"job {view['id']} is {view['state']} and has no {path} yet; waiting for it"))
    except UnavailableError as error:
        complain(printable(f"{error}; waiting for the site"))
