"""The `broker site` commands add, check, log in to, drain, resume, abandon and remove sites."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from getpass import getpass
from pathlib import Path

from broker.cli.command import JSON, REASON, Args, Argument, Command, argument, command, flag
from broker.cli.output import View, print_json, printable_lines, say
from broker.cli.wording import state_and_reason
from broker.client.connection import Connection
from broker.client.wire import Request
from broker.model.errors import BrokerError, InvalidError, UnavailableError

_NAME = argument("name", metavar="NAME", help="the site's name in the config")
_FILE_KEYS = ("key", "known_hosts", "ssh_config")
_PLAIN_KEYS = ("port", "user", "scheduler", "transport", "spool", "prelude", "account", "qos", "shared_paths")


@command(
    argument("name", metavar="NAME", help="what to call it"),
    argument(
        "address", metavar="HOST", nargs="?", help="[USER@]HOST, or an ssh_config alias (default: NAME)"
    ),
    argument("--host", action="append", help="a login node; give several for fail-over"),
    flag("--local", help="this machine, without SSH"),
    argument("--port", type=int, help="the SSH port"),
    argument("--user", help="your name there"),
    argument("--key", metavar="FILE", help="a private key"),
    argument("--known-hosts", metavar="FILE", help="where the host's key is listed"),
    argument("--ssh-config", metavar="FILE", help="instead of ~/.ssh/config"),
    argument("--transport", metavar="NAME", help="openssh, to use the system's ssh"),
    argument("--scheduler", metavar="NAME", help="slurm, gridengine, pbs, torque, lsf, htcondor or direct"),
    argument("--prelude", metavar="COMMAND", help="what puts the scheduler on the PATH"),
    argument("--spool", metavar="DIR", help="a directory that login and compute nodes share"),
    argument("--account", metavar="NAME", help="the account to charge"),
    argument("--qos", metavar="NAME", help="quality of service"),
    argument("--shared-path", dest="shared_paths", metavar="DIR", action="append", help="seen there as here"),
    examples=[
        "site add alpha me@login.alpha.example.org",
        "site add beta beta.example.org --key ~/.ssh/beta --prelude 'module load slurm'",
        "site add laptop --local --scheduler direct",
    ],
)
def site_add(args: Args) -> None:
    """Add a site to the config. Without --scheduler, log in and find out its scheduler, accounts and disks.

    On a shared service, add or replace your own login at one of its sites.
    """
    from broker.config.editing import add_site, check_name_is_free

    connection = Connection()
    values = _site_values(args)
    if connection.paths.are_shared:
        _add_login(connection, args, values)
        return
    check_name_is_free(connection.paths.config, args.name)
    if logs_in := "scheduler" not in values:
        values["scheduler"] = _detect(connection, args.name, values)
    with _editing_config(connection):
        add_site(connection.paths.config, args.name, values)
    say(f"added {args.name} ({values['scheduler']}) to {connection.paths.config}")
    if logs_in:
        for finding in connection.json(Request("GET", "sites", args.name, "findings")):
            _print_step(finding)
    say(f"`broker site check {args.name}` tries a job there; after editing the config, `broker reload` first")


def _add_login(connection: Connection, args: Args, values: dict[str, object]) -> None:
    if args.address or args.host or args.local:
        raise InvalidError(
            f"on a shared service, the administrator sets a site's host, in {connection.paths.config}; "
            "for your own login there, give --user and --key"
        )
    del values["host"]
    values |= {key: os.path.expanduser(str(values[key])) for key in _FILE_KEYS if key in values}
    body = json.dumps({"name": args.name, "values": values}).encode()
    connection.fetch(Request("POST", "logins", body=body, repeatable=True))
    say(f"added your login at {args.name}; `broker site check {args.name}` tries a job there")


def _site_values(args: Args) -> dict[str, object]:
    hosts = ([args.address] if args.address else []) + (args.host or [])
    if args.local and hosts:
        raise InvalidError("--local means this machine, without SSH; leave out either it or the host")
    values: dict[str, object] = {}
    if not args.local:
        logins = [host.rpartition("@") for host in hosts or [args.name]]
        values["host"] = [host for _, _, host in logins] if len(logins) > 1 else logins[0][2]
        users = {user for user in (args.user, *(user for user, _, _ in logins)) if user}
        if len(users) > 1:
            raise InvalidError(f"a site has one user, not {' and '.join(sorted(users))}; keep one")
        if users:
            values["user"] = users.pop()
    given = {key: value for key, value in vars(args).items() if value is not None}
    values |= {key: given[key] for key in _PLAIN_KEYS if key in given}
    # Paths are made absolute, because the daemon runs in another directory.
    return values | {
        key: given[key] if given[key].startswith("~") else os.path.abspath(given[key])
        for key in _FILE_KEYS
        if key in given
    }


def _detect(connection: Connection, name: str, values: dict[str, object]) -> str:
    body = json.dumps({"name": name, "values": values}).encode()
    connection.ensure_daemon()
    try:
        return str(connection.json(Request("POST", "detections", body=body, repeatable=True))["scheduler"])
    except UnavailableError as error:
        raise UnavailableError(
            f"{name} was not added: {error}\nIf you give --scheduler, it is added without a login, "
            f"and `broker site login {name}` can then answer a password or a one-time code"
        ) from None


@contextmanager
def _editing_config(connection: Connection) -> Iterator[None]:
    """Make the daemon reload the edited config, and undo the edit if it refuses."""
    connection.ensure_daemon()  # It starts on the old config, so it can tell what the edit would break.
    config = Path(connection.paths.config).resolve()
    before = config.read_bytes() if config.exists() else None
    yield
    try:
        connection.fetch(Request("POST", "reload", repeatable=True))
    except BrokerError:
        if before is None:
            config.unlink()
        else:
            config.write_bytes(before)
        raise


@command(_NAME, examples=["site drain alpha && broker site remove alpha"])
def site_remove(args: Args) -> None:
    """Take a site out of the config. Refused while it has jobs: drain or abandon it first.

    On a shared service, remove your own login. An administrator may name a user's, as alpha@ada.
    """
    from broker.config.editing import remove_site

    connection = Connection()
    if connection.paths.are_shared:
        connection.fetch(Request("POST", "logins", args.name, "remove"))
        say(f"removed {'the login' if '@' in args.name else 'your login at'} {args.name}")
        return
    with _editing_config(connection):
        remove_site(connection.paths.config, args.name)
    say(f"removed {args.name} from {connection.paths.config}")


@command(_NAME, JSON, examples=["site check alpha"])
def site_check(args: Args) -> int:
    """Log in, read the inventory and run a probe job. Names what is wrong, and then exits 1.

    It also lists your accounts, QOS, scratch space and modules there, with what to put in the config.
    """
    steps = []
    for step in Connection().records(Request("POST", "sites", args.name, "checks")):
        steps.append(step)
        if not args.json:
            _print_step(step)
    if args.json:
        print_json(steps)
    return 0 if steps and steps[-1]["ok"] else 1


def _print_step(step: View) -> None:
    detail = printable_lines(step["detail"]).replace("\n", "\n" + " " * 22)
    mark = "ok" if step["ok"] else "note" if step["step"] == "warning" else "FAILED"
    print(f"{mark:<7} {step['step']:<13} {detail}", flush=True)


@command(
    _NAME,
    flag("--renew", help="replace the open connection with a new one, as after a change of key"),
    examples=["site login alpha", "site login alpha --renew"],
)
def site_login(args: Args) -> None:
    """Answer a site's prompts for a password, passphrase or one-time code.

    The daemon keeps the connection, and stores no answer. A community account's is always renewed.
    """
    connection = Connection()
    for message in connection.records(Request("POST", "sites", args.name, "login", renew=args.renew)):
        if "prompt" in message:
            answer = {"ticket": message["ticket"], "answer": _ask(message["prompt"], message["echo"])}
            connection.fetch(Request("POST", "answers", body=json.dumps(answer).encode()))
        elif message["ok"]:
            say(message["detail"])
        else:
            raise UnavailableError(message["detail"])


def _ask(prompt: str, echo: bool) -> str:
    prompt = printable_lines(prompt)
    try:
        if os.isatty(0) and not echo:
            return getpass(prompt)
        print(prompt, end="" if os.isatty(0) else "\n", file=sys.stderr, flush=True)
        return input().removesuffix("\r")
    except EOFError:
        raise InvalidError("the input ended with a prompt unanswered; run this in a terminal") from None


def _change(action: str, description: str, *arguments: Argument) -> Command:
    def handler(args: Args) -> None:
        reason = getattr(args, "reason", None)
        site = Connection().json(Request("POST", "sites", args.name, action, repeatable=True, reason=reason))
        if args.json:
            print_json(site)
        else:
            say(f"{site['name']} is {state_and_reason(site)}")

    handler.__doc__ = description
    return Command(handler, (_NAME, *arguments, JSON), [f"site {action} alpha"])


site_drain = _change("drain", "Send a site no new jobs. Those that run there carry on.", REASON)
site_resume = _change("resume", "Use a site again that was drained, avoided or abandoned.")
site_abandon = _change("abandon", "Give up a site that will not come back, and stop waiting for its jobs.")
