"""Resolve paths that are given relative to JSDL's named file systems."""

import posixpath

from broker.formats.xml_files import Files
from broker.formats.xml_report import Node, Report, shown

_OURS = "."  # A file system without a fixed place is the job's own directory.
_WELL_KNOWN = {"HOME": "~", "ROOT": "/", "SCRATCH": _OURS, "TMP": _OURS}
_GLOBUS_HOME = "${GLOBUS_USER_HOME}"


class FileSystems:
    def __init__(self, report: Report, resources: Node, process: Node) -> None:
        self._report = report
        self._mounts: dict[str, str] = {}
        for node in resources.all("FileSystem"):
            name = node.attributes.get("name")
            if not name or name in self._mounts:
                report.refuse(
                    node, 'each FileSystem needs a name of its own; add one, such as name="SCRATCH"'
                )
            self._mounts[name] = self._mount(node, name)
        self.files = Files(report, self._directory(process.part("WorkingDirectory")))

    def path(self, node: Node, text: str, filesystem: str | None = None) -> str:
        """Turn `text` into a path at the site, under the file system that is named for it."""
        mount = self._mount_for(node, filesystem)
        if mount is None:
            return self._with_home(node, text)
        path = _under(mount, text)
        return self.files.from_own_root(path) if mount == _OURS else path

    def _directory(self, node: Node) -> str:
        mount = self._mount_for(node, None)
        if mount is None and not node.word:
            self._report.ignore(node, "it is empty")
        directory = posixpath.normpath(
            _under(mount, node.word) if mount else self._with_home(node, node.word)
        )
        if directory.partition("/")[0] == "..":
            self._report.refuse(
                node, "WorkingDirectory leaves the job's own directory; write an absolute path"
            )
        return directory

    def _mount(self, node: Node, name: str) -> str:
        if kind := node.one("FileSystemType"):
            self._report.choice(kind, ("swap", "temporary", "spool", "normal"))
            self._report.ignore(kind, "sites do not tell kinds of file system apart")
        point, source = self._report.filled(node, "MountPoint"), self._report.filled(node, "MountSource")
        if source and not point:
            self._report.refuse(source, "a job cannot mount a file system; give its MountPoint at the site")
        if source:
            self._report.ignore(source, "whatever the site has at the MountPoint is used", warn=True)
        if point and not point.word.startswith(("/", "~/")):
            self._report.refuse(point, f"MountPoint is {shown(point.word)}; write an absolute path")
        mount = point.word if point else _WELL_KNOWN.get(name, _OURS)
        self._report.use(node, f"{name} is " + ("the job's own directory" if mount == _OURS else mount))
        return mount

    def _mount_for(self, node: Node, name: str | None) -> str | None:
        name = name or node.attributes.get("filesystemName")
        if not name:
            return None
        if name not in self._mounts:
            if name not in _WELL_KNOWN:
                self._report.refuse(node, f"no FileSystem is named {shown(name)}; declare it in Resources")
            self._report.warn(node, f"the file system {name} is not declared; add it to Resources")
            self._mounts[name] = _WELL_KNOWN[name]
        return self._mounts[name]

    def _with_home(self, node: Node, text: str) -> str:
        if not f"{text}/".startswith(f"{_GLOBUS_HOME}/"):
            return text
        self._report.warn(node, f'{_GLOBUS_HOME} is read as home at the site; write filesystemName="HOME"')
        return "~" + text.removeprefix(_GLOBUS_HOME)


def _under(mount: str, text: str) -> str:
    return posixpath.normpath(posixpath.join(mount, text.lstrip("/")))
