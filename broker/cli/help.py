"""Print the list of commands or the version, or suggest a command for one that does not exist."""

from difflib import get_close_matches

from broker.cli.command import COMMANDS, SECTIONS
from broker.model.errors import InvalidError

_EXAMPLES = """\
examples:
  broker site add alpha login.alpha.example.org
  broker run -- hostname
  broker submit --cpus 8 --mem 16G --time 2h --in data/ ./analyse.sh
  broker ps

`broker COMMAND --help` tells more about each."""


def answer_without_command(words: list[str]) -> int:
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
