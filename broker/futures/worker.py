"""Run a job's calls at its site. This file travels with the job, so it imports nothing of broker's."""

import io
import os
import pickle
import sys
import traceback
from typing import Any

DIRECTORY = ".broker-call"
RESULT = f"{DIRECTORY}/result"
MODULES = ".broker-modules"


class _Loader(pickle.Unpickler):
    """A large object has a file of its own, which the call names."""

    def __init__(self, file: Any, loaded: dict[str, object]) -> None:
        super().__init__(file)
        self._loaded = loaded

    def persistent_load(self, name: str) -> object:
        if name not in self._loaded:
            own = f"{DIRECTORY}/own/{name}"
            with open(own if os.path.exists(own) else f"{DIRECTORY}/shared/{name}", "rb") as file:
                self._loaded[name] = _Loader(file, self._loaded).load()
        return self._loaded[name]


def _pickled(value: object, classes: list[type]) -> bytes:
    """The caller's own classes go back as their positions, so that it gets them and not copies."""
    import cloudpickle

    positions = {id(each): at for at, each in enumerate(classes)}

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def persistent_id(self, obj: object) -> int | None:
            return positions.get(id(obj))

    (Pickler if classes else cloudpickle.Pickler)(buffer := io.BytesIO()).dump(value)
    return buffer.getvalue()


def _failure(error: BaseException, classes: list[type]) -> tuple[str, list[bytes]]:
    """The second form serves an exception whose constructor does not take its own `args`."""
    forms = []
    for form in (error, (type(error), error.args, vars(error))):
        try:
            forms.append(_pickled(form, classes))
        except Exception:
            continue
    return "".join(traceback.format_exception(type(error), error, error.__traceback__)), forms


def main(python: str) -> int:
    if (here := f"{sys.version_info[0]}.{sys.version_info[1]}") != python:
        sys.exit(f"the call needs Python {python}, but the job has {here}; put {python} into its environment")
    sys.path.insert(1, os.path.abspath(MODULES))
    target, process = os.path.abspath(RESULT), os.getpid()  # A call may change its directory, or fork.
    results, failure = [], None
    classes: list[type] = []
    try:
        with open(f"{DIRECTORY}/own/calls", "rb") as file:
            classes = pickle.load(file)
            function, calls = _Loader(file, {}).load()
        for args, kwargs in calls:
            results.append(_pickled(function(*args, **kwargs), classes))
    except BaseException as error:
        failure = _failure(error, classes)
    if os.getpid() == process:
        with open(os.open(f"{target}.part", os.O_WRONLY | os.O_CREAT, 0o600), "wb") as out:
            pickle.dump((results, failure), out)
        os.rename(f"{target}.part", target)
    return int(failure is not None)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
