"""Split a scheduler's command-line words into options."""

from collections import deque
from collections.abc import Iterable, Iterator

from broker.formats.scripts.dialect import Dialect, Option
from broker.model.errors import InvalidError


def split_options(dialect: Dialect, words: Iterable[str], line: int | None) -> Iterator[Option]:
    rest = deque(words)
    while rest:
        word = rest.popleft()
        if not _is_flag(word):
            raise InvalidError(
                f"{word.partition('=')[0]!r} is not an option; "
                "start an option with -, quote a value with spaces, and start a comment with #"
            )
        flag, attached = _detach(dialect, word, rest)
        name = _rule_name(dialect, flag)
        rule = dialect.rules.get(name)
        wanted = rule.arity if rule else int(_value_follows(rest))
        values = [] if attached is not None else _take(rest, wanted, flag)
        if attached == "" or (rule and "" in values):
            raise InvalidError(f"{flag} has an empty value; fill it in or remove the option")
        yield Option(line, name, " ".join(values) if attached is None else attached, (word, *values))


def _is_flag(word: str) -> bool:
    return word.startswith("-") and word.lstrip("-")[:1].isalpha()


def _value_follows(rest: deque[str]) -> bool:
    return bool(rest) and not _is_flag(rest[0])


def _detach(dialect: Dialect, word: str, rest: deque[str]) -> tuple[str, str | None]:
    """Split `--time=5` or `-W30` into flag and value."""
    if word.startswith("--"):
        flag, equals, value = word.partition("=")
        return flag, value if equals else None
    short = dialect.rules.get(_rule_name(dialect, word[:2]))
    is_own_flag = _rule_name(dialect, word) in dialect.rules or (
        word[1:].isidentifier() and _value_follows(rest)
    )
    if is_own_flag or not short or not dialect.attaches_values:
        return word, None
    if short.arity:
        return word[:2], word[2:]
    if dialect.rules.get(_rule_name(dialect, f"-{word[2]}")):  # Flags may run together, as in -Vh.
        rest.appendleft(f"-{word[2:]}")
        return word[:2], None
    return word, None


def _rule_name(dialect: Dialect, flag: str) -> str:
    name = dialect.synonyms.get(flag, flag)
    if flag.startswith("--") and name not in dialect.rules:  # Any unique prefix of a long option will do.
        longer = [each for each in dialect.rules if each.startswith(flag)]
        return longer[0] if len(longer) == 1 else name
    return name


def _take(rest: deque[str], count: int, flag: str) -> list[str]:
    values = []
    for _ in range(count):
        if not _value_follows(rest):
            raise InvalidError(f"{flag} lacks its value; fill it in or remove the option")
        values.append(rest.popleft())
    return values
