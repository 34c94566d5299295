"""What one scheduler's dialect consists of, and the job that its options act on."""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from msgspec import Struct

from broker.formats.draft import Draft, Ledger, Outcome
from broker.formats.reading import Options
from broker.model.errors import InvalidError
from broker.model.resources import Aspect, Directive
from broker.model.spec import Fact, JobSpec


class Option(NamedTuple):
    line: int | None
    name: str  # the key of its rule: `--time`, or `-l walltime` for one item of a list
    value: str
    words: tuple[str, ...]  # as the scheduler would take it


class NativeOnlyError(InvalidError):
    """Only the script's own scheduler can honour this option."""

    def __init__(self, hint: bool = False) -> None:
        self.hint = hint  # the job runs just as rightly without it


class Job(Draft):
    def __init__(
        self, spec: JobSpec, ledger: Ledger, options: Options, environ: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(spec, ledger)
        self.options = options
        self.environ = environ  # the submitter's variables, where they are known
        self.given: dict[str, str] = {}  # every option's last value, by name
        self.submit_args = list(spec.needs.submit_args)
        self.directives: list[Directive] = []
        self.features = dict.fromkeys(spec.resources.features)


Action = Callable[[Job, str], Outcome | None]


class Rule(NamedTuple):
    action: Action
    arity: int = 1  # how many words follow the flag
    late: bool = False  # builds on other options, so is applied after them, in the order of the rules


class Dialect(Struct, frozen=True, kw_only=True):
    title: str
    prefix: str
    rules: Mapping[str, Rule]
    variables: str  # a regular expression for those that the scheduler sets
    commands: tuple[str, ...]  # that work only inside its allocations
    index_variables: tuple[str, ...]
    aliases: dict[str, Fact]
    fallback_aliases: dict[str, Fact]
    schedulers: Callable[[Job], tuple[str, ...]]
    synonyms: Mapping[str, str] = {}
    # The options that a site with this scheduler gets as they were written. Without any, all are translated.
    aspects: Mapping[str, Aspect] = {}
    # Splits an option that holds a list of requests into one option for each.
    itemise: Callable[[list[Option]], Iterable[Option]] = list
    # Variables that a translated script is given only if it names them.
    on_demand: Callable[[Job], dict[str, str]] = lambda job: {}
    attaches_values: bool = True  # -N2 is -N 2
    reads_whole_script: bool = False  # directives count after the first command too
    launcher_reads_index: bool = False
    default_shell: str = "/bin/sh"
