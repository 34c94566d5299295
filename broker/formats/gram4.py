"""Read the XML job descriptions of Globus Toolkit 4 (GRAM4): a `job`, or a `multiJob` of several."""

import re
from difflib import get_close_matches

from msgspec.structs import replace

from broker.formats.reading import Options, Reading
from broker.formats.xml import Xml, local_name, namespace
from broker.formats.xml_files import SCHEME, Files, at_gateway, for_command, site_variable
from broker.formats.xml_report import MAX_COUNT, MAX_ELEMENTS_READ, Node, Report, shown
from broker.model.placeholders import JOB_ID
from broker.model.resources import Needs, Resources
from broker.model.spec import IfExists, Input, JobSpec, Limit, Stream
from broker.model.units import MIB
from broker.model.views import MAX_JOBS_PER_SUBMIT

_NO_CREDENTIALS = "sites are reached with your SSH login"
_IGNORED = {
    "factoryEndpoint": "the site is chosen by matching; name one with --site",
    "jobCredentialEndpoint": _NO_CREDENTIALS,
    "stagingCredentialEndpoint": _NO_CREDENTIALS,
    "transferCredentialEndpoint": _NO_CREDENTIALS,
    **dict.fromkeys(
        ("rftOptions", "allOrNone", "maxAttempts", "concurrency", "finishBy", "deleteOptions"),
        "it tunes the Globus transfer service",
    ),
}
_JOB = """factoryEndpoint jobCredentialEndpoint stagingCredentialEndpoint localUserId holdState executable
    directory argument environment stdin stdout stderr count libraryPath hostCount project queue maxTime
    maxWallTime maxCpuTime maxMemory minMemory jobType fileStageIn fileStageOut fileCleanUp extensions"""
_TRANSFERS = "transferCredentialEndpoint allOrNone transfer rftOptions concurrency maxAttempts finishBy"
_CHILDREN = {
    "job": _JOB,
    "multiJob": f"{_JOB} job",
    "extensions": "",
    "environment": "name value",
    "fileStageIn": _TRANSFERS,
    "fileStageOut": _TRANSFERS,
    "transfer": "sourceUrl destinationUrl rftOptions",
    "fileCleanUp": "transferCredentialEndpoint deletion deleteOptions concurrency maxAttempts",
    "deletion": "file deleteOptions",
}
_RANKS = {parent: {name: at for at, name in enumerate(names.split())} for parent, names in _CHILDREN.items()}
_SPELLINGS = {name.lower(): name for name in ("multiJob", *" ".join(_CHILDREN.values()).split())}
_REPEATABLE = ("argument", "environment", "libraryPath", "transfer", "deletion", "job")

_VARIABLE = re.compile(r"\$\{GLOBUS_(USER_HOME|USER_NAME|SCRATCH_DIR|LOCATION|JOB_ID)\}")
_ANCHOR = re.compile(r"/*\$\{GLOBUS_(USER_HOME|SCRATCH_DIR)\}(?:/+|$)")
_AT_SITE = {"USER_HOME": "HOME", "USER_NAME": "USER", "LOCATION": "GLOBUS_LOCATION"}


def recognises(root: Xml) -> bool:
    is_globus = namespace(root).startswith("http://www.globus.org/") or not namespace(root)
    return is_globus and local_name(root).lower() in ("job", "multijob")


def read(root: Xml, path: str, options: Options) -> Reading:
    report = Report(path, options.strict)
    top = _tree(report, root)
    members = _members(report, top) if top.name == "multiJob" else [top]
    return report.reading("GRAM4", top, [_Job(report, member).spec() for member in members])


def _tree(report: Report, xml: Xml) -> Node:
    node = Node(_SPELLINGS[local_name(xml).lower()], xml.sourceline, xml.text or "")
    if node.name != local_name(xml):
        report.tolerate(node, f"{local_name(xml)} is in the wrong letter case", f"write {node.name}")
    for attribute in xml.attrib:
        report.ignore_attribute(node, attribute.rpartition("}")[2], "GRAM4 has no attributes")
    if node.name in _IGNORED:
        report.ignore(node, _IGNORED[node.name], warn=True)
        return node
    ranks, seen, reached = _RANKS.get(node.name, {}), set(), 0
    if node.name in _RANKS and (node.word or any((each.tail or "").strip() for each in xml)):
        report.refuse(node, f"{node.name} holds loose text where elements belong; remove it")
    for each in xml:
        if _SPELLINGS.get(local_name(each).lower()) not in ranks:
            report.refuse(Node("", each.sourceline), _unknown(local_name(each), node.name))
        child = _tree(report, each)
        if child.name in seen and child.name not in _REPEATABLE:
            report.refuse(child, f"{node.name} has a second {child.name}; keep one")
        if ranks[child.name] < reached and node.name in ("job", "multiJob"):
            report.tolerate(child, f"{child.name} is out of order", f"put it before {list(ranks)[reached]}")
        seen.add(child.name)
        reached = max(reached, ranks[child.name])
        node.children.append(child)
    return node


def _unknown(name: str, parent: str) -> str:
    if parent == "extensions":
        return (
            f"{name} is an extension that only its own site understands; remove it if the job can do without"
        )
    guesses = get_close_matches(name, _RANKS.get(parent, ()), 1)
    return f"GRAM4 has no {name} in {parent}; " + (f"did you mean {guesses[0]}?" if guesses else "remove it")


def _members(report: Report, multi: Node) -> list[Node]:
    """Return each job of a multiJob, with the elements that it inherits."""
    jobs, shared = multi.all("job"), [each for each in multi.children if each.name != "job"]
    most = min(MAX_JOBS_PER_SUBMIT, MAX_ELEMENTS_READ // (1 + sum(each.weight() for each in shared)))
    if not 1 <= len(jobs) <= most:
        report.refuse(multi, f"this multiJob has {len(jobs):,} jobs; give it from 1 to {most:,}")
    if len(jobs) > 1:
        report.warn(multi, "the jobs of a multiJob are placed one by one, and need not run at the same time")
    members = []
    for job in jobs:
        own = {each.name for each in job.children}
        members.append(
            Node("job", job.line, children=job.children + [n for n in shared if n.name not in own])
        )
    inherited = {each for member in members for each in member.children}
    for each in shared:
        if each not in inherited and each.name not in _IGNORED:
            report.ignore(each, "every job has its own")
    return members


class _Job:
    def __init__(self, report: Report, node: Node) -> None:
        self._report = report
        self._node = node
        self._files = Files(report)  # This is replaced below if the job names a directory.
        directory = report.filled(node, "directory")
        if directory and directory.word.rstrip("/") == "${GLOBUS_LOCATION}":
            report.ignore(
                directory, "sites have no Globus, so the job gets a directory of its own", warn=True
            )
        elif directory:
            self._files = Files(report, self._path(directory, directory.word))

    def spec(self) -> JobSpec:
        self._transfers()
        executable = self._report.filled(self._node, "executable")
        if executable is None:
            self._report.refuse(self._node, "the job names no program; add an executable")
        kind = self._report.filled(self._node, "jobType")
        job_type = self._report.choice(kind, ("single", "multiple", "mpi", "condor")) if kind else "multiple"
        resources, cpu_minutes = self._resources(), self._number("maxCpuTime")
        spec = JobSpec(
            command=(self._program(executable), *(self._text(n, n.text) for n in self._node.all("argument"))),
            env=self._environment(),
            resources=resources,
            needs=replace(self._needs(), schedulers=("htcondor",) if job_type == "condor" else ()),
            limits={Limit.CPU_TIME: 60 * cpu_minutes} if cpu_minutes else {},
            launch=job_type == "mpi" or (job_type != "single" and resources.task_count > 1),
            stdin=self._stream("stdin"),
            stdout=self._stream("stdout"),
            stderr=self._stream("stderr"),
            hold=self._holds(),
        )
        return self._report.checked(self._node, self._files.apply(spec))

    def _word(self, name: str) -> str | None:
        node = self._report.filled(self._node, name)
        return node.word if node else None

    def _number(self, name: str, least: int = 0) -> int | None:
        """A limit of 0 means no limit, and gives None."""
        node = self._report.filled(self._node, name)
        return (self._report.whole(node, least, MAX_COUNT) or None) if node else None

    def _resources(self) -> Resources:
        tasks, nodes = self._number("count", 1), self._number("hostCount", 1)
        minutes = min(filter(None, map(self._number, ("maxWallTime", "maxTime"))), default=None)
        least, most = self._number("minMemory"), self._number("maxMemory")
        if least and most and most < least:
            self._report.refuse(self._node.part("maxMemory"), "maxMemory is below minMemory; swap them")
        each = most or least
        return Resources(
            nodes=nodes,
            tasks=tasks,
            memory_total=each and each * MIB * (tasks or nodes or 1),
            walltime_s=minutes and 60 * minutes,
        )

    def _needs(self) -> Needs:
        user = self._report.filled(self._node, "localUserId")
        return Needs(
            queue=self._word("queue"),
            account=self._word("project"),
            requires=f"user == {self._report.literal(user)}" if user else None,
        )

    def _holds(self) -> bool:
        node = self._report.filled(self._node, "holdState")
        if node is None:
            return False
        state = self._report.choice(node, ("StageIn", "Pending", "StageOut", "CleanUp"))
        if state == "StageOut":
            self._report.refuse(node, "a job can be held only before it starts; write Pending or remove this")
        if state == "CleanUp":
            self._report.ignore(node, "only the job's own directory is ever cleaned up", warn=True)
        return state != "CleanUp"

    def _program(self, node: Node) -> str:
        if _VARIABLE.search(node.word) and not _ANCHOR.match(node.word):
            return self._text(node, node.word)
        program = self._files.program(self._path(node, node.word))
        # Globus looks for a bare name in the job's directory. A private one starts empty, so PATH is used.
        return for_command(program if "/" in program or self._files.is_private else f"./{program}")

    def _environment(self) -> dict[str, str]:
        env: dict[str, str] = {}
        for node in self._node.all("environment"):
            self._report.define(env, node, node.part("name").word, self._text(node, node.part("value").text))
        if paths := [self._text(node, node.word) for node in self._node.all("libraryPath") if node.word]:
            env["LD_LIBRARY_PATH"] = ":".join(filter(None, (*paths, env.get("LD_LIBRARY_PATH"))))
        return env

    def _stream(self, name: str) -> Stream | None:
        node = self._report.filled(self._node, name)
        return self._files.stream(self._path(node, node.word), written=name != "stdin") if node else None

    def _transfers(self) -> None:
        for transfer in self._node.part("fileStageIn").all("transfer"):
            name = self._local(transfer.part("destinationUrl"))
            self._files.stage_in(transfer, Input(self._remote(transfer.part("sourceUrl")), name))
        for transfer in self._node.part("fileStageOut").all("transfer"):
            name = self._local(transfer.part("sourceUrl"))
            self._files.stage_out(name, self._remote(transfer.part("destinationUrl")), IfExists.OVERWRITE)
        for deletion in self._node.part("fileCleanUp").all("deletion"):
            file = deletion.part("file")
            if _is_remote(file.word) or not self._files.is_removed(self._path(file, _file_path(file.word))):
                self._report.ignore(deletion, "only the job's own directory is ever cleaned up", warn=True)

    def _local(self, node: Node) -> str:
        if _is_remote(node.word) or not node.word:
            self._report.refuse(node, f"{node.name} is the job's end of the transfer; write a file: URL")
        return self._files.name(node, self._path(node, _file_path(node.word)))

    def _remote(self, node: Node) -> str:
        if not _is_remote(node.word):
            self._report.warn(node, f"{node.name} is read as a path at the gateway, not at the site")
        return at_gateway(self._report, node, self._with_id(node, node.word))

    def _path(self, node: Node, text: str) -> str:
        if _is_remote(text):
            self._report.refuse(
                node, f"{node.name} takes a path; transfer a URL with fileStageIn or fileStageOut"
            )
        anchor = _ANCHOR.match(text)
        path = self._with_id(node, text[anchor.end() :] if anchor else text)
        if anchor and anchor[1] == "SCRATCH_DIR":
            return self._files.from_own_root(path)
        return f"~/{path}".rstrip("/") if anchor else path

    def _with_id(self, node: Node, text: str) -> str:
        text = text.replace("${GLOBUS_JOB_ID}", JOB_ID)
        if variable := _VARIABLE.search(text):
            self._report.refuse(node, f"{shown(variable[0])} cannot be filled in here; write its value")
        return text

    def _text(self, node: Node, text: str) -> str:
        """Fill in the Globus variables of an argument or of a variable's value."""
        if _ANCHOR.match(text) and not _VARIABLE.search(
            text.replace("${GLOBUS_JOB_ID}", "").partition("}")[2]
        ):
            return for_command(self._files.opened(self._path(node, text)))
        if "${GLOBUS_LOCATION}" in text:
            self._report.warn(node, "GLOBUS_LOCATION is taken from the environment that the site gives a job")
        filled = _VARIABLE.sub(lambda v: site_variable(_AT_SITE[v[1]]) if v[1] in _AT_SITE else v[0], text)
        return self._files.opened(self._with_id(node, filled))


def _is_remote(url: str) -> bool:
    return bool(SCHEME.match(url)) and "://" in url and not url.lower().startswith("file:")


def _file_path(url: str) -> str:
    """Accept both file://${HOME} and file:///${HOME}, since real files have both."""
    return re.sub(r"^file:(//)?", "", url, flags=re.IGNORECASE)
