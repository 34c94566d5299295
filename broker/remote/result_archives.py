"""The command that has a site send the logs and outputs of attempts, as tar archives."""

from collections.abc import Iterator, Sequence
from shlex import quote

from broker.model.actions import ResultRequest
from broker.model.spec import Output
from broker.model.spool import FORMAT, output_root, returns_everything
from broker.model.validation import leaves_directory
from broker.remote.quoting import named_words, output_words


def send_command(requests: Sequence[ResultRequest]) -> str:
    command = f"{{ {'; '.join(map(_selection, requests))}; true; }} | spool_send {FORMAT}"
    if named := [each for each in requests if each.spec.outputs and not each.superseded]:
        words = " ".join(output_words(each.spec, each.directory) for each in named)
        command = f"spool_send_linked {words} && {{ {command}; }}"
    if recorded := [each.directory for each in requests if each.recorded]:
        command += f" && spool_confirm {' '.join(recorded)}"
    return command


def _selection(request: ResultRequest) -> str:
    if request.superseded:
        return f"spool_select {request.directory}"
    outputs = "" if request.wants_all else output_words(request.spec, request.directory)
    return " && ".join((f"spool_select {request.directory} {outputs}", *_listings(request)))


def _listings(request: ResultRequest) -> Iterator[str]:
    root, spec = quote(f"{request.directory}/{output_root(request.spec)}"), request.spec
    if returns_everything(spec):
        yield f"spool_select_all {root} {_pruning(request.left_behind)}"
    # An unchanged input is sent back only if its destination differs from its source.
    moved = any(
        each.source
        and (leaves_directory(each.source) or "://" in each.source or each.name)
        and not each.executable
        for each in spec.inputs
    )
    groups: dict[tuple[str, frozenset[str]], list[Output]] = {}
    for each in dict.fromkeys((*(spec.outputs or ()), *request.carried)):
        which = "all" if moved or each.target else "changed"
        groups.setdefault((which, request.left_behind - set(each.name.split("/"))), []).append(each)
    for (which, pruned), outputs in groups.items():
        yield f"spool_select_named {which} {_pruning(pruned)} {named_words(outputs, root)}"


def _pruning(names: frozenset[str]) -> str:
    return quote(rf"\( {' -o '.join(f'-name {name}' for name in sorted(names))} \) -prune" if names else "")
