"""Native specifications and job categories: options of `broker submit`, mixed with one scheduler's."""

import os
import re
import shlex
from collections import deque
from functools import lru_cache
from typing import NamedTuple

from broker.daemon.api.drmaa.fields import DrmaaCaller
from broker.formats import options
from broker.formats.reading import MAX_FILE_BYTES, Mappings
from broker.formats.scripts import translate_options
from broker.formats.scripts.dialect import split_options
from broker.formats.scripts.translation import DIALECTS
from broker.model.errors import InvalidError
from broker.model.spec import JobSpec

MAX_LENGTH = 16_384

_OURS = {option.flag: option for group in options.OPTIONS.values() for option in group}
_SAME_IN_SLURM = ("--nodes", "--cpus-per-task")
_OUR_LAYOUT = ("--cpus", "--tasks", "--tasks-per-node")
# Several schedulers may know all the options given. Then the first pattern that is found decides.
_HABITS = (
    ("lsf", re.compile(r" -R ?\w+\[| -[MW] ?\d")),
    ("slurm", re.compile(r" -N ?[\d-]+ | -[ct] ?\d| -p ?[A-Za-z]| --")),
    ("pbs", re.compile(r" -A| -j (oe|eo) ")),
    *((name, re.compile("")) for name in ("gridengine", "lsf", "pbs", "slurm")),
)


class Native(NamedTuple):
    staged: bool
    given: options.Given  # These are broker's own options, and `words` are the scheduler's.
    dialect: str | None
    words: tuple[str, ...]


@lru_cache(256)
def read_native(text: str) -> Native:
    if len(text) > MAX_LENGTH:
        raise InvalidError(f"it is longer than {MAX_LENGTH:,} characters; shorten it")
    try:
        rest = deque(shlex.split(text))
    except ValueError:
        raise InvalidError("it ends inside quotes or with a backslash; close them") from None
    staged, dialect = False, None
    ours: list[str] = []
    theirs: list[str] = []
    shared: list[str] = []
    while rest:
        flag = rest[0].partition("=")[0]
        if rest[0] == "--staged":
            staged = bool(rest.popleft())
        elif flag == "--dialect":
            dialect = "=".join(_take(rest, with_value=True)).partition("=")[2]
        elif flag in _OURS:
            words = _take(rest, with_value=bool(_OURS[flag].metavar))
            if not _is_ours(flag, words):
                theirs += words
            else:
                (shared if flag in _SAME_IN_SLURM else ours).extend(words)
        else:
            theirs.append(rest.popleft())
    if theirs and dialect is None:
        dialect = _dialect_of(theirs)
    # Slurm gets a layout in the caller's words only if it gets all of them.
    if dialect == "slurm" and not any(word.partition("=")[0] in _OUR_LAYOUT for word in ours):
        theirs = shared + theirs
    else:
        ours += shared
    given = options.parse_options(ours) if ours else {}
    if staged and given.keys() & {"in_place", "site_dir"}:
        raise InvalidError("--staged contradicts --in-place and --site-dir; keep one")
    return Native(staged, given, dialect, tuple(theirs))


def apply_native(
    native: Native, spec: JobSpec, caller: DrmaaCaller, now: float, utc_offset_s: int, mappings: Mappings
) -> JobSpec:
    def located(path: str) -> str:
        return os.path.join(spec.directory, path)

    def read(path: str) -> bytes:
        try:
            with open(located(path), "rb") as file:
                return file.read(MAX_FILE_BYTES + 1)
        except OSError as error:
            raise InvalidError(f"{path}: cannot read it: {error.strerror}") from None

    if native.given:
        context = options.OptionContext(
            now=now, environ=caller.environ, exists=lambda path: os.path.lexists(located(path)), read=read
        )
        # As under the schedulers' own libraries, the command starts once, however many tasks there are.
        spec = options.apply_options(spec, native.given, context, batch_script=True)
    if native.dialect is None:
        return spec
    return translate_options(
        native.dialect,
        native.words,
        spec,
        now=now,
        utc_offset_s=utc_offset_s,
        environ=caller.environ,
        portable="portable" in native.given,
        mapped=mappings,
    )


def _take(rest: deque[str], *, with_value: bool) -> list[str]:
    words = [rest.popleft()]
    if with_value and "=" not in words[0] and rest:
        words.append(rest.popleft())
    return words


def _is_ours(flag: str, words: list[str]) -> bool:
    """Slurm has some of our flags, with values that we would refuse, such as `--time=30`."""
    if flag not in DIALECTS["slurm"].rules:
        return True
    if flag in ("--exclude", "--container"):  # Slurm's name nodes and a bundle, which would pass for files.
        return False
    try:
        given = options.parse_options(words)
        options.apply_options(JobSpec(()), given, _NOWHERE)
    except InvalidError:
        return False
    return True


_NOWHERE = options.OptionContext(now=0, environ={}, exists=lambda _: False, read=lambda _: b"")


def _dialect_of(words: list[str]) -> str:
    """Return the scheduler that knows all these options, or else most of them."""
    text = f" {' '.join(words)} "
    likely = [name for name, habit in _HABITS if habit.search(text)]
    return min(likely, key=lambda name: _faults(name, words))


def _faults(scheduler: str, words: list[str]) -> tuple[int, int]:
    """Count the options that a scheduler does not know. Known `-l` items break a tie."""
    dialect = DIALECTS[scheduler]
    try:
        items = list(dialect.itemise(list(split_options(dialect, words, None))))
    except InvalidError:
        flags = (dialect.synonyms.get(word, word.partition("=")[0]) for word in words if word.startswith("-"))
        return 1 + sum(flag not in dialect.rules for flag in flags), 0
    unknown = sum(item.name not in dialect.rules for item in items)
    resources = sum(item.name in dialect.rules for item in items if item.name.startswith("-l "))
    return unknown, -resources if unknown else 0
