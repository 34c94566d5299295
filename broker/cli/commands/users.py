"""The `broker user` commands list, suspend, resume and remove the users of a shared service."""

import os

from broker.cli.command import JSON, REASON, Args, argument, command, flag
from broker.cli.output import View, print_json, print_table, say
from broker.cli.selection import confirm
from broker.client.connection import Connection
from broker.client.wire import Request
from broker.model.units import plural

_NAME = argument("name", metavar="NAME", help="the user, as `broker user ls` shows them")


@command(JSON, examples=["user ls"])
def user_ls(args: Args) -> None:
    """List the users, with the sites at which they have logins of their own, and their unfinished jobs."""
    users = Connection().json(Request("GET", "users"))
    if args.json:
        print_json(users)
        return
    print_table(
        ("USER", "STATE", "LOGINS", "JOBS", "DATA SETS", "REASON"),
        (
            (
                user["name"],
                user["state"],
                ",".join(user["logins"]),
                _jobs(user),
                user["data_sets"] or None,
                user["reason"],
            )
            for user in users
        ),
    )


@command(_NAME, REASON, JSON, examples=["user suspend ada --reason 'your jobs fill /scratch; write to ops'"])
def user_suspend(args: Args) -> None:
    """Refuse a user's submits, and start no more of their jobs. Those that run carry on.

    The user can still look at their jobs and cancel them, and is told your name and the reason.
    """
    _change(args, "suspend")


@command(_NAME, JSON, examples=["user resume ada"])
def user_resume(args: Args) -> None:
    """Let a user work again who was suspended or removed."""
    _change(args, "resume")


@command(_NAME, REASON, flag("-y", "--yes", help="do not ask"), JSON, examples=["user remove ada --yes"])
def user_remove(args: Args) -> None:
    """Lock a user out, cancel their jobs, and forget their logins. Their history and their files stay."""
    if not args.yes and os.isatty(0):
        confirm(f"Cancel all jobs of {args.name}, and forget their logins?")
    _change(args, "remove")


def _change(args: Args, action: str) -> None:
    reason = getattr(args, "reason", None)
    user = Connection().json(Request("POST", "users", args.name, action, repeatable=True, reason=reason))
    if args.json:
        print_json(user)
        return
    say(f"{user['name']} is {user['state']}{f'; jobs: {jobs}' if (jobs := _jobs(user)) else ''}")
    if user["state"] == "barred":
        say(user["reason"])
    if action == "remove" and user["data_sets"]:
        say(f"they still have {plural(user['data_sets'], 'data set')} at the sites")


def _jobs(user: View) -> str:
    return ", ".join(f"{count} {state}" for state, count in user["counts"].items())
