"""Builds the `sh` words that match a job's outputs, and the command that sends results as tar archives."""

import posixpath
import re
from collections.abc import Iterable
from shlex import quote

from broker.model.spec import JobSpec, Output
from broker.model.spool import output_root, returns_everything

# Brackets pass only with plain contents, so that nothing inside them can be syntax.
_WILDCARD = re.compile(r"(\*+|\?|\[!?[\w.+-]+\])", re.ASCII)


def quote_pattern(pattern: str) -> str:
    """Quote everything but the wildcards."""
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
