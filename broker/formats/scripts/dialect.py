"""A `Dialect` describes one scheduler's options, as rules that act on a `Job`."""

from collections.abc import Callable, Iterable, Mapping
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


class NativeOnlyError(InvalidError):
    """Only the script's own scheduler can honour this option."""

    def __init__(self, hint: bool = False) -> None:
        self.hint = hint  # The job also runs correctly without an option that is only a hint.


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


Action = Callable[[Job, str], Outcome | None]


class Rule(NamedTuple):
    action: Action
    arity: int = 1  # This many words follow the flag.
    late: bool = False  # Late rules build on other options, so they run last, in the table's order.


class Dialect(Struct, frozen=True, kw_only=True):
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
