"""Add and remove sites in `broker.toml`, keeping its comments. A refused edit changes nothing."""

import contextlib
import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping

import tomlkit

from broker.config.document import parse, read_text
from broker.config.settings import parse_settings, parse_site
from broker.config.values import suggest
from broker.model.errors import InvalidError, NotFoundError, UnavailableError


def add_site(path: str, name: str, values: Mapping[str, object]) -> None:
    """`values` are as in the file; those that are None are left out."""
    given = {key: value for key, value in values.items() if value is not None}
    parse_site(name, given, os.path.dirname(os.path.abspath(path)))
    with _editing(path) as document:
        parse_settings(document.as_string(), path)
        sites = document.setdefault("sites", tomlkit.table(is_super_table=True))
        if name in sites:
            raise InvalidError(f"{path} has a site {name!r} already; edit it there, or choose another name")
        sites[name] = given


def remove_site(path: str, name: str) -> None:
    with _editing(path) as document:
        sites = document.get("sites")
        names = list(sites) if isinstance(sites, dict) else []
        if name not in names:
            raise NotFoundError(
                f"{path} has no site {name!r}" + (f"; {suggest(name, names)}" if names else "")
            )
        del document["sites"][name]


@contextlib.contextmanager
def _editing(path: str) -> Iterator[tomlkit.TOMLDocument]:
    target = os.path.realpath(path)  # a link into a repository of dotfiles stays a link
    try:
        os.makedirs(os.path.dirname(target), mode=0o700, exist_ok=True)
        with _locked(os.path.dirname(target)):
            text = read_text(path)
            parse(text, path)
            document = tomlkit.parse(text)
            yield document
            edited = document.as_string()
            parse_settings(edited, path)
            _replace(target, edited)
    except OSError as error:
        raise UnavailableError(f"{path}: cannot write it: {error.strerror}; it is unchanged") from None


@contextlib.contextmanager
def _locked(directory: str) -> Iterator[None]:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        with contextlib.suppress(OSError):  # NFS cannot lock a directory; the write is atomic all the same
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
