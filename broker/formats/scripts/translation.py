"""Apply a scheduler's options to a job."""

from collections.abc import Iterable, Mapping

from broker.formats.draft import Ledger, Outcome, ignored, suggestion
from broker.formats.reading import Fate, FormatError, Options
from broker.formats.scripts.dialect import Dialect, Job, NativeOnlyError, Option
from broker.formats.scripts.gridengine import GRID_ENGINE, command_under_shell
from broker.formats.scripts.lsf import LSF
from broker.formats.scripts.pbs import PBS
from broker.formats.scripts.slurm import SLURM
from broker.formats.scripts.words import split_options
from broker.model.errors import InvalidError
from broker.model.spec import JobSpec

DIALECTS = {"slurm": SLURM, "pbs": PBS, "torque": PBS, "gridengine": GRID_ENGINE, "lsf": LSF}

MAX_OPTIONS = 2000


def translate_options(
    scheduler: str,
    words: Iterable[str],
    spec: JobSpec,
    *,
    now: float = 0,
    utc_offset_s: int = 0,
    environ: Mapping[str, str] | None = None,
) -> JobSpec:
    """`spec` with these options of `sbatch`, `qsub` or `bsub` applied, for a site of any kind.

    Raises InvalidError naming an option that is unknown or cannot be carried over. -V copies `environ`.
    """
    if scheduler not in DIALECTS:
        raise InvalidError(f"the options of {scheduler!r} cannot be read; use those of {', '.join(DIALECTS)}")
    dialect, ledger = DIALECTS[scheduler], Ledger(scheduler)
    job = Job(spec, ledger, Options(portable=True, now=now, utc_offset_s=utc_offset_s), environ)
    try:
        with ledger.at(None):
            apply_options(dialect, list(split_options(dialect, words, None)), job)
            if dialect is GRID_ENGINE:
                job.set(command=command_under_shell(job))
            return job.finish()
    except FormatError as error:
        raise InvalidError(error.problem) from None


def apply_options(dialect: Dialect, options: list[Option], job: Job) -> None:
    items = list(dialect.itemise(options))
    if len(items) > MAX_OPTIONS:
        raise job.ledger.refusal(items[MAX_OPTIONS].line, f"a job takes at most {MAX_OPTIONS:,} options")
    job.given = {option.name: option.value for option in items}
    turns = {name: turn for turn, (name, rule) in enumerate(dialect.rules.items(), 1) if rule.late}
    for option in sorted(items, key=lambda each: turns.get(each.name, 0)):
        with job.ledger.at(option.line, option.name):
            job.ledger.record(option.name, _apply(dialect, option, job))
    job.ask(features=tuple(job.features))
    job.need(submit_args=tuple(job.submit_args))


def _apply(dialect: Dialect, option: Option, job: Job) -> Outcome | None:
    rule = dialect.rules.get(option.name)
    if rule is None:
        guess = _guess(dialect, option.name)
        if job.options.portable:
            raise InvalidError(
                f"this {dialect.title} option is not known, so cannot be carried over; {guess or 'remove it'}"
            )
        if guess:
            job.ledger.warn(f"{option.name} is passed to {dialect.title} as written; {guess}")
        return _pass_through(dialect, option, job)
    try:
        return rule.action(job, option.value)
    except NativeOnlyError as native:
        if not job.options.portable:
            return _pass_through(dialect, option, job)
        if native.hint:
            return ignored(f"only a hint to {dialect.title}")
        raise InvalidError(
            f"only {dialect.title} can honour this as written; remove it, or keep the job on {dialect.title}"
        ) from None


def _guess(dialect: Dialect, name: str) -> str:
    """Short flags all resemble each other, so only long options and items of `-l` are compared."""
    for start in ("--", "-l "):
        if name.startswith(start):
            known = [each.removeprefix(start) for each in dialect.rules if each.startswith(start)]
            return suggestion(name.removeprefix(start), known, "").replace("mean ", f"mean {start}")
    return ""


def _pass_through(dialect: Dialect, option: Option, job: Job) -> Outcome:
    job.submit_args += option.words
    return Outcome(Fate.PASSED, f"to {dialect.title}, as written")
