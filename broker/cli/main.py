"""Find the command, run it, and turn whatever stops it into one message and an exit code."""

import io
import os
import sys
from importlib import import_module

from broker.cli.command import Command
from broker.cli.output import complain, print_json
from broker.model.errors import BrokerError, InvalidError

EXIT_REFUSED, EXIT_INTERRUPTED, EXIT_BROKEN_PIPE = 2, 130, 141

# heading -> command -> (module in `commands`, summary). The module has a `Command` of the same name,
# with _ for a space. A command with no summary is left out of the help.
SECTIONS = {
    "start jobs": {
        "submit": ("submit", "submit a job file, a script or a command, and print its id"),
        "run": ("run", "submit, show the output, and exit with the job's code"),
        "check": ("check", "show how a job file is understood"),
        "convert": ("check", "write a job file as JSDL"),
        "simulate": ("simulate", "compare policies on a workload trace"),
    },
    "follow jobs": {
        "ps": ("jobs", "list jobs"),
        "show": ("show", "show all about a job"),
        "logs": ("jobs", "print a job's output"),
        "wait": ("wait", "wait until jobs have ended"),
        "fetch": ("fetch", "bring what a failed job left at its site, or a remote daemon's results"),
        "why": ("show", "explain where a job goes, or why it waits"),
        "events": ("jobs", "list changes of state"),
        "top": ("top", "watch sites, users and jobs"),
        "usage": ("usage", "add up core-hours, GPU-hours, waits and cost"),
        "web": ("web", "serve a page of sites and jobs for your browser"),
    },
    "steer jobs": {
        "cancel": ("controls", "end jobs"),
        "hold": ("controls", "keep jobs from starting"),
        "release": ("controls", "let held jobs start"),
        "suspend": ("controls", "pause running jobs"),
        "resume": ("controls", "let suspended jobs go on"),
        "migrate": ("controls", "take queued jobs back and place them anew"),
        "retry": ("controls", "run failed or cancelled jobs again"),
        "clean": ("clean", "show and free snapshots, caches and failed jobs' directories"),
    },
    "sites": {
        "sites": ("inventory", "list sites"),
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
        "socket": ("daemon", ""),
    },
    "help": {
        "doctor": ("doctor", "print what a bug report needs, without secrets"),
        "completion": ("completion", "print the completion script for bash, zsh or fish"),
    },
}
COMMANDS = {name: entry for section in SECTIONS.values() for name, entry in section.items()}
_ONLY_HERE = ("site add", "site remove", "stop", "backup", "restore", "store move", "socket", "web")


def main(argv: list[str] | None = None) -> int:
    if "_ARGCOMPLETE" in os.environ:
        import_module("broker.cli.commands.completion").answer_shell()
    words = sys.argv[1:] if argv is None else argv
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = _run_or_refuse(words)
        print(end="", flush=True)
        return status
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python tries the same flush again as it exits
        if isinstance(error, BrokenPipeError):
            return EXIT_BROKEN_PIPE
        complain(f"{error.filename or 'cannot go on'}: {error.strerror or error}")
        return EXIT_REFUSED


def find_command(name: str) -> Command:
    command: Command = getattr(
        import_module(f"broker.cli.commands.{COMMANDS[name][0]}"), name.replace(" ", "_")
    )
    return command


def _run_or_refuse(words: list[str]) -> int:
    try:
        return _dispatch(words)
    except SystemExit as end:  # as after --help, which is yet to be flushed
        return int(end.code or 0)
    except BrokerError as error:
        complain(str(error))
        if "--json" in (words[: words.index("--")] if "--" in words else words):
            print_json({"code": error.code, "message": str(error)})
        return EXIT_REFUSED


def _dispatch(words: list[str]) -> int:
    _check_encoding(words)
    if words[:1] == ["help"]:
        words = [*words[1:], "--help"]
    for length in (2, 1):
        if (name := " ".join(words[:length])) in COMMANDS:
            if name in _ONLY_HERE and os.environ.get("BROKER_URL") and "--help" not in words:
                raise InvalidError(f"`broker {name}` works only on the daemon's machine; unset BROKER_URL")
            return find_command(name).invoke(name, words[length:])
    from broker.cli.help import answer_without_command

    return answer_without_command(words, SECTIONS)


def _check_encoding(words: list[str]) -> None:
    for word in words:
        try:
            word.encode()
        except UnicodeEncodeError:
            shown = os.fsencode(word).decode(errors="backslashreplace")
            raise InvalidError(f"the argument '{shown}' is not UTF-8 text; rename or re-encode it") from None
