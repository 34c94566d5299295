"""Every command that takes ids also takes filters, which select jobs or narrow the ids."""

import argparse
import json
import os
import sys

from broker.cli.command import ID_HELP, Args, Argument, flag
from broker.cli.output import View, printable, shorten
from broker.client.connection import Connection
from broker.client.wire import Request
from broker.model.errors import InvalidError, NotFoundError, WrongStateError

FILTERS = ("name", "label", "state", "site", "cause", "user")

_LONGEST_TEXT = 1000  # Filters must fit into the line of a request.
_HOW_TO_CHOOSE = "an ID such as 12 or last, or a filter such as --name"
_NOT_STARTED = ("waiting", "held", "staging-in", "queued")
# A command that changes jobs selects only those that it can change, so that its question counts right.
_APPLIES_TO = {
    "cancel": (*_NOT_STARTED, "running", "suspended", "staging-out"),
    "hold": ("waiting", "staging-in", "queued"),
    "release": ("held",),
    "suspend": ("running",),
    "resume": ("suspended",),
    "migrate": ("staging-in", "queued"),
    "update": _NOT_STARTED,
    "retry": ("failed", "cancelled"),
}


def _state(typed: str) -> str:
    from broker.model.states import State

    return _one_of("--state", typed, list(State))


def _cause(typed: str) -> str:
    from broker.model.states import Cause

    return _one_of("--cause", typed, list(Cause))


def _one_of(option: str, typed: str, choices: list[str]) -> str:
    if typed.lower() not in choices:
        raise InvalidError(f"{option}: {typed!r} is not one of {', '.join(choices)}")
    return typed.lower()


def _text(typed: str) -> str:
    if not typed:
        raise argparse.ArgumentTypeError("it is empty")
    if len(typed) > _LONGEST_TEXT:
        raise argparse.ArgumentTypeError(f"it is longer than {_LONGEST_TEXT} characters")
    return typed


def filters(site_flag: str = "--site") -> Argument:
    def add_to(parser: argparse.ArgumentParser) -> None:
        group = parser.add_argument_group("selecting jobs, alone or among the ids")
        for name, metavar, read, summary in (
            ("name", "GLOB", _text, "with this name, which may hold * ? [ ]"),
            ("label", "K=V", _text, "with this label; K alone takes any value"),
            ("state", "STATE", _state, "in this state"),
            ("site", "NAME", _text, "at this site"),
            ("cause", "CAUSE", _cause, "failed for this cause, such as memory or time-limit"),
            ("user", "NAME", _text, "of this user, or '*' for all (administrators only)"),
        ):
            option = site_flag if name == "site" else f"--{name}"
            group.add_argument(
                option, dest=f"by_{name}", metavar=metavar, type=read, action="append", help=summary
            )

    return add_to


def _many_jobs(parser: argparse.ArgumentParser, site_flag: str = "--site") -> None:
    parser.add_argument("ids", metavar="ID", nargs="*", help=ID_HELP)
    filters(site_flag)(parser)


def selection(site_flag: str = "--site") -> Argument:
    """Declare ids, filters and `--yes`. A command whose `--site` means something else renames that filter."""

    def add_to(parser: argparse.ArgumentParser) -> None:
        _many_jobs(parser, site_flag)
        flag("-y", "--yes", help="do not ask before changing several selected jobs")(parser)

    return add_to


def _one_job(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", nargs="?", help="12, 12.3 (one job of an array) or last")
    filters()(parser)


SELECTION = selection()  # This is for a command that changes jobs.
MANY_JOBS: Argument = _many_jobs
ONE_JOB: Argument = _one_job


def given_filters(args: Args) -> dict[str, list[str]]:
    return {name: values for name in FILTERS if (values := getattr(args, f"by_{name}"))}


def selected_ids(connection: Connection, args: Args, *, verb: str | None = None) -> list[str]:
    """Return the ids of the chosen jobs. A command that changes them gives its `verb`."""
    if not (given := given_filters(args)):
        return _required(args.ids)
    selected = _select(connection, args.ids, given, verb)
    if verb and selected["count"] > 1 and not args.yes and os.isatty(0):
        _confirm(selected, verb, with_owners="user" in given)
    return list(selected["ids"])


def selected_id(connection: Connection, args: Args, *, before: str = "") -> str:
    """Return the id of the one job or array that was chosen. `before` names the argument after the id."""
    ids = [] if args.id is None else [args.id]
    if not (given := given_filters(args)):
        if before and not ids:
            # A single argument may have been meant as either.
            raise InvalidError(f"give both a job and a {before}; the job is {_HOW_TO_CHOOSE}")
        return _required(ids)[0]
    selected = _select(connection, ids, given, None)
    if len(selected["ids"]) > 1:
        listed = _listed(selected, with_owners="user" in given)
        raise InvalidError(
            f"{selected['count']} jobs match, and this command takes one; give its id:\n{listed}"
        )
    return str(selected["ids"][0])


def selection_words(connection: Connection, args: Args) -> str | None:
    """Return the words that select the same jobs again once they have failed, if filters chose them."""
    given = given_filters(args)
    if not given or "failed" not in given.pop("state", ["failed"]):
        return None
    given.pop("cause", None)
    words = _typed(connection.resolved(args.ids), given)
    return words if len(words) <= _LONGEST_TEXT and words.isprintable() else None


def _typed(ids: list[str], given: dict[str, list[str]]) -> str:
    import shlex

    words = list(ids)
    for name, values in given.items():
        for each in values:
            words += [f"--{name}={each}"] if each.startswith("-") else [f"--{name}", each]
    return shlex.join(words)


def _required(ids: list[str]) -> list[str]:
    if not ids:
        raise InvalidError(f"say which job: give {_HOW_TO_CHOOSE}")
    return list(ids)


def _select(connection: Connection, ids: list[str], given: dict[str, list[str]], verb: str | None) -> View:
    body = {"id": ids, **given}
    if suitable := _APPLIES_TO.get(verb or "", ()):
        body["state"] = [state for state in suitable if state in given.get("state", suitable)]
        if not body["state"]:
            raise WrongStateError(f"{verb} applies only to jobs that are {_either(suitable)}; change --state")
    request = Request(
        "POST", "selections", body=json.dumps(body).encode(), repeatable=True, fold=bool(suitable)
    )
    selected: View = connection.json(request)
    if not selected["ids"]:
        which = f" and is {_either(tuple(body['state']))}" if suitable else ""
        typed = printable(_typed(ids, given))
        raise NotFoundError(f"no job matches {typed}{which}; `broker ps --all` lists the jobs")
    return selected


def _either(words: tuple[str, ...]) -> str:
    return " or ".join(filter(None, (", ".join(words[:-1]), words[-1])))


def _confirm(selected: View, verb: str, *, with_owners: bool) -> None:
    question = f"{verb.capitalize()} these {selected['count']} jobs? [y/N] "
    print(_listed(selected, with_owners=with_owners), question, sep="\n", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise InvalidError("nothing was changed")


def _listed(selected: View, *, with_owners: bool) -> str:
    width = max(len(job["id"]) for job in selected["first"])
    lines = []
    for job in selected["first"]:
        owner = f"  of {job['owner']}" if with_owners else ""
        size = f"  ({job['count']} jobs)" if job["count"] > 1 else ""
        lines.append(printable(f"  {job['id']:<{width}}  {shorten(job['name'], 48)}{owner}{size}"))
    if more := selected["count"] - sum(job["count"] for job in selected["first"]):
        lines.append(f"  and {more} more")
    return "\n".join(lines)
