"""Apply a scheduler's options to a job."""

import re
from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from broker.formats.draft import Outcome, TextReport, ignored, suggestion
from broker.formats.reading import Fate, FormatError, Mappings, Options
from broker.formats.scripts import mapped_options, mappings
from broker.formats.scripts.actions import native
from broker.formats.scripts.dialect import Dialect, Job, NativeOnlyError, Option, Request, split_options
from broker.formats.scripts.gridengine import GRID_ENGINE, command_under_shell
from broker.formats.scripts.lsf import LSF
from broker.formats.scripts.pbs import PBS
from broker.formats.scripts.slurm import SLURM
from broker.model.errors import InvalidError
from broker.model.resources import Aspect, Directive, Directives, Resources
from broker.model.spec import JobSpec

DIALECTS = {"slurm": SLURM, "pbs": PBS, "torque": PBS, "gridengine": GRID_ENGINE, "lsf": LSF}

MAX_OPTIONS = 2000
_NOTHING = Resources()


def translate_options(
    scheduler: str,
    words: Iterable[str],
    spec: JobSpec,
    *,
    now: float = 0,
    utc_offset_s: int = 0,
    environ: Mapping[str, str] | None = None,
    portable: bool = False,
    mapped: Mappings | None = None,
) -> JobSpec:
    """Return `spec` with these options of `sbatch`, `qsub` or `bsub` applied. -V copies `environ`.

    The job can go to a site of any kind, unless an option is unknown or only that scheduler can honour it.
    With `portable`, such an option is refused. `mapped` holds the config's mappings.
    """
    if scheduler not in DIALECTS:
        raise InvalidError(f"the options of {scheduler!r} cannot be read; use those of {', '.join(DIALECTS)}")
    dialect, words, spec = DIALECTS[scheduler], list(words), _without_directives(spec)

    def read(*, translated: bool) -> Job:
        options = Options(portable=translated, mappings=mapped or {}, now=now, utc_offset_s=utc_offset_s)
        job = Job(spec, TextReport(scheduler), options, environ)
        job.must_translate = portable
        with job.report.at(None):
            apply_options(dialect, list(split_options(dialect, words, None)), job)
        return job

    try:
        try:
            job = read(translated=True)
        except FormatError:
            if portable:
                raise
            job = read(translated=False)  # A fault that is not about portability is raised again.
        with job.report.at(None):
            if not job.options.portable:
                _require_scheduler(dialect, job)
            # Grid Engine's sites name their environments and resources freely, so a job that may go to any
            # of them takes the names from the site's settings.
            if dialect is not GRID_ENGINE or not job.options.portable:
                keep_as_written(dialect, job, before=spec.resources)
            if dialect is GRID_ENGINE:
                job.set(command=command_under_shell(job))
            return job.finish()
    except FormatError as error:
        raise InvalidError(error.problem) from None


def _without_directives(spec: JobSpec) -> JobSpec:
    """A job holds one set of directives, so earlier ones stay translated or become submit arguments."""
    needs = spec.needs
    if not needs.directives:
        return spec
    standing = needs.directives.standing(spec.resources).values()
    words = (word for items in standing for each in items if not each.translated for word in each.words)
    return replace(spec, needs=replace(needs, directives=None, submit_args=(*needs.submit_args, *words)))


def _require_scheduler(dialect: Dialect, job: Job) -> None:
    own, earlier = dialect.schedulers(job), job.spec.needs.schedulers
    if not (both := tuple(name for name in own if not earlier or name in earlier)):
        raise InvalidError(f"it needs {dialect.title}, and other options need {earlier[0]}; keep one kind")
    job.set_needs(schedulers=both)


def keep_as_written(dialect: Dialect, job: Job, before: Resources = _NOTHING) -> None:
    """Record the options for a site with this scheduler. `before` is what the job had asked for already."""
    if not dialect.aspects:
        return
    [scheduler], submit_args = dialect.schedulers(job), list(job.spec.needs.submit_args)
    # An aspect that was partly set before or by a mapping is translated, as these words do not describe it.
    mixed = [
        aspect
        for aspect in Aspect
        if aspect.of(before) != aspect.of(_NOTHING) or aspect in job.mapped_aspects
    ]
    items = [each for each in job.directives if each.aspect not in mixed]
    for each in job.directives:
        if each.aspect in mixed and not each.translated:
            submit_args += each.words
    read_as = job.spec.resources
    for aspect in mixed:
        read_as = aspect.cleared(read_as)
    job.set_needs(directives=Directives(scheduler, read_as, tuple(items)), submit_args=tuple(submit_args))


def apply_options(dialect: Dialect, options: list[Option], job: Job) -> None:
    items = list(dialect.itemise(options))
    if len(items) > MAX_OPTIONS:
        raise job.report.refusal(items[MAX_OPTIONS].line, f"a job takes at most {MAX_OPTIONS:,} options")
    job.scheduler = dialect.name
    # A mapping takes the place of the option's own rule.
    unmapped = []
    for option in items:
        with job.report.at(option.line):
            if not mappings.use(job, mappings.request(option.name, option.value)):
                unmapped.append(option)
    job.given = {option.name: option.value for option in unmapped}
    turns = {name: turn for turn, (name, rule) in enumerate(dialect.rules.items(), 1) if rule.late}
    for option in sorted(unmapped, key=lambda each: turns.get(each.name, 0)):
        if option.name in turns:
            mapped_options.apply_pending(job)
        with job.report.at(option.line, option.name):
            job.report.record(option.name, _apply(dialect, option, job))
    mappings.check_complete(job)
    mapped_options.finish(job)
    job.set_resources(features=tuple(job.features))
    job.set_needs(submit_args=tuple(job.submit_args))


def _apply(dialect: Dialect, option: Option, job: Job) -> Outcome | None:
    rule = dialect.rules.get(option.name)
    if rule is None:
        guess = _guess(dialect, option.name)
        if job.options.portable:
            mappings.require(job, _unknown(dialect, option, guess))
            return None
        if guess:
            job.report.warn(f"{option.name} is passed to {dialect.title} as written; {guess}")
        return _pass_through(dialect, option, job)
    try:
        outcome = rule.action(job, option.value)
    except NativeOnlyError as error:
        if not job.options.portable:
            return _pass_through(dialect, option, job)
        if error.hint:
            if dialect.aspects:
                job.directives.append(Directive(Aspect.OTHER, option.words))
            return ignored(f"only a hint to {dialect.title}")
        wanted = mappings.request(option.name, option.value)
        # Other values of a known option are translated, so the mapping must leave them alone.
        if (rule.action is not native and "{value}" not in error.instead) or option.name in ("-R", "-l"):
            wanted = mappings.for_this_value(wanted)
        problem = f"only {dialect.title} can honour this as written"
        mappings.require(job, wanted._replace(instead=error.instead, problem=problem))
        return None
    if aspect := _aspect(dialect, option, job):
        job.directives.append(Directive(aspect, option.words))
    return outcome


def _unknown(dialect: Dialect, option: Option, guess: str) -> Request:
    problem = "; ".join(filter(None, (f"this {dialect.title} option is not known", guess)))
    wanted = mappings.request(option.name, option.value)._replace(problem=problem)
    if not option.name.startswith("-l "):
        return wanted
    memory = "--mem-per-cpu" if dialect is GRID_ENGINE else "--mem"  # Grid Engine counts for each slot.
    return mappings.guessed(wanted, option.name.removeprefix("-l "), memory=memory)


def _aspect(dialect: Dialect, option: Option, job: Job) -> Aspect | None:
    if option.name == "--gres" and not re.fullmatch(r"(gres[:/])?gpu(:[^,]*)?", option.value):
        return None  # The option names other resources, which --gpus must not replace.
    if option.name in ("--nice", "-p") and job.spec.priority > 0:
        return None  # Only an operator may raise a priority at the site.
    return dialect.aspects.get(option.name)


def _guess(dialect: Dialect, name: str) -> str:
    """Short flags all resemble each other, so only long options and items of `-l` are compared."""
    for start in ("--", "-l "):
        if name.startswith(start):
            known = [each.removeprefix(start) for each in dialect.rules if each.startswith(start)]
            return suggestion(name.removeprefix(start), known, "").replace("mean ", f"mean {start}")
    return ""


def _pass_through(dialect: Dialect, option: Option, job: Job) -> Outcome:
    if aspect := _aspect(dialect, option, job):
        job.directives.append(Directive(aspect, option.words, translated=False))
    else:
        job.submit_args += option.words
    return Outcome(Fate.PASSED, f"to {dialect.title}, as written")
