"""`SECTIONS` lists every command, and `@command` declares one. Only the chosen one is imported."""

import argparse
from collections.abc import Callable
from importlib import import_module

from broker.client.lazy_typing import Any, NoReturn
from broker.model.errors import InvalidError

# Each command maps to its module in `commands/` and its summary; without a summary, the help omits it.
# The module has a `Command` of the same name, with _ for a space.
SECTIONS = {
    "every day": {
        "submit": ("submit", "submit a job file, a script or a command, and print its id"),
        "run": ("run", "submit, show the output, and exit with the job's code"),
        "ps": ("ps", "list jobs"),
        "show": ("show", "show all about a job"),
        "logs": ("jobs", "print a job's output"),
        "wait": ("wait", "wait until jobs have ended"),
        "why": ("show", "explain where a job goes, or why it waits"),
        "cancel": ("controls", "end jobs"),
        "retry": ("mending", "run failed or cancelled jobs again"),
        "sites": ("inventory", "list sites"),
    },
    "prepare jobs": {
        "check": ("check", "show how a job file is understood"),
        "convert": ("check", "write a job file as JSDL"),
        "simulate": ("simulate", "compare policies on a workload trace"),
    },
    "follow jobs": {
        "fetch": ("fetch", "bring the files of a running or failed job, or a remote daemon's results"),
        "ls": ("job_files", "list a running job's files"),
        "cat": ("job_files", "print or follow a file of a job"),
        "shell": ("shell", "open a shell, or run a command, inside a running job"),
        "forward": ("forward", "reach a server in a running job, such as Jupyter"),
        "events": ("jobs", "list changes of state"),
        "top": ("top", "watch sites, users and jobs"),
        "usage": ("usage", "add up core-hours, GPU-hours, waits and cost"),
        "web": ("web", "serve a page of sites and jobs for your browser"),
    },
    "steer jobs": {
        "update": ("mending", "change what jobs ask for before they start"),
        "hold": ("controls", "keep jobs from starting"),
        "release": ("controls", "let held jobs start"),
        "suspend": ("controls", "pause running jobs"),
        "resume": ("controls", "let suspended jobs go on"),
        "migrate": ("controls", "take queued jobs back and place them anew"),
        "clean": ("clean", "show and free snapshots, caches and failed jobs' directories"),
    },
    "data sets": {
        "data add": ("data", "make a data set of a path, a URL or a directory at a site"),
        "data ls": ("data", "list your data sets and their copies"),
        "data rm": ("data", "remove a data set"),
    },
    "sites": {
        "queues": ("inventory", "list the sites' queues"),
        "machines": ("inventory", "list the sites' machines"),
        "site add": ("sites", "add a cluster or a host"),
        "site check": ("sites", "run a probe job, and name what is wrong"),
        "site login": ("sites", "answer a site's password or one-time code"),
        "site drain": ("sites", "send a site no new jobs"),
        "site resume": ("sites", "use a site again"),
        "site abandon": ("sites", "give up a site and the jobs that are there"),
        "site remove": ("sites", "take a site out of the config"),
    },
    "DRMAA": {
        "drmaa lib": ("drmaa", "print the path of the DRMAA 1.0 library for C and Python"),
        "drmaa lib2": ("drmaa", "print the path of the DRMAA 2 library for C and Python"),
        "drmaa jar": ("drmaa", "print the path of the DRMAA 1.0 library for Java"),
    },
    "daemon": {
        "serve": ("daemon", "run the daemon in the foreground"),
        "reload": ("daemon", "make the daemon read the config again"),
        "stop": ("daemon", "stop the daemon; jobs carry on at the sites"),
        "backup": ("store", "copy the store to a file"),
        "restore": ("store", "replace the store with a backup"),
        "store move": ("store", "move the store from SQLite to PostgreSQL"),
        "logout": ("gateway", "close the SSH connection to the gateway in BROKER_URL"),
        "socket": ("daemon", ""),
        "bridge": ("gateway", ""),
    },
    "help": {
        "doctor": ("doctor", "print what a bug report needs, without secrets"),
        "completion": ("completion", "print the completion script for bash, zsh or fish"),
    },
}
COMMANDS = {name: entry for section in SECTIONS.values() for name, entry in section.items()}

Args = argparse.Namespace
Argument = Callable[[argparse.ArgumentParser], object]
Handler = Callable[[Args], int | None]


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InvalidError(f"{message}; see `{self.prog} --help`")


class Command:
    """The handler's docstring becomes the description in --help."""

    def __init__(
        self, handler: Handler, arguments: tuple[Argument, ...], examples: list[str], usage: str | None = None
    ) -> None:
        self.handler, self.arguments, self.examples, self.usage = handler, arguments, examples, usage

    def invoke(self, name: str, words: list[str]) -> int:
        parser = Parser(
            prog=f"broker {name}",
            usage=self.usage,
            description=(self.handler.__doc__ or "").replace("\n    ", "\n"),
            epilog="examples:\n" + "\n".join(f"  broker {example}" for example in self.examples),
            formatter_class=_formatter,
            allow_abbrev=False,
        )
        self.add_arguments(parser)
        return self.handler(self.parse(parser, words)) or 0

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        for add_to in self.arguments:
            add_to(parser)

    def parse(self, parser: Parser, words: list[str]) -> Args:
        args, unread = parser.parse_known_args(words)
        # Reading words between options, as in `cat 12 -f PATH`, is slower, so it is only the second try.
        return parser.parse_intermixed_args(words) if unread else args


def find_command(name: str) -> Command:
    command: Command = getattr(
        import_module(f"broker.cli.commands.{COMMANDS[name][0]}"), name.replace(" ", "_")
    )
    return command


def command(*arguments: Argument, examples: list[str]) -> Callable[[Handler], Command]:
    return lambda handler: Command(handler, arguments, examples)


def argument(*names: str, **settings: Any) -> Argument:
    return lambda parser: parser.add_argument(*names, **settings)


def flag(*names: str, help: str) -> Argument:
    return argument(*names, action="store_true", help=help)


def number_from(least: int) -> Callable[[str], int]:
    def read(typed: str) -> int:
        if not typed.isdecimal() or int(typed) < least:
            raise argparse.ArgumentTypeError(f"{typed!r} is not a whole number of {least} or more")
        return int(typed)

    return read


def _formatter(prog: str) -> argparse.HelpFormatter:
    # Without a width, argparse imports shutil and its compression modules, help or no help.
    return argparse.RawDescriptionHelpFormatter(prog, max_help_position=26, width=100)


ID_HELP = "12 (a job or a whole array), 12.3 (one job of an array) or last"

JSON = flag("--json", help="print JSON")
ID = argument("id", metavar="ID", help=ID_HELP)
IDS = argument("ids", metavar="ID", nargs="+", help=ID_HELP)
ANY_IDS = argument("ids", metavar="ID", nargs="*", help=f"only these: {ID_HELP}")
