"""Read a JSDL document into jobs."""

from collections.abc import Callable
from copy import deepcopy

from broker.formats.jsdl.document import Document
from broker.formats.jsdl.job import read_job
from broker.formats.jsdl.sweep_jobs import swept_jobs
from broker.formats.reading import Options, Reading
from broker.formats.xml import Xml, local_name
from broker.formats.xml_report import Node, Report

_ENVELOPE = ("Envelope", "Body", "CreateActivity", "ActivityDocument")


def read(root: Xml, path: str, options: Options, include: Callable[[str], bytes]) -> Reading:
    report = Report(path, options.strict)
    definition, envelope = _unwrap(report, root)
    document = Document(definition, report)
    description = document.root.part("JobDescription")
    jobs = (
        swept_jobs(report, document, include)
        if document.root.one("Sweep")
        else [read_job(report, description)]
    )
    if not (jobs[0].command or jobs[0].inputs or jobs[0].outputs):
        report.warn(description, "the job runs nothing and stages nothing; add an Application")
    if envelope:
        envelope.children.append(document.root)
    return report.reading("JSDL", envelope or document.root, jobs)


def _unwrap(report: Report, root: Xml) -> tuple[Xml, Node | None]:
    """Return the JobDefinition, and the elements of the BES request around it, if there is one."""
    envelope = Node(local_name(root), root.sourceline)
    if envelope.name.lower() == "jobdefinition":
        return root, None
    if envelope.name not in _ENVELOPE:
        report.refuse(
            envelope,
            f"<{envelope.name}> does not start a job description; "
            "JSDL starts with <JobDefinition> or a BES request, and GRAM4 with <job> or <multiJob>",
        )
    element, node = root, envelope
    for inner in (*_ENVELOPE[_ENVELOPE.index(envelope.name) + 1 :], "JobDefinition"):
        found = None
        for child in element:
            name = local_name(child)
            if name == inner and found is None:
                found = child
            elif name == "Header":
                envelope.children.append(header := Node(name, child.sourceline))
                report.ignore(header, "it addresses a web service")
            else:
                report.refuse(
                    Node(name, child.sourceline), f"{node.name} takes one {inner}; remove this {name}"
                )
        if found is None:
            report.refuse(node, f"{node.name} holds no {inner}; put the job into one")
        element, node = found, Node(inner, found.sourceline)
        if inner != "JobDefinition":
            envelope.children.append(node)
    return deepcopy(element), envelope  # The copy makes the JobDefinition the root of a sweep's paths.
