"""Add and remove sites in `broker.toml`, keeping its comments. A refused edit changes nothing."""

import contextlib
import fcntl
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from itertools import pairwise

import tomlkit

from broker.config.document import parse, read_text
from broker.config.settings import parse_settings, parse_site
from broker.config.values import suggest
from broker.model.errors import InvalidError, NotFoundError, UnavailableError

# This matches a table's heading together with the comment above it.
_HEADING = re.compile(r"^(?:[ \t]*#.*\n){0,50}[ \t]*\[\w", re.MULTILINE)


def check_name_is_free(path: str, name: str) -> None:
    if name in _site_names(read_text(path), path):
        raise InvalidError(f"{path} has a site {name!r} already; edit it there, or choose another name")


def add_site(path: str, name: str, values: Mapping[str, object]) -> None:
    """Append a site whose `values` are spelt as in the file. Values that are None are left out."""
    given = {key: value for key, value in values.items() if value is not None}
    parse_site(name, given, os.path.dirname(os.path.abspath(path)))

    def add(text: str) -> str:
        parse_settings(text, path)
        check_name_is_free(path, name)
        edited = f"{text.rstrip()}\n\n{tomlkit.dumps({'sites': {name: given}})}".lstrip()
        try:
            parse(edited, path)
        except InvalidError:
            raise InvalidError(f"{path} lists its sites between braces; add {name!r} there by hand") from None
        return edited

    _edit(path, add)


def remove_site(path: str, name: str) -> None:
    def remove(text: str) -> str:
        if name not in (names := _site_names(text, path)):
            raise NotFoundError(
                f"{path} has no site {name!r}" + (f"; {suggest(name, names)}" if names else "")
            )
        document = tomlkit.parse(text)
        del document["sites"][name]
        tidy = _without_sections(text, name)
        with contextlib.suppress(InvalidError):
            if parse_settings(tidy, path) == parse_settings(document.as_string(), path):
                return tidy
        return document.as_string()  # The site is also defined outside its own sections.

    _edit(path, remove)


def _site_names(text: str, path: str) -> list[str]:
    sites = parse(text, path).get("sites")
    return list(sites) if isinstance(sites, dict) else []


def _without_sections(text: str, name: str) -> str:
    """Cut a site's sections with the comments above them, which tomlkit assigns to the previous table."""
    own = re.compile(rf"""^[ \t]*\[\s*sites\s*\.\s*["']?{re.escape(name)}["']?\s*[].]""", re.MULTILINE)
    starts = [0, *(heading.start() for heading in _HEADING.finditer(text)), len(text)]
    return "".join(text[start:end] for start, end in pairwise(starts) if not own.search(text[start:end]))


def _edit(path: str, change: Callable[[str], str]) -> None:
    target = os.path.realpath(path)  # Editing the target keeps a symlinked config a symlink.
    try:
        os.makedirs(os.path.dirname(target), mode=0o700, exist_ok=True)
        with _locked(os.path.dirname(target)):
            edited = change(read_text(path))
            parse_settings(edited, path)
            _replace(target, edited)
    except OSError as error:
        raise UnavailableError(f"{path}: cannot write it: {error.strerror}; it is unchanged") from None


@contextlib.contextmanager
def _locked(directory: str) -> Iterator[None]:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        with contextlib.suppress(OSError):  # NFS cannot lock a directory, but the write is still atomic.
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _replace(path: str, text: str) -> None:
    descriptor, draft = tempfile.mkstemp(dir=os.path.dirname(path), prefix=".broker.toml.")
    try:
        with open(descriptor, "w", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(descriptor)
        with contextlib.suppress(FileNotFoundError):
            shutil.copymode(path, draft)
        os.replace(draft, path)
    except BaseException:
        os.unlink(draft)
        raise
