"""Users' text as `sh` words."""

import re
from shlex import quote

from broker.model.spec import JobSpec
from broker.model.spool import output_root, returns_everything

# Brackets pass only with plain contents, so that nothing inside them can be syntax.
_WILDCARD = re.compile(r"(\*+|\?|\[!?[\w.+-]+\])", re.ASCII)


def quote_pattern(pattern: str) -> str:
    """Quote all but the wildcards."""
    parts = _WILDCARD.split(pattern)
    return "".join(part if at % 2 else part and _always_quoted(part) for at, part in enumerate(parts))


def _always_quoted(text: str) -> str:
    return "'" + text.replace("'", "'\\''") + "'"


def output_words(spec: JobSpec, attempt: str) -> str:
    """Words that expand to the job's outputs, given the path of its attempt's directory."""
    root = quote(f"{attempt}/{output_root(spec)}")
    if returns_everything(spec):
        return f"{root}/* {root}/.[!.]* {root}/..?*"
    return " ".join(
        f"{root}/{quote_pattern(each.name) if each.is_pattern else _always_quoted(each.name)}"
        for each in spec.outputs or ()
    )
