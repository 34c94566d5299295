"""Warn about job descriptions that are valid but probably mistaken."""

import os
import re
from collections.abc import Iterator

from msgspec.structs import replace

from broker.model.placeholders import OUT_DIR_ID, placeholders_in
from broker.model.spec import Array, Fact, JobSpec, Workplace

_NAME = re.compile(r"[\w .-]{1,80}")
_AWK_STATEMENTS = ("print", "next", "exit", "getline")


def likely_mistakes(spec: JobSpec, *, typed: bool) -> Iterator[str]:
    """`typed` means that the job comes from the command line, and not from a job file."""
    if spec.array:
        yield from _misspelt_placeholders(spec, spec.array)
    elif typed and "index" in _placeholders(spec):
        yield "{index} stays as it is, because the job is no array; add --array"
    if spec.needs.pack:
        yield from _shared_ids(spec)
    if typed and spec.workplace is Workplace.STAGED and all(each.executable for each in spec.inputs):
        sent = {os.path.normpath(each.name or "") for each in spec.inputs}
        sent |= {os.path.normpath(each.name) for each in spec.outputs or ()}
        for word in spec.command[1:]:
            if not os.path.isabs(word) and os.path.isfile(word) and os.path.normpath(word) not in sent:
                yield f"{word} is here but is not sent with the job; if the job reads it, add --in {word}"
                break


def _shared_ids(spec: JobSpec) -> Iterator[str]:
    for name, fact in spec.fallback_aliases.items():
        uses = (re.search(rf"\$\{{?{name}\b", each.text or "") for each in spec.inputs)
        if fact in (Fact.JOB_ID, Fact.ARRAY_ID) and any(uses):
            yield f"packed jobs may share one {name}; to tell their files apart, use BROKER_JOB_ID"


def _misspelt_placeholders(spec: JobSpec, array: Array) -> Iterator[str]:
    known = {name.lower(): name for name in (*array.columns, array.index_name) if name}
    used = _placeholders(spec)
    columns = ", ".join(f"{{{name}}}" for name in array.columns)
    for name in used:
        if name in known.values() or name.startswith("broker."):
            continue
        from difflib import get_close_matches

        if close := get_close_matches(name.lower().strip(), known, n=1, cutoff=0.7):
            yield f"{{{name}}} is not filled in; did you mean {{{known[close[0]]}}}?"
        elif columns and name.isidentifier() and name not in _AWK_STATEMENTS:
            yield f"{{{name}}} is not filled in; the table has {columns}"
    if columns and not placeholders_in(spec, after_dollar=True):
        yield f"the job uses no column of the table, which has {columns}"


def _placeholders(spec: JobSpec) -> list[str]:
    own = replace(spec, out_dir=spec.out_dir and spec.out_dir.replace(OUT_DIR_ID, ""))
    return [name for name in placeholders_in(own) if _NAME.fullmatch(name)]
