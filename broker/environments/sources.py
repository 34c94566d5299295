"""Reads the file that describes an environment, and finds the local files that it refers to."""

import codecs
import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass, field
from os.path import normpath
from pathlib import Path
from typing import Any, Literal
from urllib.parse import unquote

import msgspec
import yaml
from msgspec import Struct

from broker.model.environments import Environment
from broker.model.errors import InvalidError
from broker.model.units import MIB

LARGEST_FILE = 32 * MIB

_INLINE_METADATA = re.compile(r"^# /// script$\s((?:^#(?: .*)?$\s)+?)^# ///$", re.MULTILINE)  # PEP 723
INCLUDE = re.compile(r"(?:-[rc]|--requirement|--constraint)[ =]*(.+)")
FIND_LINKS = re.compile(r"(?:-f|--find-links)[ =]*(.+)")
_LOCAL_PATH = re.compile(
    r"(?:(?:-e|--editable)[ =]*|[\w.\[\], -]+@ *)?"
    r"(?:file:(?://)?(?P<url>[^;#\[ ]+)|(?P<path>[./][^;\[]*|[\w-][^;\[@:]*(?:/[^;\[@:]*|\.whl|\.tar\.gz)))"
    r"(?:[;#\[ ].*)?"
)
_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")


class CondaFile(Struct, forbid_unknown_fields=True):
    dependencies: list[str | dict[Literal["pip"], list[str]]]
    channels: list[str] = []
    variables: dict[str, str | int | float] = {}
    # These two say where conda would put the environment, which has no meaning at a site.
    name: Any = None
    prefix: Any = None

    @property
    def specs(self) -> list[str]:
        return [each for each in self.dependencies if isinstance(each, str)]

    @property
    def pip(self) -> list[str]:
        return [line for each in self.dependencies if isinstance(each, dict) for line in each["pip"]]


@dataclass
class Source:
    path: Path
    form: Literal["requirements", "project", "uv.lock", "script", "environment.yml", "explicit", "image"]
    texts: dict[Path, str] = field(default_factory=dict)  # A change of any of these calls for a new lock.
    archives: list[Path] = field(default_factory=list)  # These are wheels, source archives or an image.
    projects: list[Path] = field(default_factory=list)
    link_directories: dict[str, Path] = field(default_factory=dict)  # by their text after --find-links
    absolute_paths: list[str] = field(default_factory=list)
    requires_python: str = ""
    python_version: str = ""
    conda: CondaFile | None = None

    @property
    def directory(self) -> Path:
        return self.path.parent

    def read(self, path: Path) -> str:
        self.texts[path] = read_text(path)
        return self.texts[path]

    def locate(self, text: str, directory: Path) -> Path:
        if text.startswith("/"):
            self.absolute_paths.append(text)
        return Path(normpath(directory / text))


def read_source(environment: Environment, directory: str) -> Source:
    path = Path(normpath(Path(directory, environment.source)))
    if not path.is_file():
        found = "is not a file" if path.exists() else "does not exist"
        raise InvalidError(f"--{environment.kind}: {path} {found}; correct the path")
    if environment.kind == "container":
        return Source(path, "image", archives=[path])
    if environment.kind == "conda":
        return _conda_source(path)
    source = _python_source(path)
    pins = (each / ".python-version" for each in (source.directory, Path(normpath(directory))))
    if pin := next(filter(Path.is_file, pins), None):
        line = next(logical_lines(source.read(pin)), "")
        if (
            not (version := re.fullmatch(r"(?:c?python[-@]?)?(3(?:\.\d+){0,2})", line))
            and not environment.python
        ):
            raise InvalidError(
                f"{pin} names {line!r}, which is no version of CPython 3; write one such as 3.13"
            )
        source.python_version = version[1] if version else ""
    source.python_version = environment.python or source.python_version
    return source


def read_text(path: Path) -> str:
    """Return the same text whether the file has CRLF, a BOM or, as PowerShell writes it, UTF-16."""
    try:
        with path.open("rb") as file:
            data = file.read(LARGEST_FILE + 1)
        if len(data) > LARGEST_FILE:
            raise InvalidError(f"{path} is too large for a list of packages; for an image, use --container")
        is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        return data.decode("utf-16" if is_wide else "utf-8-sig").replace("\r\n", "\n")
    except OSError as error:
        raise InvalidError(f"{path} cannot be read ({error.strerror}); check its path and mode") from None
    except UnicodeDecodeError:
        raise InvalidError(f"{path} is not UTF-8 text; save it as that") from None


def parse_toml(text: str, path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise InvalidError(f"{path} has invalid TOML: {error}; correct it") from None


def table_at(document: Any, *keys: str) -> dict[str, Any]:
    """Return a nested table, or an empty one. The tools report a value of the wrong type."""
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document if isinstance(document, dict) else {}


def logical_lines(text: str) -> Iterator[str]:
    lines = (re.sub(r"(^|\s)#.*", "", line).strip() for line in text.replace("\\\n", " ").splitlines())
    return filter(None, lines)


def local_path(requirement: str) -> str | None:
    if not (found := _LOCAL_PATH.fullmatch(requirement.partition(" --hash")[0])):
        return None
    return unquote(found["url"]) if found["url"] else found["path"].strip()


def _python_source(path: Path) -> Source:
    source = Source(path, "requirements")
    text = source.read(path)
    if path.suffix in (".yml", ".yaml"):
        raise InvalidError(f"--python: {path} looks like conda's kind of file; use --conda")
    if path.name in ("pyproject.toml", "uv.lock"):
        _read_project(source)
    elif path.suffix in (".toml", ".lock") and re.search(r"^\[", text, re.MULTILINE):
        raise InvalidError(
            f"--python: {path} is no pyproject.toml or uv.lock; export it as a requirements.txt"
        )
    elif block := _INLINE_METADATA.search(text):
        source.form, source.texts[path] = "script", block[0]  # An edit of the code needs no new lock.
        metadata = parse_toml(re.sub(r"(?m)^# ?", "", block[1]), path)
        source.requires_python = str(metadata.get("requires-python", ""))
        _follow_uv_sources(source, metadata, source.directory)
    elif path.suffix == ".py" or text.startswith("#!"):
        raise InvalidError(
            f"--python: {path} has no `# /// script` block that lists its dependencies; "
            "add one, or name a requirements.txt"
        )
    else:
        _follow_requirements(source, text, source.directory)
    for settings in filter(Path.is_file, (source.directory / name for name in ("uv.toml", "pyproject.toml"))):
        if settings.name == "uv.toml" or "[tool.uv" in read_text(settings):
            source.read(settings)
    return source


def _read_project(source: Source) -> None:
    project, lock = source.directory / "pyproject.toml", source.directory / "uv.lock"
    source.form = "uv.lock" if lock.is_file() else "project"
    document = parse_toml(source.read(project), project)
    source.requires_python = str(table_at(document, "project").get("requires-python", ""))
    _follow_path(source, source.directory)
    if source.form == "uv.lock":
        source.requires_python = str(parse_toml(source.read(lock), lock).get("requires-python", ""))


def _follow_requirements(source: Source, text: str, directory: Path) -> None:
    """As in pip, an included file is relative to the one that names it, and a package's path is not."""
    for line in logical_lines(text):
        if (included := INCLUDE.fullmatch(line)) and "://" not in line:
            if (path := source.locate(included[1], directory)) not in source.texts:
                _follow_requirements(source, source.read(path), path.parent)
        elif (links := FIND_LINKS.fullmatch(line)) and "://" not in line:
            source.link_directories[links[1]] = path = source.locate(links[1], directory)
            source.archives += sorted(filter(Path.is_file, path.glob("*")))
        elif local := local_path(line):
            _follow_path(source, source.locate(local, source.directory))


def _follow_path(source: Source, path: Path) -> None:
    if path.is_file():
        source.archives.append(path)
    elif path.is_dir() and path not in source.projects:
        source.projects.append(path)
        for file in filter(Path.is_file, (path / name for name in _PROJECT_FILES)):
            text = source.read(file)
            if file.suffix == ".toml":
                document = parse_toml(text, file)
                _follow_uv_sources(source, document, path)
                _follow_dynamic_dependencies(source, document, path)


def _follow_uv_sources(source: Source, document: dict[str, Any], directory: Path) -> None:
    for entry in table_at(document, "tool", "uv", "sources").values():
        for each in entry if isinstance(entry, list) else [entry]:
            if path := table_at(each).get("path"):
                _follow_path(source, source.locate(str(path), directory))
    for pattern in strings(table_at(document, "tool", "uv", "workspace").get("members")):
        for member in sorted(directory.glob(pattern.lstrip("/") + "/pyproject.toml")):
            _follow_path(source, member.parent)


def _follow_dynamic_dependencies(source: Source, document: dict[str, Any], directory: Path) -> None:
    for name in strings(table_at(document, "tool", "setuptools", "dynamic", "dependencies").get("file")):
        source.read(source.locate(name, directory))


def strings(value: object) -> list[str]:
    return [each for each in (value if isinstance(value, list) else [value]) if isinstance(each, str)]


def _conda_source(path: Path) -> Source:
    source = Source(path, "explicit")
    if re.search(r"^@EXPLICIT\s*$", text := source.read(path), re.MULTILINE):
        return source
    try:
        source.form, source.conda = "environment.yml", msgspec.convert(yaml.safe_load(text), CondaFile)
    except (yaml.YAMLError, msgspec.ValidationError) as error:
        # PyYAML's whole message quotes the line, which may hold a password.
        mark = getattr(error, "problem_mark", None)
        problem = f"line {mark.line + 1}: {getattr(error, 'problem', '')}" if mark else error
        raise InvalidError(
            f"--conda: {path} is no environment.yml ({problem}), and has no line @EXPLICIT; correct it"
        ) from None
    _follow_requirements(source, "\n".join(source.conda.pip), source.directory)
    return source
