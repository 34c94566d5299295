"""Find the user's own modules that a call needs, and make them inputs of its job."""

import ast
import dis
import importlib.util
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import IO, Any

import cloudpickle
from msgspec.structs import replace

from broker.futures.packages import unpublished_files
from broker.futures.worker import MODULES
from broker.model.errors import InvalidError
from broker.model.spec import Input, JobSpec


class ImportRecorder(cloudpickle.Pickler):  # type: ignore[misc]
    """This pickler adds to `imports` the modules that loading or running its objects may import."""

    def __init__(self, file: IO[bytes], imports: set[str]) -> None:
        super().__init__(file)
        self._imports = imports

    def reducer_override(self, obj: object) -> Any:
        if isinstance(obj, ModuleType):
            self._imports.add(obj.__name__)
        elif isinstance(obj, CodeType):
            steps = dis.get_instructions(obj)
            self._imports.update(each.argval for each in steps if each.opname == "IMPORT_NAME")
        else:
            owner = obj if isinstance(obj, type | FunctionType) or callable(obj) else type(obj)
            self._imports.add(str(getattr(owner, "__module__", "")))
        return super().reducer_override(obj)


def checked_names(modules: str | Iterable[str]) -> set[str]:
    names = {modules} if isinstance(modules, str) else set(modules)
    for name in names:
        if not _locations(name.partition(".")[0]) and name not in sys.builtin_module_names:
            raise InvalidError(f"modules: {name!r} cannot be imported here; give a name as `import` takes it")
    return names


def with_modules(spec: JobSpec, imports: Iterable[str]) -> JobSpec:
    """Add the user's modules among `imports`, and those that they import in turn."""
    inputs, seen, pending = {}, {"__main__"}, list(imports)
    while pending:
        if (top := pending.pop().partition(".")[0]) in seen:
            continue
        seen.add(top)
        for name, path in _locations(top).items():
            if _is_own(path):
                inputs[name] = Input(str(path), f"{MODULES}/{name}")
                for file in path.rglob("*.py") if path.is_dir() else [path]:
                    if file.suffix == ".py" and file.is_file():
                        pending += _imported_by(file, file.stat().st_mtime_ns)
    return replace(spec, inputs=(*spec.inputs, *(inputs[name] for name in sorted(inputs))))


def _locations(top: str) -> dict[str, Path]:
    """Map paths below the import path to the files or directories that make up the module."""
    try:
        found = importlib.util.find_spec(top) if top.isidentifier() else None
    except (ImportError, ValueError):
        return {}
    if found and found.origin and found.has_location:
        file = Path(found.origin).absolute()
        return {top: file.parent} if found.submodule_search_locations else {file.name: file}
    # A namespace package may be spread over installed packages and the user's directories.
    directories = map(Path, reversed(list((found and found.submodule_search_locations) or ())))
    parts = (part for each in directories if each.is_dir() for part in each.absolute().iterdir())
    return {f"{top}/{part.name}": part for part in parts if _has_code(part)}


def _has_code(path: Path) -> bool:
    return any(path.rglob("*.py")) if path.is_dir() else path.suffix in (".py", ".so")


def _is_own(path: Path) -> bool:
    libraries = [*map(sysconfig.get_path, ("stdlib", "platstdlib")), *site.getsitepackages()]
    path = path.resolve()
    is_installed = any(
        path.is_relative_to(Path(each).resolve()) for each in (*libraries, site.getusersitepackages())
    )
    return path.exists() and (not is_installed or path in unpublished_files())


@lru_cache(maxsize=10_000)
def _imported_by(file: Path, modified_ns: int) -> frozenset[str]:
    """`modified_ns` makes the cache forget a file that has been edited."""
    try:
        return frozenset(_imports_in(ast.parse(file.read_bytes())))
    except (SyntaxError, ValueError):  # The job reports this, if it ever imports the file.
        return frozenset()


def _imports_in(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module
