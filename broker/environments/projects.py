"""The user's own Python packages travel as a job's inputs, so that editing them rebuilds nothing."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec import Struct

from broker.environments.sources import parse_toml, read_text, strings, table_at
from broker.model.environments import PROJECT_DIRECTORY
from broker.model.spec import Input

_NOT_INSTALLED = ("tests", "test", "docs", "doc", "examples", "benchmarks", "build")
_SCRIPT = """#!/usr/bin/env python
import sys
from importlib.metadata import EntryPoint

sys.exit(EntryPoint("", {target!r}, "").load()())
"""


class Project(Struct, frozen=True):
    modules: tuple[str, ...]  # These are the paths of its top-level packages and modules.
    metadata: tuple[Input, ...]  # An installer would have written these files.

    @property
    def inputs(self) -> list[Input]:
        named = (Input(each, f"{PROJECT_DIRECTORY}/{Path(each).name}") for each in self.modules)
        return [*named, *self.metadata]


def read_project(directory: Path) -> Project:
    file = directory / "pyproject.toml"
    document = parse_toml(read_text(file), file) if file.is_file() else {}
    project = table_at(document, "project")
    name = re.sub(r"\W+", "_", str(project.get("name", directory.name))).lower()
    modules = tuple(map(str, sorted(filter(Path.exists, _modules(directory, name, document)))))
    return Project(modules, tuple(_metadata(name, project)) if modules else ())


def _modules(directory: Path, name: str, document: dict[str, Any]) -> set[Path]:
    """Follow the settings and the usual layouts of hatch, setuptools and uv."""
    tool = table_at(document, "tool")
    if listed := strings(table_at(tool, "hatch", "build", "targets", "wheel").get("packages")):
        return {directory / each for each in listed}
    roots = [
        *strings(table_at(tool, "setuptools", "package-dir").get("")),
        *strings(table_at(tool, "setuptools", "packages", "find").get("where")),
        *strings(table_at(tool, "uv", "build-backend").get("module-root")),
        "" if (directory / name / "__init__.py").exists() else "src",
    ]
    if (root := directory / roots[0]) != directory and root.is_dir():
        found = (each for each in root.iterdir() if each.stem.isidentifier())
        return {each for each in found if each.suffix == ("" if each.is_dir() else ".py")}
    packages = {
        each.parent for each in directory.glob("*/__init__.py") if each.parent.name not in _NOT_INSTALLED
    }
    modules = {
        directory / f"{each}.py" for each in (name, *strings(table_at(tool, "setuptools").get("py-modules")))
    }
    return packages | modules | ({directory / name} if any((directory / name).glob("*.py")) else set())


def _metadata(name: str, project: dict[str, Any]) -> Iterator[Input]:
    """Write what `importlib.metadata` reads, and the project's commands."""
    version, scripts = project.get("version", "0"), table_at(project, "scripts")
    groups = {"console_scripts": scripts, **table_at(project, "entry-points")}
    entry_points = (
        f"[{group}]\n" + "".join(f"{key} = {value}\n" for key, value in table_at(groups, group).items())
        for group in groups
    )
    files = {
        "METADATA": f"Metadata-Version: 2.1\nName: {project.get('name', name)}\nVersion: {version}\n",
        "entry_points.txt": "".join(entry_points),
    }
    for file, text in files.items():
        yield Input(name=f"{PROJECT_DIRECTORY}/{name}.dist-info/{file}", text=text)
    for command, target in scripts.items():
        yield Input(
            name=f"{PROJECT_DIRECTORY}/bin/{command}", text=_SCRIPT.format(target=target), executable=True
        )
