"""Run the named command or print the help, and turn whatever stops it into a message and an exit code."""

import io
import os
import sys

from broker.cli.command import COMMANDS, SECTIONS, find_command
from broker.cli.output import complain, print_json
from broker.model.errors import BrokerError, InvalidError

EXIT_REFUSED, EXIT_INTERRUPTED, EXIT_BROKEN_PIPE = 2, 130, 141

_LOCAL_ONLY = ("site add", "site remove", "stop", "backup", "restore", "store move", "socket")
_EXAMPLES = """\
examples:
  broker site add alpha login.alpha.example.org
  broker run -- hostname
  broker submit --cpus 8 --mem 16G --time 2h --in data/ ./analyse.sh
  broker ps

`broker COMMAND --help` tells more about each."""


def main(argv: list[str] | None = None) -> int:
    if "_ARGCOMPLETE" in os.environ:
        from broker.cli.commands.completion import answer_shell

        answer_shell()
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
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Otherwise Python repeats the failed flush as it exits.
        if isinstance(error, BrokenPipeError):
            return EXIT_BROKEN_PIPE
        complain(f"{error.filename or 'cannot go on'}: {error.strerror or error}")
        return EXIT_REFUSED


def _run_or_refuse(words: list[str]) -> int:
    try:
        return _dispatch(words)
    except SystemExit as end:  # argparse exits after --help, before its text has been flushed.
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
            if name in _LOCAL_ONLY and os.environ.get("BROKER_URL") and "--help" not in words:
                raise InvalidError(f"`broker {name}` works only on the daemon's machine; unset BROKER_URL")
            return find_command(name).invoke(name, words[length:])
    return _answer_without_command(words)


def _check_encoding(words: list[str]) -> None:
    for word in words:
        try:
            word.encode()
        except UnicodeEncodeError:
            shown = os.fsencode(word).decode(errors="backslashreplace")
            raise InvalidError(f"the argument '{shown}' is not UTF-8 text; rename or re-encode it") from None


def _answer_without_command(words: list[str]) -> int:
    if words == ["--version"]:
        from importlib.metadata import version

        print("broker", version("gridbroker"))
        return 0
    names = [name for name, (_, summary) in COMMANDS.items() if summary]
    typed = [word for word in words if word not in ("-h", "--help")]
    group = f"{typed[0]} " if typed and any(name.startswith(f"{typed[0]} ") for name in names) else ""
    if len(typed) == (1 if group else 0):
        _print_help(group)
        return 0
    from difflib import get_close_matches

    unknown = " ".join(typed[: 2 if group else 1])
    close = get_close_matches(unknown, names, n=1)
    advice = f"did you mean `broker {close[0]}`?" if close else f"see `broker {group}--help`"
    raise InvalidError(f"there is no command {unknown!r}; {advice}")


def _print_help(group: str) -> None:
    print(f"usage: broker {group}COMMAND ...")
    if not group:
        print("       broker --version\n\nOne job queue over every cluster that you can reach by SSH.")
    for heading, section in SECTIONS.items():
        lines = [
            f"  {name:<14}{summary}"
            for name, (_, summary) in section.items()
            if summary and name.startswith(group)
        ]
        if lines:
            print(f"\n{heading}:", *lines, sep="\n")
    print(f"\n{_EXAMPLES}")
