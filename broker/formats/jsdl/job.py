"""Read one JobDescription as one JobSpec."""

from collections.abc import Callable

from msgspec.structs import replace

from broker.formats.jsdl import extension
from broker.formats.jsdl.filesystems import FileSystems
from broker.formats.jsdl.requirements import Requirements
from broker.formats.jsdl.staging import stage
from broker.formats.jsdl.vocabulary import APPLICATIONS, VARIATIONS
from broker.formats.xml_files import for_command
from broker.formats.xml_report import Node, Report, shown
from broker.model.resources import Needs
from broker.model.spec import JobSpec, Stream

_MPI_KINDS = ("GridMPI", "IntelMPI", "LAM-MPI", "MPICH1", "MPICH2", "MPICH-GM", "MPICH-MX", "MVAPICH")
_VARIATIONS = ("MPI", *_MPI_KINDS, "MVAPICH2", "OpenMPI", "POE")
_AS_SPACES = str.maketrans("\t\r\n", "   ")


def read_job(
    report: Report, description: Node, edit_inputs: Callable[[FileSystems], None] = lambda systems: None
) -> JobSpec:
    application, resources = description.part("Application"), description.part("Resources")
    process, *others = application.all(*APPLICATIONS) or [Node("POSIXApplication", application.line)]
    for other in others:
        report.refuse(other, f"the job already has a {process.name}; keep one application")
    systems = FileSystems(report, resources, process)
    for staging in description.all("DataStaging"):
        stage(report, staging, systems)
    edit_inputs(systems)
    spec = _Process(report, application, process, systems).spec()
    spec = _identified(report, description, spec)
    spec = systems.files.apply(Requirements(report, resources, process).apply(spec))
    return report.checked(description, extension.apply(report, description, spec))


def _identified(report: Report, description: Node, spec: JobSpec) -> JobSpec:
    identification = description.part("JobIdentification")
    name = report.filled(identification, "JobName")
    projects = _filled(report, identification, "JobProject")
    for node in projects[1:]:
        report.warn(node, "only the first JobProject is charged; this one is kept as a label")
    labels = {}
    for label, nodes in (
        ("description", _filled(report, identification, "Description")),
        ("annotation", _filled(report, identification, "JobAnnotation")),
        ("project", projects[1:]),
    ):
        for number, node in enumerate(nodes, 1):
            labels[label if number == 1 else f"{label}.{number}"] = node.word
            report.use(node, "kept as a label")
    for section in description.all("Application", "Resources"):
        for node in section.walk():
            if node.name == "Description":
                report.ignore(node, "it is a comment")
    needs = replace(spec.needs, account=projects[0].word if projects else None)
    return replace(spec, name=name.word if name else "", labels=spec.labels | labels, needs=needs)


def _filled(report: Report, parent: Node, name: str) -> list[Node]:
    for node in parent.all(name):
        if not node.word:
            report.ignore(node, "it is empty")
    return [node for node in parent.all(name) if node.word]


class _Process:
    """This reads the program with its arguments, environment and streams."""

    def __init__(self, report: Report, application: Node, process: Node, systems: FileSystems) -> None:
        self._report = report
        self._application = application
        self._node = process
        self._systems = systems

    def spec(self) -> JobSpec:
        name = self._report.filled(self._application, "ApplicationName")
        executable = self._report.filled(self._node, "Executable")
        program = self._program(executable) if executable else name.word if name else None
        arguments = [self._text(node, node.text.translate(_AS_SPACES)) for node in self._node.all("Argument")]
        if program is None and any(node.word for node in self._node.children):
            self._report.refuse(
                self._node, "the job names no program; add an Executable or an ApplicationName"
            )
        software, labels = self._software(name, executable)
        is_parallel = self._node.name == "SPMDApplication"
        return JobSpec(
            command=(program, *arguments) if program else (),
            env=self._environment(),
            needs=Needs(software=software + (self._mpi() if is_parallel else ())),
            launch=is_parallel,
            stdin=self._stream("Input"),
            stdout=self._stream("Output"),
            stderr=self._stream("Error"),
            labels=labels,
        )

    def _program(self, node: Node) -> str:
        if len(node.word.split()) > 1:
            self._report.warn(node, "Executable is one file name, spaces and all; give each word an Argument")
        return for_command(self._systems.files.program(self._systems.path(node, node.word)))

    def _text(self, node: Node, text: str) -> str:
        if not node.attributes.get("filesystemName"):
            return self._systems.files.opened(text)
        return for_command(self._systems.files.opened(self._systems.path(node, text.strip())))

    def _environment(self) -> dict[str, str]:
        env: dict[str, str] = {}
        for node in self._node.all("Environment"):
            self._report.define(env, node, node.attributes.get("name", ""), self._text(node, node.text))
        return env

    def _stream(self, name: str) -> Stream | None:
        node = self._report.filled(self._node, name)
        if node is None:
            return None
        return self._systems.files.stream(self._systems.path(node, node.word), written=name != "Input")

    def _software(self, name: Node | None, executable: Node | None) -> tuple[tuple[str, ...], dict[str, str]]:
        """Return the software that a site must offer, or else a label with the application's name."""
        version = self._report.filled(self._application, "ApplicationVersion")
        if name is None:
            if version:
                self._report.refuse(version, "ApplicationVersion has no ApplicationName; add one")
            return (), {}
        software = f"{name.word}/{version.word}" if version else name.word
        if executable and executable.word.startswith("/"):
            self._report.use(name, "kept as a label")
            self._report.warn(
                name, "Executable is a full path, so ApplicationName selects no software at the site"
            )
            return (), {"application": software}
        self._report.use(name, f"needs a site with the software {software}")
        return (software,), {}

    def _mpi(self) -> tuple[str, ...]:
        """Return the software that a particular kind of MPI needs."""
        node = self._node.one("SPMDVariation")
        if node is None:
            return ()
        written = node.word.removeprefix(VARIATIONS)
        kind = next((kind for kind in _VARIATIONS if kind.lower() == written.lower()), None)
        if kind is None:
            self._report.refuse(node, f"no launcher is known for {shown(written)}; write {VARIATIONS}MPI")
        if kind == "MPI":
            return ()
        self._report.use(node, f"needs a site with the software {kind.lower()}")
        return (kind.lower(),)
