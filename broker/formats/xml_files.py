"""Work out where the files of an XML job description lie: at the site, at the gateway or at a URL.

A path at the site is absolute, starts with `~/`, or is relative to the job's working directory.
"""

import posixpath
import re
from urllib.parse import unquote

from msgspec.structs import replace

from broker.formats.xml_report import Node, Report, shown
from broker.model.spec import IfExists, Input, JobSpec, Output, Stream, Workplace

SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*):")


def site_variable(name: str) -> str:
    """Mark a variable that only the site knows. NUL is a safe delimiter, because XML cannot hold it."""
    return f"\0{name}\0"


def for_command(path: str) -> str:
    """Turn a path at the site into a word of the command, where `~` would not be expanded."""
    return site_variable("HOME") + path[1:] if path.partition("/")[0] == "~" else path


def at_gateway(report: Report, node: Node, uri: str) -> str:
    """Return a URL as it is, or the path that a relative or file: URI means. Errors never quote a URL."""
    scheme = SCHEME.match(uri)
    if scheme and scheme[1].lower() != "file":
        rest = uri[scheme.end() :]
        if not rest.startswith("//") and scheme[1].lower() in ("http", "https", "ftp", "sftp"):
            report.refuse(node, f"this URL names no server; start it with {scheme[0]}//")
        # Without the slashes, rns:data or mailto:me would pass for the name of a file.
        return f"{scheme[1].lower()}://{rest.removeprefix('//')}"
    path = uri[scheme.end() :] if scheme else uri
    if scheme and path.startswith("//"):
        host, slash, rest = path[2:].partition("/")
        if host in (".", ".."):
            report.warn(node, f"file://{host}/ is read as a relative path; write the path alone")
            path = path[2:]
        elif host.lower() in ("", "localhost") and slash:
            path = slash + rest
        else:
            report.refuse(node, "this file: URI names a host; write file:///path, a relative path or sftp://")
    if not path:
        report.refuse(node, "this URI has no path; name a file")
    try:
        path = unquote(path, errors="strict")
    except UnicodeDecodeError:
        report.refuse(node, "the % escapes of this URI are not UTF-8; write a % itself as %25")
    return path.replace("://", ":/")


class Files:
    """This holds one job's working directory and transfers. Declare the transfers before calling `opened`."""

    def __init__(self, report: Report, directory: str = ".") -> None:
        self._report = report
        self.directory = posixpath.normpath(directory)
        self.is_private = not _is_anchored(self.directory)
        self.inputs: dict[str, Input] = {}
        self._outputs: list[Output] = []
        self._kept: list[str] = []
        self._names: dict[str, str] = {}  # This maps each staged path to its name in the working directory.
        self._moved: dict[str, Node] = {}  # These staged paths lie outside the working directory.
        self._opened: set[str] = set()

    def from_own_root(self, path: str) -> str:
        """Make a path under the job's private directory relative to its working directory."""
        path = posixpath.normpath(path)
        if not self.is_private or self.directory == ".":
            return path
        if f"{path}/".startswith(f"{self.directory}/"):
            return path[len(self.directory) + 1 :] or "."
        return posixpath.normpath("../" * len(self.directory.split("/")) + path)

    def is_removed(self, path: str) -> bool:
        """Tell whether the file is removed together with the job's private directory."""
        return self.is_private and (posixpath.normpath(path) in self._moved or not _is_anchored(path))

    def name(self, node: Node, path: str) -> str:
        """Name a staged file in the working directory, the only place that staging reaches."""
        path = posixpath.normpath(path)
        name = self._inside(path)
        if name is None:
            name = posixpath.basename(path)
            self._moved.setdefault(path, node)
        if name in ("", "..", "~"):
            self._report.refuse(node, f"{shown(path)} names no file; give a path in the working directory")
        self._names[path] = name
        return name

    def stage_in(self, node: Node, wanted: Input) -> None:
        if self.inputs.setdefault(wanted.name or "", wanted) != wanted:
            self._report.refuse(
                node, f"{shown(wanted.name or '')} has two sources; give each a name of its own"
            )

    def stage_out(self, name: str, target: str | None, if_exists: IfExists) -> None:
        self._outputs.append(Output(name, target, if_exists=if_exists))

    def keep(self, name: str) -> None:
        """Fetch a file if the job makes it, although it has no target."""
        self._kept.append(name)

    def opened(self, path: str) -> str:
        """Return the path under which the job finds a file that the description mentions."""
        normal = posixpath.normpath(path)
        if normal not in self._moved:
            return path
        self._opened.add(normal)
        return self._names[normal]

    def program(self, path: str) -> str:
        path = self.opened(path)
        name = self._inside(posixpath.normpath(path)) or ""
        if name not in self.inputs:
            return path
        self.inputs[name] = replace(self.inputs[name], executable=True)
        return f"./{name}"

    def stream(self, path: str, *, written: bool) -> Stream:
        path = self.opened(path)
        if written and (name := self._inside(posixpath.normpath(path))):
            self.keep(name)
        return Stream(path, at_site=True)

    def apply(self, spec: JobSpec) -> JobSpec:
        self._check_moved()
        listed = {output.name for output in self._outputs}
        kept = [Output(name, optional=True) for name in dict.fromkeys(self._kept) if name not in listed]
        joined = spec.stderr is not None and spec.stderr == spec.stdout
        if self.is_private:
            workplace, workdir = Workplace.STAGED, None if self.directory == "." else self.directory
        else:
            workplace = Workplace.SITE_DIR
            workdir = "." if self.directory == "~" else self.directory.removeprefix("~/")
        return replace(
            _with_site_variables(spec),
            workplace=workplace,
            workdir=workdir,
            inputs=tuple(self.inputs.values()),
            outputs=(*self._outputs, *kept) if self._outputs else None,
            stderr=None if joined else spec.stderr,
            join_streams=joined,
        )

    def _inside(self, path: str) -> str | None:
        if not _is_anchored(path):
            return None if path.partition("/")[0] == ".." else path
        prefix = self.directory.rstrip("/") + "/"
        return path.removeprefix(prefix) if path.startswith(prefix) else None

    def _check_moved(self) -> None:
        """A file can move into the working directory only if the job is told its new place."""
        owners = {name: path for path, name in self._names.items() if path not in self._moved}
        for path, node in self._moved.items():
            name, outside = self._names[path], f"{shown(path)} lies outside the working directory"
            if path not in self._opened or owners.setdefault(name, path) != path:
                self._report.refuse(node, f"{outside}, where no file is staged; write a relative path")
            self._report.warn(node, f"{outside}; it is staged, and given to the job, as {shown(name)}")


def _is_anchored(path: str) -> bool:
    return path.partition("/")[0] in ("", "~")


def _with_site_variables(spec: JobSpec) -> JobSpec:
    """Let a shell at the site fill in its variables. The user's texts reach it only as arguments."""
    late = {name: value for name, value in spec.env.items() if "\0" in value}
    if not spec.command or not (late or any("\0" in word for word in spec.command)):
        return spec
    texts: list[str] = []

    def word(text: str) -> str:
        parts = []
        for at, piece in enumerate(text.split("\0")):
            if at % 2:
                parts.append(f"${{{piece}}}")
            elif piece:
                texts.append(piece)
                parts.append(f"${{{len(texts)}}}")
        return '"' + "".join(parts) + '"'

    exports = [f"export {name}={word(value)}; " for name, value in late.items()]
    script = "".join(exports) + "exec " + " ".join(map(word, spec.command))
    return replace(
        spec,
        name=spec.title.replace("\0", ""),
        command=("/bin/sh", "-c", script, "sh", *texts),
        env={name: value for name, value in spec.env.items() if name not in late},
    )
