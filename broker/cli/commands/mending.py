"""These commands change what a job asks for: `update` before it starts, and `retry` after it has failed."""

import json
from collections.abc import Callable
from typing import TypeVar

from broker.cli.command import JSON, Args, argument, command, flag
from broker.cli.output import View, print_json, say, warn
from broker.cli.selection import SELECTION, given_filters, selected_ids, selection
from broker.client.connection import Connection
from broker.client.wire import Request, jobs_request
from broker.model.errors import InvalidError
from broker.model.units import plural

_Value = TypeVar("_Value")

_MEM = argument("--mem", metavar="SIZE", help="memory on each machine, such as 4G")
_TIME = argument("--time", metavar="TIME", help="time limit, such as 2h")


@command(
    selection(site_flag="--at"),
    _MEM,
    _TIME,
    argument("--priority", metavar="N", help="higher goes first among your jobs"),
    argument("--site", metavar="NAME", action="append", help="only this site, or one of these; '' for any"),
    argument("--queue", metavar="NAME", action="append", help="only this queue, or one of these; '' for any"),
    JSON,
    examples=["update 12 --mem 32G --time 8h", "update 12.3 --priority 5", "update --at alpha --site beta"],
)
def update(args: Args) -> None:
    """Change what jobs ask for before they start.

    A job that is queued at a site is taken back and placed anew, unless only its priority changes.
    """
    from broker.formats import option_values as values

    change = {
        "memory_per_node": _read("--mem", values.memory, args.mem),
        "walltime_s": _read("--time", values.walltime, args.time),
        "priority": _read("--priority", values.integer, args.priority),
        "sites": _sites(args.site),
        "queues": _queues(args.queue),
    }
    if all(value is None for value in change.values()):
        raise InvalidError("say what to change: give --mem, --time, --priority, --site or --queue")
    ids = selected_ids(connection := Connection(), args, verb="update")
    body = json.dumps({"ids": ids, "change": change}).encode()
    _report(args, "updated", connection.json(Request("POST", "updates", body=body)))


@command(
    SELECTION,
    _MEM,
    _TIME,
    flag("--failed", help="leave out the cancelled jobs"),
    flag("--same", help="with the inputs as they were the last time"),
    flag("--resume", help="also with what the failed attempt wrote"),
    JSON,
    examples=["retry 12", "retry 12 --cause memory --mem 32G", "retry --failed --name 'train*'"],
)
def retry(args: Args) -> None:
    """Run the failed and cancelled ones among these jobs again. Those that are done stay done.

    They get the inputs as those are now, without what the failed attempt wrote. What differs is listed.
    """
    from broker.formats import option_values as values

    memory, time = _read("--mem", values.memory, args.mem), _read("--time", values.walltime, args.time)
    if args.failed and given_filters(args):
        args.by_state = args.by_state or ["failed"]  # The question then counts only what is retried.
    ids = selected_ids(connection := Connection(), args, verb="retry")
    query = {"same": args.same, "resume": args.resume, "failed": args.failed}
    request = jobs_request("controls", "retry", ids=ids, memory_bytes=memory, walltime_s=time, **query)
    reply = connection.json(request)
    if connection.gateway and not args.same:
        warn("the gateway has the inputs as they were submitted; to send changed ones, submit anew")
    _report(args, "retrying", reply)


def _read(option: str, read: Callable[[str], _Value], typed: str | None) -> _Value | None:
    try:
        return None if typed is None else read(typed)
    except InvalidError as error:
        raise InvalidError(f"{option}: {error}") from None


def _sites(typed: list[str] | None) -> list[str] | None:
    from broker.formats.option_values import names

    return [] if typed == [""] else _read("--site", names, None if typed is None else ",".join(typed))


def _queues(typed: list[str] | None) -> tuple[str, ...] | None:
    from broker.formats.site_values import with_queues
    from broker.model.resources import Needs

    return None if typed is None else with_queues(Needs(), [] if typed == [""] else typed).named_queues


def _report(args: Args, outcome: str, reply: View) -> None:
    if args.json:
        print_json(reply)
        return
    say(f"{outcome} {plural(reply['count'], 'job')}")
    for note in reply.get("notes", ()):
        say(f"  {note}")
