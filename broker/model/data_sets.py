"""The data sets that a job's description names, and the rules for naming them."""

import re
from collections.abc import Iterable, Iterator
from posixpath import normpath

from broker.model.errors import InvalidError
from broker.model.ids import JobId
from broker.model.placeholders import fill_in
from broker.model.spec import DATA_SCHEME, IfExists, Input, JobSpec, Output, Workplace

_NAME = re.compile(r"\w[\w.+-]{0,99}", re.ASCII)


def is_data_set(place: str | None) -> bool:
    return place is not None and place.startswith(DATA_SCHEME)


def name_of(place: str | None) -> str:
    return (place or "").removeprefix(DATA_SCHEME)


def data_inputs(spec: JobSpec) -> list[Input]:
    return [each for each in spec.inputs if is_data_set(each.source)]


def data_outputs(spec: JobSpec) -> list[Output]:
    return [each for each in spec.outputs or () if is_data_set(each.target)]


def link_name(each: Input) -> str:
    """Return the path in the job's directory of the link to a data set."""
    return normpath(each.name or name_of(each.source))


def names_read(spec: JobSpec, number: int) -> Iterator[tuple[str, JobId]]:
    return _for_each_job(spec, number, dict.fromkeys(name_of(each.source) for each in data_inputs(spec)))


def names_published(spec: JobSpec, number: int) -> Iterator[tuple[str, JobId]]:
    return _for_each_job(spec, number, (name_of(each.target) for each in data_outputs(spec)))


def _for_each_job(spec: JobSpec, number: int, names: Iterable[str]) -> Iterator[tuple[str, JobId]]:
    """A name without a placeholder comes once, with the id of the whole submission."""
    for name in names:
        if "{" not in name:
            yield name, JobId(number)
            continue
        for index in spec.array.indices if spec.array else [None]:
            yield fill_in(name, spec, job := JobId(number, index)), job


def check_name(name: str) -> None:
    if not _NAME.fullmatch(name):
        raise InvalidError(
            f"{name!r} cannot name a data set; use up to 100 letters, digits and _ . + -, "
            "and start with a letter, a digit or _"
        )


def check_use(spec: JobSpec) -> None:
    """Refuse a job that uses data sets in a way that cannot work."""
    for problem in _problems(spec):
        raise InvalidError(problem)


def _problems(spec: JobSpec) -> Iterator[str]:
    if any(stream and is_data_set(stream.path) for stream in (spec.stdin, spec.stdout, spec.stderr)):
        yield "a standard stream cannot be a data set; use --in or --out, and redirect inside the job"
    inputs, outputs = data_inputs(spec), data_outputs(spec)
    if (inputs or outputs) and spec.workplace is not Workplace.STAGED:
        yield "data sets need a private directory for the job; leave out --in-place and --site-dir"
    for each in inputs:
        if each.is_pattern or each.executable or link_name(each) == ".":
            yield f"{each.source} appears as one link, so it cannot be a pattern, a program or `.`"
    for output in outputs:
        if output.is_pattern or normpath(output.name) == ".":
            yield f"{output.target} must be one file or subdirectory of the job, not {output.name!r}"
        if output.if_exists is not IfExists.KEEP_BOTH:
            yield f"{output.target} never changes, so `{output.if_exists}` cannot apply; leave that out"
    yield from _overlaps(spec, [link_name(each) for each in inputs], outputs)


def _overlaps(spec: JobSpec, links: list[str], outputs: list[Output]) -> Iterator[str]:
    paths = [*dict.fromkeys(links), *(normpath(each.name) for each in outputs)]
    for at, path in enumerate(paths):
        for other in paths[:at]:
            if is_within(path, other) or is_within(other, path):
                yield f"{other} and {path} overlap, and both are data sets; give each a path of its own"
    for name in (*(each.name for each in spec.outputs or ()), *spec.checkpoint):
        for link in links:
            if is_within(normpath(name), link):
                yield f"{name} lies in the data set {link}, which is read-only; write it elsewhere"


def is_within(path: str, directory: str) -> bool:
    return f"{path}/".startswith(f"{directory}/")
