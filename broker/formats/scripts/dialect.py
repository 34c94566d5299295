"""A `Dialect` tells how one scheduler's words split into options, and how each acts on a `Job`."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from msgspec import Struct

from broker.formats.draft import Draft, Outcome, TextReport
from broker.formats.reading import Options
from broker.model.errors import InvalidError
from broker.model.resources import Aspect, Directive
from broker.model.spec import Fact, JobSpec


class Option(NamedTuple):
    line: int | None
    name: str  # The name is the key of a rule: `--time`, or `-l walltime` for one item of a list.
    value: str
    words: tuple[str, ...]  # The scheduler would be given these words.


class Request(NamedTuple):
    """A script asks for this in a site's own terms, which a mapping in the config can translate."""

    keys: tuple[str, ...]  # The first of these that the config has applies. A refusal proposes the last.
    value: str
    instead: str = ""  # A refusal proposes these options, or else to ignore the request.
    problem: str = "its meaning depends on the site"


class NativeOnlyError(InvalidError):
    """Only the script's own scheduler can honour this option."""

    def __init__(self, hint: bool = False, instead: str = "") -> None:
        self.hint = hint  # The job also runs correctly without an option that is only a hint.
        self.instead = instead


class Job(Draft):
    def __init__(
        self, spec: JobSpec, report: TextReport, options: Options, environ: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(spec, report)
        self.options = options
        self.environ = environ  # These are the submitter's variables, if they are known.
        self.given: dict[str, str] = {}  # This maps each option's name to its last value.
        self.submit_args = list(spec.needs.submit_args)
        self.directives: list[Directive] = []
        self.features = dict.fromkeys(spec.resources.features)
        self.scheduler = ""  # This names the table of mappings.
        self.must_translate = options.portable  # If False, the job may stay with its own scheduler instead.
        self.mapped: list[tuple[int | None, str, str, str]] = []  # Each has its line, key, options and value.
        self.mapped_queues: tuple[int | None, list[str]] | None = None
        self.mapped_aspects: set[Aspect] = set()
        self.unmapped: list[tuple[int | None, Request]] = []
        self.memory_per_cpu: list[tuple[int | None, int]] = []


Action = Callable[[Job, str], Outcome | None]


class Rule(NamedTuple):
    action: Action
    arity: int = 1  # This many words follow the flag.
    late: bool = False  # Late rules build on other options, so they run last, in the table's order.


class Dialect(Struct, frozen=True, kw_only=True):
    name: str
    title: str
    prefix: str
    rules: Mapping[str, Rule]
    variables: str  # This regular expression matches the variables that the scheduler sets.
    commands: tuple[str, ...]  # These commands work only inside the scheduler's allocations.
    index_variables: tuple[str, ...]
    aliases: dict[str, Fact]
    fallback_aliases: dict[str, Fact]
    schedulers: Callable[[Job], tuple[str, ...]]
    synonyms: Mapping[str, str] = {}
    # A site with this scheduler gets these options as they were written. All others are translated.
    aspects: Mapping[str, Aspect] = {}
    # This splits an option that holds a list of requests into one option for each.
    itemise: Callable[[list[Option]], Iterable[Option]] = list
    # A translated script gets these variables only if it names them.
    on_demand: Callable[[Job], dict[str, str]] = lambda job: {}
    attaches_values: bool = True  # `-N2` means `-N 2`.
    reads_whole_script: bool = False  # Directives also count after the first command.
    launcher_reads_index: bool = False
    default_shell: str = "/bin/sh"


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
