"""`broker backup`, `broker restore` and `broker store move` work on the store without a daemon."""

from broker.admin.backup import back_up, move_to_server
from broker.admin.backup import restore as restore_backup
from broker.cli.command import Args, argument, command
from broker.cli.output import say
from broker.config.paths import locate


@command(
    argument("file", metavar="FILE", help="an earlier backup there is replaced"), examples=["backup jobs.db"]
)
def backup(args: Args) -> None:
    """Write all jobs and their history to one file that only you can read. The daemon may be running."""
    count = back_up(locate(), args.file)
    print(f"wrote and checked {args.file}; submissions in it: {count}")


@command(argument("file", metavar="FILE", help="written by `broker backup`"), examples=["restore jobs.db"])
def restore(args: Args) -> None:
    """Replace the store with a backup, and keep the one that was there. No daemon may be running.

    Jobs that are still at their sites carry on. Other unfinished jobs may have run since, so they are held.
    """
    restored = restore_backup(locate(), args.file)
    print(f"restored {args.file}; the next job will be {restored.next_id}")
    if restored.at_sites:
        print(f"jobs at sites: {restored.at_sites}. They carry on, or are held if they are no longer there")
    if restored.held:
        print(f"jobs held: {restored.held}. `broker release` those that have not run since the backup")
    for note in restored.notes:
        say(note)
    if restored.replaced:
        print(f"the store that was there is kept as {restored.replaced}")


@command(examples=["store move"])
def store_move(_: Args) -> None:
    """Move the jobs from SQLite to the PostgreSQL database that `url` under [store] names.

    No daemon may be running. Jobs carry on at the sites, and none is held.
    """
    moved = move_to_server(locate())
    print(f"moved to {moved.database}; submissions: {moved.submissions}")
    print(f"the SQLite file is kept as {moved.replaced}")
