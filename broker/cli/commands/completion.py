"""`broker completion` prints a shell script, which calls `broker` again at each Tab through argcomplete."""

import argparse
import os
from collections.abc import Callable

import argcomplete
from argcomplete.completers import FilesCompleter

from broker.cli.command import COMMANDS, Args, Parser, argument, command, find_command
from broker.cli.output import View, printable
from broker.client.probe import query_if_running
from broker.client.wire import Request
from broker.config.paths import locate
from broker.model.errors import BrokerError

Completions = dict[str, str]  # Each completion has a description, which zsh and fish show beside it.

_TIMEOUT_S = 2
_NEWEST = 50
_PATHS = ("FILE", "PATH", "DIR", "TABLE", "TRACE")


@command(
    argument("shell", choices=["bash", "zsh", "fish"], help="the shell that is to read it"),
    examples=["completion bash > ~/.local/share/bash-completion/completions/broker"],
)
def completion(args: Args) -> None:
    """Print a script that completes commands, options, sites, queues and job ids.

    In ~/.bashrc:                    eval "$(broker completion bash)"
    In ~/.zshrc, after compinit:     eval "$(broker completion zsh)"
    In ~/.config/fish/config.fish:   broker completion fish | source
    """
    print(argcomplete.shellcode(["broker"], shell=args.shell))


def answer_shell() -> None:
    """Print the completions and end the process. Only the command that has been typed is imported."""
    typed = " ".join(os.environ.get("COMP_LINE", "").split()[1:]) + " "
    top = Parser(prog="broker")
    top.add_argument("--version", action="store_true", help="print the version")
    levels = {"": top.add_subparsers()}
    for name, (_, summary) in COMMANDS.items():
        group, _, last = name.rpartition(" ")
        if group not in levels:
            levels[group] = levels[""].add_parser(group, help=f"{group} commands").add_subparsers()
        if summary:
            parser = levels[group].add_parser(last, help=summary, allow_abbrev=False)
            if typed.startswith(f"{name} "):
                find_command(name).add_arguments(parser)
                for action in parser._actions:
                    if not action.choices:
                        vars(action)["completer"] = _completer(name, action)
    argcomplete.autocomplete(top, always_complete_options=False)


def _completer(name: str, action: argparse.Action) -> Callable[..., object]:
    if action.metavar == "ID":
        return _ids
    if action.dest in ("site", "by_site") or (
        action.dest == "name" and name.startswith("site ") and name != "site add"
    ):
        return _sites
    if str(action.metavar).startswith(_PATHS):
        return FilesCompleter()
    return {"queue": _queues, "by_state": _states, "by_cause": _causes}.get(action.dest, lambda **_: ())


def _listing(request: Request) -> list[View]:
    try:
        return query_if_running(request, _TIMEOUT_S)
    except (BrokerError, OSError):
        return []


def _ids(prefix: str, **_: object) -> Completions:
    array, dot, _member = prefix.partition(".")
    if dot:
        jobs = _listing(Request("GET", "jobs", id=array))
    else:
        jobs = [
            job
            for with_ended in (False, True)
            for job in _listing(Request("GET", "jobs", all=with_ended, fold=True, limit=_NEWEST))
        ]
    return {job["id"]: printable(f"{job['state']} {job['name']}") for job in jobs} | {"last": "the newest"}


def _sites(**_: object) -> Completions:
    if sites := _listing(Request("GET", "sites")):
        return {site["name"]: site["state"] for site in sites}
    from broker.config.settings import load_settings

    try:
        return dict.fromkeys(load_settings(locate().config).sites, "")
    except BrokerError:
        return {}


def _queues(**_: object) -> list[str]:
    queues = _listing(Request("GET", "queues"))
    return [printable(name) for each in queues for name in (each["name"], f"{each['site']}/{each['name']}")]


def _states(**_: object) -> list[str]:
    from broker.model.states import State

    return list(State)


def _causes(**_: object) -> list[str]:
    from broker.model.states import Cause

    return list(Cause)
