"""The readers of text formats build a job in a `Draft`, and record each line's fate in a `TextReport`."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any, NamedTuple, NoReturn

from msgspec.structs import replace

from broker.formats.reading import Element, Fate, FileWarning, FormatError, Reading
from broker.matching.expressions import parse_expression
from broker.model.errors import InvalidError
from broker.model.spec import Dependency, Input, JobSpec, Output
from broker.model.validation import validate

MAX_SECONDS = 2**31 - 1

_PASSWORD = re.compile(r"(://?[^/:@\s]*:)[^@]{0,1024}@(?:[^/@\s]{0,256}@)*")
_LONGEST_MESSAGE = 400


class Outcome(NamedTuple):
    fate: Fate
    detail: str = ""


USED = Outcome(Fate.USED)


def ignored(why: str) -> Outcome:
    return Outcome(Fate.IGNORED, why)


def ignore(why: str, check: Callable[[Any], object] = str) -> Callable[[object, object], Outcome]:
    """Make the action of a setting that has no effect. `check` may still refuse its value."""

    def action(job: object, value: object) -> Outcome:
        check(value)
        return ignored(why)

    return action


def refuse(why: str) -> Callable[[object, object], NoReturn]:
    """Make the action of a setting that cannot be honoured."""

    def action(job: object, value: object) -> NoReturn:
        raise InvalidError(why)

    return action


class TextReport:
    """This collects a file's fates and warnings, and adds the current line to every error."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.line: int | None = None
        self._elements: dict[Element, None] = {}
        self._warnings: dict[FileWarning, None] = {}

    @contextmanager
    def at(self, line: int | None, name: str = "") -> Iterator[None]:
        self.line = line
        try:
            yield
        except FormatError:
            raise
        except InvalidError as error:
            raise self.refusal(line, f"{name}: {error}" if name else str(error)) from None

    def refusal(self, line: int | None, problem: str) -> FormatError:
        return FormatError(self.path, line, _safe_message(problem))

    def record(self, name: str, outcome: Outcome | None = None) -> None:
        fate, detail = outcome or USED
        self._elements[Element(self.line, _safe_message(name), fate, _safe_message(detail))] = None

    def warn(self, message: str) -> None:
        self._warnings[FileWarning(self.line, _safe_message(message))] = None

    def reading(self, format: str, jobs: list[JobSpec]) -> Reading:
        return Reading(
            format=format,
            jobs=jobs,
            elements=sorted(self._elements, key=lambda each: each.line or 0),
            warnings=sorted(self._warnings, key=lambda each: each.line or 0),
        )


class Draft:
    """Repeatable settings gather in lists, so that a long file does not copy the spec at each line."""

    def __init__(self, spec: JobSpec, report: TextReport) -> None:
        self.spec = spec
        self.report = report
        self.env = dict(spec.env)
        self.inputs: list[Input] = list(spec.inputs)
        self.outputs: list[Output] = list(spec.outputs or ())
        self.after: list[Dependency] = list(spec.after)
        self.conditions = [spec.needs.requires] if spec.needs.requires else []

    def set(self, **fields: Any) -> None:
        self.spec = replace(self.spec, **fields)

    def set_resources(self, **resources: Any) -> None:
        self.set(resources=replace(self.spec.resources, **resources))

    def set_needs(self, **needs: Any) -> None:
        self.set(needs=replace(self.spec.needs, **needs))

    def finish(self) -> JobSpec:
        if self.conditions:
            bracket = "({})" if len(self.conditions) > 1 else "{}"
            requires = " && ".join(map(bracket.format, self.conditions))
            parse_expression(requires)
            self.set_needs(requires=requires)
        outputs = tuple(self.outputs) if self.outputs else self.spec.outputs
        self.set(env=self.env, inputs=tuple(self.inputs), outputs=outputs, after=tuple(self.after))
        validate(self.spec)
        return self.spec


def one_of(fact: str, patterns: Iterable[str]) -> str:
    """Build the condition that a fact matches any of these wildcards."""
    tests = []
    for pattern in patterns:
        if not pattern or '"' in pattern:
            raise InvalidError(f"{pattern!r} cannot name a {fact}; check its quotes and separators")
        tests.append(f'{fact} == "{pattern}"')
    return " || ".join(tests)


def within(amount: float, most: int, what: str) -> int:
    if not 1 <= amount <= most:
        raise InvalidError(f"no job can have this {what}; it must be above zero and of a usual size")
    return round(amount)


def suggestion(typed: str, known: Iterable[str], otherwise: str) -> str:
    spellings = {name.lower(): name for name in known}
    close = get_close_matches(typed[:64].lower(), spellings, n=1, cutoff=0.75)
    return f"did you mean {spellings[close[0]]}?" if close else otherwise


def yes_or_no(text: str) -> bool:
    if text.lower() not in ("y", "yes", "true", "1", "n", "no", "false", "0"):
        raise InvalidError(f"{text!r} is neither yes nor no")
    return text.lower() in ("y", "yes", "true", "1")


def _safe_message(message: str) -> str:
    safe = _PASSWORD.sub(r"\1***@", message)
    half = _LONGEST_MESSAGE // 2
    return safe if len(safe) <= _LONGEST_MESSAGE else f"{safe[:half]} ... {safe[-half:]}"
