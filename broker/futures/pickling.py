"""Write calls, and the program that runs them, as files for their jobs."""

import hashlib
import io
import marshal
import shutil
import zipfile
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from importlib.util import MAGIC_NUMBER
from pathlib import Path
from typing import Any

import cloudpickle

from broker.futures import worker
from broker.futures.modules import ImportRecorder
from broker.model.placeholders import INDEX
from broker.model.spec import Input

LARGE_BYTES = 64 * 1024
Call = tuple[tuple[Any, ...], dict[str, Any]]


class PickledCalls:
    """These are the calls of one submit. A large object is written into `objects`, under its hash."""

    def __init__(self, function: Callable[..., Any], chunks: Sequence[Sequence[Call]], objects: Path) -> None:
        self.imports: set[str] = set()
        self.classes: list[type] = []  # The job cannot import these classes, so they travel by value.
        self._objects = objects
        self._large: dict[int, tuple[object, str]] = {}  # Holding the object keeps its id from being reused.
        self._needs: dict[str, set[str]] = {}
        self._set_aside(function)
        for args, kwargs in (call for chunk in chunks for call in chunk):
            for each in (*args, *kwargs.values()):
                self._set_aside(each)
        self._jobs = [self._pickle((function, chunk)) for chunk in chunks]

    def write(self, directory: Path, indices: Iterable[int]) -> list[Input]:
        """Make a directory for each of these jobs, and return the inputs of their array."""
        jobs = {index: self._jobs[index] for index in indices}
        uses = Counter(name for _, names in jobs.values() for name in names)
        classes = cloudpickle.dumps(self.classes)
        for index, (data, names) in jobs.items():
            shutil.rmtree(own := directory / str(index), ignore_errors=True)
            own.mkdir()
            (own / "calls").write_bytes(classes + data)
            for name in names:
                if uses[name] == 1:
                    (own / name).symlink_to(self._objects / name)
        shared = sorted(name for name in uses if uses[name] > 1)
        return [
            Input(f"{directory}/{INDEX}", f"{worker.DIRECTORY}/own"),
            *(Input(str(self._objects / name), f"{worker.DIRECTORY}/shared/{name}") for name in shared),
        ]

    def _set_aside(self, obj: object, *, is_buffer: bool = False) -> None:
        if id(obj) not in self._large and not isinstance(obj, int | float):
            data, names = self._pickle(obj, whole=is_buffer or _is_large_buffer(obj))
            if len(data) >= LARGE_BYTES:
                write_once(self._objects / (name := hashlib.sha256(data).hexdigest()), data)
                self._large[id(obj)], self._needs[name] = (obj, name), {name, *names}

    def _pickle(self, top: object, *, whole: bool = False) -> tuple[bytes, set[str]]:
        """Return the pickle, and the names of the large objects that it refers to."""
        names: set[str] = set()

        def persistent_id(obj: object) -> str | None:
            if isinstance(obj, type):
                is_local = obj.__module__ == "__main__" or "<locals>" in obj.__qualname__
                if is_local and obj not in self.classes:
                    self.classes.append(obj)
            elif not whole and _is_large_buffer(obj):
                self._set_aside(obj, is_buffer=True)
            if whole or id(obj) not in self._large:
                return None
            names.update(self._needs[name := self._large[id(obj)][1]])
            return name

        _Pickler(buffer := io.BytesIO(), self.imports, persistent_id).dump(top)
        return buffer.getvalue(), names


class _Pickler(ImportRecorder):
    def __init__(self, file: io.BytesIO, imports: set[str], name_of: Callable[[object], str | None]) -> None:
        self._name_of = name_of
        super().__init__(file, imports)

    def persistent_id(self, obj: object) -> str | None:
        return self._name_of(obj)


def _is_large_buffer(obj: Any) -> bool:
    if type(obj) in (bytes, bytearray, str):
        return len(obj) >= LARGE_BYTES
    is_array = type(obj).__name__ == "ndarray" and type(obj).__module__ == "numpy"
    return is_array and obj.nbytes >= LARGE_BYTES and not obj.dtype.hasobject


def write_once(file: Path, data: bytes) -> None:
    """A file that exists is left alone, because a job whose input changes is held."""
    if not file.exists():
        (draft := file.with_suffix(".part")).write_bytes(data)
        draft.replace(file)


@cache
def worker_archive() -> bytes:
    """The worker brings cloudpickle, so any environment will do. Bytecode spares each job the compiling."""
    library = Path(cloudpickle.__file__).parent
    files = {f"cloudpickle/{each.name}": each for each in sorted(library.glob("*.py"))}
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, file in {"__main__.py": Path(worker.__file__), **files}.items():
            archive.writestr(zipfile.ZipInfo(name), source := file.read_bytes())
            header = MAGIC_NUMBER + (1).to_bytes(4, "little") + bytes(8)  # PEP 552 calls this unchecked.
            code = marshal.dumps(compile(source, name, "exec"))
            archive.writestr(zipfile.ZipInfo(f"{name}c"), header + code)
    return buffer.getvalue()
