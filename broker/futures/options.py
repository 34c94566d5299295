"""Describe a job of Python calls by keyword arguments, which are the options of `broker submit`."""

import difflib
import os
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from msgspec.structs import replace

from broker.config.paths import current_directory
from broker.formats.options import OPTIONS, Option, OptionContext, apply_options, parse_options
from broker.formats.sweeps import SWEEP_KEYS
from broker.model.errors import InvalidError
from broker.model.notify_urls import with_urls_masked
from broker.model.spec import JobSpec, Output

_REFUSED = {
    **dict.fromkeys(SWEEP_KEYS, "each `map` is an array already; use that, and max_workers"),
    **dict.fromkeys(("in_place", "site_dir"), "a call needs a directory of its own; use os.chdir in it"),
    "portable": "a call is no batch script; leave it out",
    "after_each": "the indices of calls are not yours to choose; use after",
}
# `in` is a keyword of Python.
_OPTIONS = {"in_" if each.key == "in" else each.key: each for group in OPTIONS.values() for each in group}


def describe(command: tuple[str, ...], options: Mapping[str, object]) -> JobSpec:
    words = [word for name, value in options.items() for word in _words(_option(name), name, value)]
    context = OptionContext(now=time.time(), environ=os.environ, exists=os.path.exists, read=_read)
    spec = apply_options(JobSpec(command, current_directory()), parse_options(words), context)
    # The caller adds an output of its own, which would otherwise keep the job's other files at the site.
    return replace(spec, outputs=spec.outputs or (Output("[!.]*", is_pattern=True, optional=True),))


def _read(path: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise InvalidError(f"{path}: cannot read it: {error.strerror}") from None


def _option(name: str) -> Option:
    if name in _REFUSED:
        raise InvalidError(f"{name}= does not apply here: {_REFUSED[name]}")
    if name == "in" or name in _OPTIONS:
        return _OPTIONS.get(name, _OPTIONS["in_"])
    close = difflib.get_close_matches(name, _OPTIONS.keys() - _REFUSED.keys(), 1)
    fix = f"did you mean {close[0]}=?" if close else "`broker submit --help` lists the options"
    raise InvalidError(f"{name}= is no job option; {fix}")


def _words(option: Option, name: str, value: object) -> Iterator[str]:
    if value is None:
        return
    if not option.metavar:
        if not isinstance(value, bool):
            raise InvalidError(f"{name}= takes True or False, not {value!r}")
        yield from [option.flag] * value
        return
    if name in ("env", "label") and isinstance(value, Mapping):
        value = [f"{variable}={text}" for variable, text in value.items()]
    for each in value if isinstance(value, list | tuple) else [value]:
        if isinstance(each, bool) or not isinstance(each, str | int | float | os.PathLike):
            shown = with_urls_masked(repr(each))
            raise InvalidError(f"{name}= takes what `{option.flag} {option.metavar}` takes, not {shown}")
        yield f"{option.flag}={os.fspath(each) if isinstance(each, os.PathLike) else each}"
