"""Recognise calls that an earlier run of the program has submitted."""

import glob
import hashlib
import os
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, SimpleNamespace

import cloudpickle
from cloudpickle.cloudpickle import _DYNAMIC_CLASS_TRACKER_BY_ID

from broker.environments.projects import read_project
from broker.environments.sources import read_source
from broker.futures.packages import PYTHON
from broker.model.spec import JobSpec

_MOST_READ_BYTES = 1024 * 1024
_CODE = ("code", "consts", "names", "varnames", "freevars", "cellvars", "exceptiontable", "flags", "name")
_COUNTS = ("argcount", "posonlyargcount", "kwonlyargcount")
# Python 3.13 gives each class its line, and the names of its attributes in no fixed order.
_CLASS_NOTES = ("__firstlineno__", "__static_attributes__")


class _StablePickler(cloudpickle.Pickler):  # type: ignore[misc]
    """This leaves out what differs between two runs of one program. Its output is only hashed."""

    def persistent_id(self, obj: object) -> object:
        if isinstance(obj, CodeType):  # A function stays the same when it moves to another line or cell.
            return tuple(getattr(obj, f"co_{field}") for field in (*_CODE, *_COUNTS))
        if type(obj) is str and obj in _DYNAMIC_CLASS_TRACKER_BY_ID:  # cloudpickle draws these at random.
            return ("class",)
        if type(obj) is str:  # Otherwise it would matter whether two equal strings are one object.
            return obj.encode(errors="surrogatepass")
        if type(obj) is dict and not obj.keys().isdisjoint(_CLASS_NOTES):
            return [each for each in obj.items() if each[0] not in _CLASS_NOTES]
        if isinstance(obj, set | frozenset) and type(obj) in (set, frozenset):
            is_plain = all(type(each) in (str, bytes, int, float) for each in obj)
            return (type(obj), sorted(obj, key=repr)) if is_plain else None
        return None


def fingerprint(calls: object, spec: JobSpec) -> str:
    """Hash all that decides the results. Resources are left out, so that a user may raise a limit."""
    digest = hashlib.sha256()
    files = [(str(file), _version(file)) for path in _sources(spec) for file in _files(path)]
    described = (spec.directory, spec.env, spec.inputs, spec.exclude, spec.stdin, spec.outputs, spec.out_dir)
    software = (PYTHON, spec.environment, spec.needs.software)
    _StablePickler(SimpleNamespace(write=digest.update)).dump((calls, repr(described), repr(software), files))
    return digest.hexdigest()[:32]


def _sources(spec: JobSpec) -> Iterator[Path]:
    for each in spec.inputs:
        if each.source and each.is_pattern:
            matches = glob.glob(each.source, root_dir=spec.directory, recursive=True, include_hidden=True)
            yield from (Path(spec.directory, match) for match in sorted(matches))
        elif each.source:
            yield Path(spec.directory, each.source)
    if spec.stdin:
        yield Path(spec.directory, spec.stdin.path)
    if spec.environment and not spec.environment.is_in_registry:
        source = read_source(spec.environment, spec.directory)
        yield from map(Path, (source.path, *source.texts, *source.archives))
        yield from (Path(each) for project in source.projects for each in read_project(project).modules)


def _files(path: Path) -> Iterator[Path]:
    if path.is_file():
        yield path
    for parent, directories, names in os.walk(path, followlinks=True):
        directories[:] = sorted(set(directories) - {"__pycache__"})
        yield from filter(Path.is_file, (Path(parent, name) for name in sorted(names)))


def _version(file: Path) -> object:
    status = file.stat()
    if status.st_size > _MOST_READ_BYTES:
        return status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return hashlib.sha256(file.read_bytes()).digest()
