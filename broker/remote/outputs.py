"""Builds the `sh` words that match a job's outputs, and the command that sends results as tar archives."""

import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from shlex import quote

from broker.model.actions import ResultRequest
from broker.model.data_sets import data_inputs, is_data_set, link_name
from broker.model.spec import JobSpec, Output
from broker.model.spool import FORMAT, output_root, returns_everything
from broker.model.validation import leaves_directory

# Brackets stay unquoted only with plain contents, so that nothing inside them can be syntax.
_WILDCARD = re.compile(r"(\*+|\?|\[!?[\w.+-]+\])", re.ASCII)


def quote_pattern(pattern: str) -> str:
    parts = _WILDCARD.split(pattern)
    return "".join(part if at % 2 else part and _always_quoted(part) for at, part in enumerate(parts))


def _always_quoted(text: str) -> str:
    return "'" + text.replace("'", "'\\''") + "'"


def output_words(spec: JobSpec, attempt: str) -> str:
    """Return words that expand to the job's outputs, given the path of its attempt's directory."""
    root = quote(f"{attempt}/{output_root(spec)}")
    if returns_everything(spec):
        return f"{root}/* {root}/.[!.]* {root}/..?*"
    return named_words(spec.outputs or (), root)


def named_words(outputs: Iterable[Output], root: str) -> str:
    """Normalise the names, so that they are spelt as in the listing of the job's inputs."""
    names = ((posixpath.normpath(each.name), each.is_pattern) for each in outputs)
    return " ".join(
        root if name == "." else f"{root}/{quote_pattern(name) if is_pattern else _always_quoted(name)}"
        for name, is_pattern in names
    )


def send_command(requests: Sequence[ResultRequest]) -> str:
    command = f"{{ {'; '.join(map(_selection, requests))}; true; }} | spool_send {FORMAT}"
    if named := [each for each in requests if each.spec.outputs and not each.superseded]:
        words = " ".join(output_words(each.spec, each.directory) for each in named)
        command = f"spool_send_linked {words} && {{ {command}; }}"
    if recorded := [each.directory for each in requests if each.recorded]:
        command += f" && spool_confirm {' '.join(recorded)}"
    return _data_set_test(requests) + command


def _data_set_test(requests: Sequence[ResultRequest]) -> str:
    """Define `is_data_set`, which keeps a pattern from reaching through the link to a data set."""
    links = [
        _always_quoted(f"{request.directory}/{output_root(request.spec)}/{link_name(each)}")
        for request in requests
        for each in data_inputs(request.spec)
    ]
    cases = "".join(f"{link} | {link}/*) [ -L {link} ] ;; " for link in links)
    return f"is_data_set() {{ case $1 in {cases}*) false ;; esac; }}; " if links else ""


def _selection(request: ResultRequest) -> str:
    if request.superseded:
        return f"spool_select {request.directory}"
    if returns_everything(request.spec) and not (request.wants_all or request.staying or request.carried):
        root = quote(output_root(request.spec))  # This form is short, since the shell reads it byte by byte.
        return f"spool_select_whole {request.directory} {root} {_pruning(request.left_behind)}"
    # The runner has counted the outputs that stay at the site too.
    staying = named_words(request.staying, quote(f"{request.directory}/{output_root(request.spec)}"))
    outputs = "" if request.wants_all else f"{output_words(request.spec, request.directory)} {staying}"
    return " && ".join((f"spool_select {request.directory} {outputs}", *_listings(request)))


def _listings(request: ResultRequest) -> Iterator[str]:
    root, spec = quote(f"{request.directory}/{output_root(request.spec)}"), request.spec
    if returns_everything(spec):
        yield f"spool_select_all {root} {_pruning(request.left_behind)}"
    # An unchanged input is sent back only if its destination differs from its source.
    sent = (each for each in spec.inputs if not each.executable and not is_data_set(each.source))
    sources = ((each.source, each.name) for each in sent if each.source)
    moved = [name for source, name in sources if name or leaves_directory(source) or "://" in source]
    groups: dict[tuple[str, frozenset[str]], list[Output]] = {}
    for each in dict.fromkeys((*(spec.outputs or ()), *request.carried)):
        which = "all" if each.target or any(_may_hold(each, name) for name in moved) else "changed"
        groups.setdefault((which, request.left_behind - set(each.name.split("/"))), []).append(each)
    for (which, pruned), outputs in groups.items():
        yield f"spool_select_named {which} {_pruning(pruned)} {named_words(outputs, root)}"


def _may_hold(output: Output, name: str | None) -> bool:
    """Tell whether the output may include the input of this name. An input without one may be anywhere."""
    top, wanted = (posixpath.normpath(each).partition("/")[0] for each in (name or ".", output.name))
    return "." in (top, wanted) or top == wanted or fnmatchcase(top, wanted)


def _pruning(names: frozenset[str]) -> str:
    return quote(rf"\( {' -o '.join(f'-name {name}' for name in sorted(names))} \) -prune" if names else "")
