"""A `Clause` is one RSL attribute with its variables filled in. A `Request` is the job that they build."""

import re
from typing import NamedTuple

from broker.formats.draft import MAX_SECONDS, Draft, TextReport, within, yes_or_no
from broker.formats.option_values import integer
from broker.formats.reading import MAX_BYTES, Options
from broker.formats.rsl.substitution import Item
from broker.formats.shell_command import without_site_values
from broker.model.errors import InvalidError
from broker.model.spec import JobSpec
from broker.model.units import MIB, parse_duration


class Clause(NamedTuple):
    line: int
    name: str  # The name is as the file wrote it.
    key: str  # The key is the name in lower case, without underscores.
    operator: str
    values: list[Item]
    alternatives: tuple["Clause", ...] = ()

    @property
    def choices(self) -> tuple["Clause", ...]:
        return (self, *self.alternatives)

    def words(self) -> list[str]:
        words = [each for each in self.values if isinstance(each, str)]
        if len(words) != len(self.values):
            raise InvalidError("this takes plain values; remove the inner parentheses")
        return words

    def word(self) -> str:
        """Return the only value, which may hold a variable that only the site knows."""
        words = self.words()
        if len(words) != 1 or not words[0]:
            raise InvalidError("this takes exactly one value; put one with spaces in quotes")
        return words[0]

    def text(self) -> str:
        return without_site_values(self.word())

    def lists(self, form: str, least: int = 2, most: int = 2) -> list[list[str]]:
        for each in self.values:
            if (
                isinstance(each, str)
                or not least <= len(each) <= most
                or any(isinstance(w, list) for w in each)
            ):
                raise InvalidError(f"write each entry as {form}")
        return [[str(word) for word in each] for each in self.values]

    def number(self, least: int = 1) -> int:
        return integer(self.text(), least=least)

    def flag(self) -> bool:
        return yes_or_no(self.text())

    def choice(self, *allowed: str) -> str:
        if self.text().lower() not in allowed:
            raise InvalidError(f"{self.text()!r} is not possible here; write {' or '.join(allowed)}")
        return self.text().lower()

    def megabytes(self, times: int = 1) -> int:
        return within(self.number() * MIB * times, MAX_BYTES, "size")

    def seconds(self) -> int:
        """A bare number is minutes. xRSL also has `1 hour, 30 minutes` and `2 weeks`."""
        text = without_site_values(" ".join(self.words())).lower().strip()
        in_days = re.sub(r"\b(\d{1,9}) ?w(?:eeks?)?\b", lambda weeks: f"{int(weeks[1]) * 7}d", text)
        try:
            total = parse_duration(
                f"{text}m" if text[-1:].isdigit() and ":" not in text else in_days.replace(",", " ")
            )
        except InvalidError:
            raise InvalidError(f'{text!r} is not a time; write minutes, or units as in "2 hours"') from None
        return within(total, MAX_SECONDS, "time limit")


class Request(Draft):
    def __init__(self, clauses: list[Clause], is_xrsl: bool, report: TextReport, options: Options) -> None:
        super().__init__(JobSpec((), outputs=() if is_xrsl else None), report)
        self.given = {clause.key: clause for clause in clauses}
        self.is_xrsl = is_xrsl
        self.options = options
        self.program = ""
        self.arguments: list[str] = []
        self.before: list[str] = []  # These `sh` commands, and those of `after_run`, surround the program.
        self.after_run: list[str] = []
        self.executables: set[str] = set()
        self.keeps_everything = False
