"""`broker clean` shows and frees what broker keeps: snapshots, caches, environments and spare copies."""

import os

from broker.cli.command import JSON, Args, argument, command, flag
from broker.cli.output import View, complain, print_json, print_table, printable, say
from broker.client.connection import Connection
from broker.client.wire import Request
from broker.model.units import format_size

_KINDS = {
    "snapshots": "snapshots of unfinished jobs",
    "failed-snapshots": "snapshots of failed jobs",
    "kept-directories": "directories of failed jobs",
    "cache": "packs of cached inputs",
    "environments": "environments",
    "downloads": "downloaded packages and images",
    "partial-downloads": "downloads that were cut",
    "fetched-uploads": "fetched submits of remote clients",
    "unfetched-uploads": "results that wait for a remote client",
    "data-sets": "data sets",
    "data-set-copies": "extra copies of data sets",
    "unrecorded-data-sets": "data sets without a record",
}
_STAYS = {
    "data-sets": "kept; see `broker data rm`",
    "unrecorded-data-sets": "kept in the spool's data/",
    "unfetched-uploads": "kept; see `broker fetch`",
}


@command(
    argument("--site", metavar="NAME", help="only at this site"),
    flag("--dry-run", help="show what there is, and free nothing"),
    flag("--yes", help="do not ask before the directories of failed jobs are removed"),
    JSON,
    examples=["clean --dry-run", "clean", "clean --site alpha"],
)
def clean(args: Args) -> int:
    """Show what broker holds of your files, here and at the sites, and free all that no unfinished job needs.

    That is the sites' caches, extra copies of data sets, and what `retry --same` and `fetch --all` would use
    of failed jobs.
    """
    connection = Connection()

    def ask(*, dry_run: bool) -> View:
        reply: View = connection.json(
            Request("POST", "cleanups", site=args.site, dry_run=dry_run, repeatable=True)
        )
        return reply

    is_declined = (
        not (args.dry_run or args.yes or args.json) and os.isatty(0) and not _confirmed(ask(dry_run=True))
    )
    reply = ask(dry_run=args.dry_run or is_declined)
    if args.json:
        print_json(reply)
    else:
        _print(reply["holdings"], "can be freed" if args.dry_run or is_declined else "freed")
    for problem in reply["problems"]:
        complain(printable(problem))
    return int(bool(reply["problems"]))


def _confirmed(found: View) -> bool:
    """Ask before kept directories are removed, because they may hold the only copy of a result."""
    if not (count := sum(each["count"] for each in found["holdings"] if each["kind"] == "kept-directories")):
        return True
    complain(f"the sites keep {count} of your failed jobs' directories, with files that did not come home")
    try:
        return input("Remove them too? [y/N] ").strip().lower() in ("y", "yes")
    except EOFError:
        return False


def _print(holdings: list[View], outcome: str) -> None:
    rows = [
        (
            each["site"] or "gateway",
            _KINDS[each["kind"]],
            each["count"],
            format_size(each["size_bytes"]),
            outcome if each["removable"] else _STAYS.get(each["kind"], "in use"),
        )
        for each in holdings
        if each["count"]
    ]
    if rows:
        print_table(("WHERE", "WHAT", "COUNT", "SIZE", "STATUS"), rows)
    else:
        say("broker holds none of your files")
