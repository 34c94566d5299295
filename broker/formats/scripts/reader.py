"""Read a batch script: find its directives, and run it with the variables that it expects."""

import re
import shlex
from collections.abc import Callable, Iterator
from difflib import SequenceMatcher
from pathlib import PurePosixPath
from typing import NamedTuple

from broker.formats.draft import Outcome, TextReport, ignored
from broker.formats.module_loads import is_shell, module_loads, sets_up_modules
from broker.formats.reading import STRAY_BYTE, Fate, Options, Reading, script_input, with_unix_line_ends
from broker.formats.scripts.dialect import Dialect, Job, Option, split_options
from broker.formats.scripts.translation import DIALECTS, MAX_OPTIONS, apply_options, keep_as_written
from broker.model.errors import InvalidError
from broker.model.resources import OPTIONAL
from broker.model.spec import Fact, JobSpec

MAX_DIRECTIVE_LENGTH = 16_384

_BY_PREFIX = {dialect.prefix: dialect for dialect in DIALECTS.values()}
_DIRECTIVE = re.compile(r"\s*(#SBATCH(?!\S)|#PBS(?!\S)|#BSUB(?!\S)|#\$(?=\s*[-\u2013]))(.*)")
# After "# ", a word in lower case starts prose, such as the usage note "# sbatch --array=1-5 job.sh".
_LOOKALIKE = re.compile(r"\s*(#[!$]?[A-Za-z]{2,8}|#? ?[A-Z]{3,8}|#[ !]\$|\$#)\s*--?[A-Za-z]")
_SHEBANG = re.compile(r"\s*#!\s*(/\S+)(.*)")


class _Directive(NamedTuple):
    line: int
    dialect: Dialect
    text: str | None  # The text is None if the prefix is misspelt.
    in_header: bool

    @property
    def counts(self) -> bool:
        return self.text is not None and (self.in_header or self.dialect.reads_whole_script)


def recognises(text: str) -> bool:
    return any(_directives(with_unix_line_ends(text).split("\n")))


def read(text: str, path: str, options: Options, include: Callable[[str], bytes]) -> Reading:
    """Bytes that are not UTF-8 come as surrogates, as from `os.fsdecode`."""
    report, lines = TextReport(path), with_unix_line_ends(text).split("\n")
    directives = []
    for directive in _directives(lines):
        directives.append(directive)
        if len(directives) > MAX_OPTIONS:
            raise report.refusal(directive.line, f"a script holds at most {MAX_OPTIONS:,} directives")
    if not directives:
        raise report.refusal(
            1, f"the script has no directive; add lines that start with {', '.join(_BY_PREFIX)}"
        )
    first = min(directives, key=lambda each: (not each.counts, each.text is None))
    dialect, name = first.dialect, PurePosixPath(path).name
    job = Job(JobSpec((), name=name), report, options)
    apply_options(dialect, _options(dialect, directives, report), job)
    is_native = first.counts and not options.portable
    with report.at(first.line):
        job.inputs.append(script_input(name, text))
        job.set(command=(*_interpreter(lines, job.given.get("-S"), dialect), f"./{name}"))
        if is_native:
            job.set_needs(schedulers=dialect.schedulers(job))
            keep_as_written(dialect, job)
        _provide_variables(dialect, text, job)
        _note_modules(lines, job)
        spec = job.finish()
    _check_body(dialect, lines, job)
    return report.reading(f"{dialect.title} script", [spec])


def _as_text(words: list[str]) -> list[str]:
    if any(map(STRAY_BYTE.search, words)):
        raise InvalidError("a directive or the #! line is not Unicode text; save the file as UTF-8")
    return words


def _is_command(line: str) -> bool:
    return line.lstrip()[:1] not in ("", "#") and line.strip() != ":"


def _directives(lines: list[str]) -> Iterator[_Directive]:
    in_header = True
    for number, line in enumerate(lines, 1):
        if match := _DIRECTIVE.match(line):
            yield _Directive(number, _BY_PREFIX[match[1]], match[2], in_header)
        elif (match := _LOOKALIKE.match(line)) and (meant := _resembled(match[1])):
            yield _Directive(number, meant, None, in_header)
        in_header = in_header and not _is_command(line)


def _resembled(typed: str) -> Dialect | None:
    word = typed.upper().strip("# !")
    for prefix, dialect in _BY_PREFIX.items():
        if sorted(word) == sorted(prefix[1:]) or SequenceMatcher(None, word, prefix[1:]).ratio() >= 0.75:
            return dialect
    return None


def _options(dialect: Dialect, directives: list[_Directive], report: TextReport) -> list[Option]:
    options: list[Option] = []
    for directive in directives:
        prefix = directive.dialect.prefix
        with report.at(directive.line):
            if why := _why_unread(dialect, directive):
                report.warn(f"this line has no effect: {why}")
                report.record(prefix, ignored(why))
                continue
            if not directive.in_header:
                report.warn(
                    f"this {prefix} line comes after the first command; {dialect.title} still reads it"
                )
            options += split_options(dialect, _words(directive.text or ""), directive.line)
            if len(options) > MAX_OPTIONS:
                raise InvalidError(f"a job takes at most {MAX_OPTIONS:,} options")
    return options


def _why_unread(dialect: Dialect, directive: _Directive) -> str | None:
    if directive.text is None:
        return f"it looks like a misspelt directive; write {directive.dialect.prefix}, or ## to disable it"
    if not directive.counts:
        return "the directive comes after the first command; move it up"
    if directive.dialect is not dialect:
        return f"the script is read as one for {dialect.title}, whose directives come first"
    return None


def _words(text: str) -> list[str]:
    if len(text) > MAX_DIRECTIVE_LENGTH:
        raise InvalidError(f"a directive holds at most {MAX_DIRECTIVE_LENGTH:,} characters; split it")
    try:
        words = shlex.split(text.replace("\xa0", " "), comments=True)
    except ValueError:
        raise InvalidError(
            "the directive ends inside quotes or with a backslash; finish it on this line"
        ) from None
    return _as_text(words)


def _interpreter(lines: list[str], shell: str | None, dialect: Dialect) -> list[str]:
    """A `#!` line counts anywhere before the first command, since people put it below the directives."""
    first = next((line for line in lines if _SHEBANG.match(line) or _is_command(line)), "")
    shebang = _SHEBANG.match(first)
    named = _as_text([shebang[1], *shebang[2].split()]) if shebang else [dialect.default_shell]
    chosen = shell.split(",")[0].partition("@")[0] if shell and dialect.prefix in ("#PBS", "#$") else named[0]
    return named if chosen == named[0] else [chosen]


def _provide_variables(dialect: Dialect, text: str, job: Job) -> None:
    """Replace the scheduler's index, name and directory, which describe the allocation and not the job."""
    aliases = dict(dialect.aliases)
    launcher_needs_index = dialect.launcher_reads_index and job.spec.resources.task_count > 1
    if not launcher_needs_index or job.spec.array or any(name in text for name in dialect.index_variables):
        aliases |= dict.fromkeys(dialect.index_variables, Fact.INDEX)
    fallbacks = dict(dialect.fallback_aliases)
    if dialect.prefix == "#SBATCH" and "SLURM_JOBID" in text:  # Setting it makes Open MPI look for Slurm.
        fallbacks["SLURM_JOBID"] = Fact.JOB_ID
    job.set(aliases=aliases, fallback_aliases=fallbacks)
    is_native = job.spec.needs.directives is not None
    extras = {name: value for name, value in dialect.on_demand(job).items() if is_native or name in text}
    job.env = extras | job.env


def _note_modules(lines: list[str], job: Job) -> None:
    if not is_shell(job.spec.command[:-1]) or sets_up_modules(job.spec):
        return
    loads = module_loads("\n".join(lines))
    job.set_needs(modules=tuple(load.name for load in loads))
    for job.report.line, name in loads:
        if not name.endswith(OPTIONAL):
            job.report.record(f"module {name}", Outcome(Fate.USED, "sites that lack it are ruled out"))


def _check_body(dialect: Dialect, lines: list[str], job: Job) -> None:
    """Warn once about each scheduler variable or command that the script uses and may not find."""
    spec = job.spec
    provided = {*spec.aliases, *spec.fallback_aliases, *spec.env}
    uses = re.compile(rf"\$\{{?({dialect.variables})\b|(?<![\w./-])({'|'.join(dialect.commands)})(?![\w.=-])")
    first_use: dict[str, int] = {}
    for number, line in enumerate(lines, 1):
        for variable, command in uses.findall(line) if _is_command(line) else ():
            first_use.setdefault(variable or command, number)
    for name, job.report.line in first_use.items():
        if name in dialect.index_variables and not (spec.array or job.options.array):
            job.report.warn(f"the script reads {name} but declares no array; submit it with --array")
        elif job.options.portable and name not in provided:
            job.report.warn(f"{name} exists only under {dialect.title}, and this job may run elsewhere")
