"""Apply the options that a mapping's `as` holds. They are those of `broker submit`, and `--mem-per-cpu`."""

import re
import shlex
from collections import deque
from collections.abc import Callable

from broker.formats import option_values as values
from broker.formats.draft import suggestion
from broker.formats.scripts import actions as do
from broker.formats.scripts.dialect import Job
from broker.formats.site_values import with_accounts, with_qos, with_queues
from broker.matching.expressions import parse_expression
from broker.model.errors import InvalidError
from broker.model.inventory import canonical_arch
from broker.model.resources import Aspect

VALUE = "{value}"

Options = dict[str, list[str]]  # This maps each flag to its values.

_FIGURES = {
    "--nodes": "nodes",
    "--tasks": "tasks",
    "--tasks-per-node": "tasks_per_node",
    "--cpus-per-task": "cpus_per_task",
}
_PARSERS: dict[str, Callable[[str], object]] = {
    **dict.fromkeys(_FIGURES, values.count),
    **dict.fromkeys(("--mem", "--mem-per-cpu"), values.memory),
    "--gpus": values.gpus,
    "--time": values.walltime,
    "--exclusive": str,
    **dict.fromkeys(("--feature", "--site", "--host", "--software"), values.names),
    **dict.fromkeys(("--queue", "--account", "--qos", "--arch"), values.word),
    "--requires": parse_expression,
}
_REPEATABLE = ("--feature", "--site", "--host", "--software", "--queue", "--account", "--qos", "--requires")
_ASPECTS = {
    **dict.fromkeys(_FIGURES, Aspect.CPUS),
    **dict.fromkeys(("--mem", "--mem-per-cpu"), Aspect.MEMORY),
    "--gpus": Aspect.GPUS,
    "--time": Aspect.TIME,
    "--exclusive": Aspect.EXCLUSIVE,
    "--feature": Aspect.FEATURES,
}


def parse(meaning: str, value: str | None = None) -> Options:
    """The words are split before `value` is filled in, so that it cannot add an option."""
    try:
        words = deque(shlex.split(meaning))
    except ValueError:
        raise InvalidError("it ends inside quotes or with a backslash; close them") from None
    options: Options = {}
    while words:
        flag, equals, text = words.popleft().partition("=")
        if flag not in _PARSERS:
            hint = suggestion(flag, _PARSERS, f"use {', '.join(_PARSERS)}")
            raise InvalidError(f"{flag!r} is not an option of a mapping; {hint}")
        if flag == "--exclusive" and equals:
            raise InvalidError("--exclusive takes no value; remove it")
        if flag != "--exclusive" and not equals:
            if not words or words[0].startswith("--"):
                raise InvalidError(f"{flag} lacks its value; fill it in")
            text = words.popleft()
        if flag in options and flag not in _REPEATABLE:
            raise InvalidError(f"{flag} is given several times, but takes one value; keep one")
        options.setdefault(flag, []).append(_filled(flag, text, value))
    return options


def _filled(flag: str, text: str, value: str | None) -> str:
    if unknown := re.search(r"\{(?!value\})\w*\}", text):
        raise InvalidError(f"{unknown[0]} is not filled in; write {VALUE}")
    if VALUE in text:
        if value is None:
            return text
        if flag == "--requires" and not re.fullmatch(r"[\w.-]+", value):
            raise InvalidError(f"{value!r} cannot be put into a condition; map this value by itself")
        text = text.replace(VALUE, value)
    try:
        _PARSERS[flag](text)
    except InvalidError as error:
        raise InvalidError(f"{flag}: {error}") from None
    return text


def apply_pending(job: Job) -> None:
    while job.mapped:
        line, key, meaning, value = job.mapped.pop(0)
        with job.report.at(line, f"{key} is mapped to {meaning!r}"):
            _apply(job, parse(meaning, value))


def finish(job: Job) -> None:
    """Apply what depends on all other options. A queue's figures count only where the job gives none."""
    apply_pending(job)
    if job.mapped_queues:
        line, names = job.mapped_queues
        with job.report.at(line, f"the queue {' or '.join(names)}"):
            options = _for_queues(job, names)
            _apply(job, {flag: texts for flag, texts in options.items() if not _is_stated(job, flag)})
    for line, size in job.memory_per_cpu:
        with job.report.at(line):
            do.total_memory(job, size, job.spec.resources.cpus)


def _is_stated(job: Job, flag: str) -> bool:
    aspect = _ASPECTS.get(flag)
    if aspect is None or aspect is Aspect.FEATURES:
        return False
    return any(aspect.of(job.spec.resources)) or (aspect is Aspect.MEMORY and bool(job.memory_per_cpu))


def _for_queues(job: Job, names: list[str]) -> Options:
    """A job that lists several queues may go wherever one of them allows."""
    table = job.options.mappings["queues"]
    meanings = [parse(table[name], name) if name in table else {"--queue": [name]} for name in names]
    choices = [with_queues(job.spec.needs, each.pop("--queue", ["*"])) for each in meanings]
    if any(each != meanings[0] for each in meanings):
        raise InvalidError("their mappings differ in more than --queue; name one queue, or make them agree")
    sites = sorted({name.rpartition("/")[0] for each in choices for name in each.named_queues})
    queues = [
        f"{site}/{queue}" if site else queue
        for site in sites
        for each in choices
        for queue in each.queues_at(site)
    ]
    return meanings[0] if set(queues) == {"*"} else meanings[0] | {"--queue": queues}


def _apply(job: Job, options: Options) -> None:
    for flag, texts in options.items():
        if flag in _ASPECTS:
            job.mapped_aspects.add(_ASPECTS[flag])
            _set_resource(job, flag, texts)
        else:
            _set_need(job, flag, texts)


def _set_resource(job: Job, flag: str, texts: list[str]) -> None:
    match flag:
        case "--mem":
            largest = max(values.memory(texts[0]), job.spec.resources.memory_per_node or 0)
            job.set_resources(memory_per_node=largest)
        case "--mem-per-cpu":
            job.memory_per_cpu.append((job.report.line, values.memory(texts[0])))
        case "--gpus":
            _gpus(job, texts[0])
        case "--time":
            job.set_resources(walltime_s=values.walltime(texts[0]))
        case "--exclusive":
            job.set_resources(exclusive=True)
        case "--feature":
            job.features |= dict.fromkeys(_names(texts))
        case _:
            job.set_resources(**{_FIGURES[flag]: values.count(texts[0])})


def _set_need(job: Job, flag: str, texts: list[str]) -> None:
    needs = job.spec.needs
    match flag:
        case "--site":
            job.set_needs(sites=_narrowed(needs.sites, _names(texts)))
        case "--host":
            job.set_needs(hosts=_narrowed(needs.hosts, _names(texts)))
        case "--software":
            job.set_needs(software=tuple(dict.fromkeys((*needs.software, *_names(texts)))))
        case "--arch":
            job.set_needs(arch=canonical_arch(texts[0]))
        case "--requires":
            job.conditions += texts
        case "--queue":
            job.set(needs=with_queues(needs, texts))
        case "--account":
            job.set(needs=with_accounts(needs, texts))
        case "--qos":
            job.set(needs=with_qos(needs, texts))


def _names(texts: list[str]) -> list[str]:
    return [name for text in texts for name in values.names(text)]


def _gpus(job: Job, text: str) -> None:
    """Sites often ask for the type and the number separately, so each keeps the other."""
    (kind, number), resources = values.gpus(text), job.spec.resources
    if kind == text.strip():
        number = resources.gpus_per_node or number
    job.set_resources(gpus_per_node=number, gpu_type=(kind or resources.gpu_type) if number else None)


def _narrowed(earlier: tuple[str, ...], names: list[str]) -> tuple[str, ...]:
    if both := tuple(name for name in names if not earlier or name in earlier):
        return both
    raise InvalidError(f"another option allows only {', '.join(earlier)}; make the two agree")
