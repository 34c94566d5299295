"""Write a job as JSDL, with standard elements where possible and `broker:` elements for the rest."""

import re
from urllib.parse import quote

from lxml import etree

from broker.formats.jsdl import extension
from broker.formats.jsdl.document import Document
from broker.formats.jsdl.job import read_job
from broker.formats.jsdl.requirements import ARCHITECTURES, LIMITS, SYSTEMS
from broker.formats.jsdl.staging import CREATION_FLAGS
from broker.formats.jsdl.vocabulary import BROKER, CONTENT, CORE, POSIX, SPMD, VARIATIONS
from broker.formats.reading import FormatError
from broker.formats.xml import Xml, local_name
from broker.formats.xml_report import Report
from broker.model.spec import JobSpec, Workplace
from broker.model.validation import leaves_directory

_CHARACTER = r"(?:[\w.~!$&'()*+,;=:{}-]|%[0-9A-Fa-f]{2})"
_PLAIN_URL = re.compile(
    rf"[a-z][a-z0-9+.-]*://(?:{_CHARACTER}*@)?[\w.-]*(?::\d{{1,5}})?(?:[/?](?:{_CHARACTER}|[/?@ ])*)?",
    re.ASCII,
)
_NOT_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def write(spec: JobSpec) -> str:
    """Return a schema-valid document that reads back as `spec`."""
    root = etree.Element(
        _tag(CORE, "JobDefinition"), nsmap={None: CORE, "posix": POSIX, "spmd": SPMD, "broker": BROKER}
    )
    description = _add(root, "JobDescription")
    understood = _read(root)
    for section in (_identification, _application, _resources, _staging):
        before = len(description)
        section(description, spec)
        try:
            understood = _read(root)
        except FormatError:  # The standard cannot say this part, so `broker:` elements carry it.
            del description[before:]
    for each in description.xpath("*[not(*)]"):
        description.remove(each)
    for name, text in extension.differences(spec, understood):
        _add(description, name, text, BROKER)
    etree.cleanup_namespaces(root)
    return '<?xml version="1.0" encoding="UTF-8"?>\n' + etree.tostring(
        root, encoding="unicode", pretty_print=True
    )


def _read(root: Xml) -> JobSpec:
    report = Report("", strict=True)
    return read_job(report, Document(root, report).root.part("JobDescription"))


def _tag(namespace: str, name: str) -> str:
    return f"{{{namespace}}}{name}"


def _add(parent: Xml, name: str, text: object = None, namespace: str = CORE) -> Xml:
    element = etree.SubElement(parent, _tag(namespace, name))
    if text is not None:
        element.text = _NOT_XML.sub("\ufffd", str(text))
    return element


def _identification(description: Xml, spec: JobSpec) -> None:
    section = _add(description, "JobIdentification")
    for name, text in (
        ("JobName", spec.name),
        ("Description", spec.labels.get("description")),
        ("JobAnnotation", spec.labels.get("annotation")),
        ("JobProject", spec.needs.account),
    ):
        if text:
            _add(section, name, text)


def _application(description: Xml, spec: JobSpec) -> None:
    if not spec.command:
        return
    kind, namespace = ("SPMDApplication", SPMD) if spec.launch else ("POSIXApplication", POSIX)
    process = _add(_add(description, "Application"), kind, None, namespace)
    _add(process, "Executable", spec.command[0], POSIX)
    for argument in spec.command[1:]:
        _add(process, "Argument", argument, POSIX)
    errors = spec.stdout if spec.join_streams else spec.stderr
    for name, stream in (("Input", spec.stdin), ("Output", spec.stdout), ("Error", errors)):
        if stream and stream.at_site:
            _add(process, name, stream.path, POSIX)
    if spec.workdir:
        at_home = spec.workplace is Workplace.SITE_DIR and not spec.workdir.startswith("/")
        directory = _add(process, "WorkingDirectory", spec.workdir, POSIX)
        if at_home:
            directory.set("filesystemName", "HOME")
    for name, value in spec.env.items():
        _add(process, "Environment", value, POSIX).set("name", name)
    (_processes if spec.launch else _limits)(process, spec)


def _limits(process: Xml, spec: JobSpec) -> None:
    values = {"WallTimeLimit": spec.resources.walltime_s} | {
        n: spec.limits.get(kind) for n, kind in LIMITS.items()
    }
    for name in CONTENT[local_name(process)].ranks:
        if values.get(name) is not None:
            _add(process, name, values[name], POSIX)


def _processes(process: Xml, spec: JobSpec) -> None:
    resources = spec.resources
    for name, value in (
        ("NumberOfProcesses", resources.task_count),
        ("ProcessesPerHost", resources.tasks_per_node),
        ("SPMDVariation", f"{VARIATIONS}MPI"),
    ):
        if value:
            _add(process, name, value, SPMD)


def _resources(description: Xml, spec: JobSpec) -> None:
    section, resources, needs = _add(description, "Resources"), spec.resources, spec.needs
    if needs.hosts:
        hosts = _add(section, "CandidateHosts")
        for host in needs.hosts:
            _add(hosts, "HostName", host)
    if description.xpath(".//*[@filesystemName]"):
        _add(section, "FileSystem").set("name", "HOME")
    if resources.exclusive:
        _add(section, "ExclusiveExecution", "true")
    if system := next((name for name, ours in SYSTEMS.items() if ours == needs.os), None):
        _add(_add(_add(section, "OperatingSystem"), "OperatingSystemType"), "OperatingSystemName", system)
    if arch := next((name for name, ours in ARCHITECTURES.items() if ours == needs.arch), None):
        _add(_add(section, "CPUArchitecture"), "CPUArchitectureName", arch)
    per_node = resources.tasks_per_node and resources.tasks_per_node * (resources.cpus_per_task or 1)
    in_all = resources.total_cpus if resources.tasks or resources.cpus_per_task else None
    for name, bound, amount in (
        ("IndividualCPUCount", "Exact", None if resources.tasks else per_node),
        ("IndividualPhysicalMemory", "LowerBoundedRange", resources.memory_per_node),
        ("TotalCPUCount", "Exact", in_all),
        ("TotalPhysicalMemory", "LowerBoundedRange", resources.memory_total),
        ("TotalResourceCount", "Exact", resources.nodes),
    ):
        if amount:
            _add(_add(section, name), bound, amount)


def _staging(description: Xml, spec: JobSpec) -> None:
    flags = {if_exists: flag for flag, if_exists in CREATION_FLAGS.items()}
    transfers = [
        (each.name or _default_name(each.source), "overwrite", "Source", each.source)
        for each in spec.inputs
        if each.source and not each.is_pattern
    ] + [
        (each.name, flags.get(each.if_exists, "dontOverwrite"), "Target", each.target or each.name)
        for each in spec.outputs or ()
        if not each.is_pattern and not each.optional
    ]
    for name, flag, end, location in transfers:
        if uri := _uri(location):
            staging = _add(description, "DataStaging")
            _add(staging, "FileName", name)
            _add(staging, "CreationFlag", flag)
            _add(_add(staging, end), "URI", uri)


def _default_name(source: str) -> str:
    return source.rstrip("/").rpartition("/")[2] if "://" in source or leaves_directory(source) else source


def _uri(location: str) -> str | None:
    """Return None for a URL that a validator would refuse."""
    if "://" in location:
        return location if _PLAIN_URL.fullmatch(location) else None
    return ("file://" if location.startswith("/") else "") + quote(location)
