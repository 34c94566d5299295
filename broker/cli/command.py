"""Declare a command and its arguments. Only the chosen command's parser is built, to save time."""

import argparse
from collections.abc import Callable

from broker.client.lazy_typing import Any, NoReturn
from broker.model.errors import InvalidError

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
        return parser.parse_args(words)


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


_ID_HELP = "12 (a job or a whole array), 12.3 (one job of an array) or last"

JSON = flag("--json", help="print JSON")
ID = argument("id", metavar="ID", help=_ID_HELP)
IDS = argument("ids", metavar="ID", nargs="+", help=_ID_HELP)
ANY_IDS = argument("ids", metavar="ID", nargs="*", help=f"only these: {_ID_HELP}")
