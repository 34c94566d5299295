"""Read GridWay's DAG files, which use the core of DAGMan's language with job templates as nodes."""

import re
from collections.abc import Callable
from graphlib import CycleError, TopologicalSorter
from itertools import islice, pairwise
from posixpath import dirname, join, normpath

from msgspec import Struct
from msgspec.structs import replace

from broker.formats import gridway
from broker.formats.draft import Outcome, TextReport, ignored, suggestion
from broker.formats.option_values import integer, retries
from broker.formats.reading import Fate, Options, Reading, check_size, decode
from broker.model.errors import InvalidError
from broker.model.spec import Dependency, JobSpec, Workplace

MAX_STATEMENTS = 250_000
MAX_NODES = 50_000
MAX_EDGES = 500_000


class _Node(Struct):
    name: str
    line: int
    spec: JobSpec | None  # A node that is marked as DONE has None.
    parents: dict[str, int] = {}  # This maps each parent to the line that names it.
    scripts: dict[str, JobSpec] = {}  # The keys are PRE and POST.


def recognises(text: str) -> bool:
    lines = [line.split(None, 3) for line in gridway.first_statements(text)]
    keywords = [words[0].upper() for words in lines]
    has_job = any(keyword == "JOB" and len(words) > 2 for keyword, words in zip(keywords, lines, strict=True))
    return has_job and 2 * sum(keyword in _STATEMENTS for keyword in keywords) >= len(lines)


def read(text: str, path: str, options: Options, include: Callable[[str], bytes]) -> Reading:
    graph = _Graph(TextReport(path), options, include)
    lines = list(islice(gridway.statements(text), MAX_STATEMENTS + 1))
    if len(lines) > MAX_STATEMENTS:
        raise graph.report.refusal(lines[-1][0], f"a DAG holds at most {MAX_STATEMENTS:,} statements")
    for number, line in sorted(lines, key=lambda each: each[1][:3].upper() != "JOB"):
        first, *words = re.sub(r"\s#.*", "", line).split()
        keyword = first.upper()
        with graph.report.at(number, keyword):
            if keyword not in _STATEMENTS:
                advice = suggestion(keyword, _STATEMENTS, f"use {', '.join(_STATEMENTS)}")
                raise InvalidError(f"this statement cannot be honoured; {advice}")
            graph.report.record(keyword, _STATEMENTS[keyword](graph, words, number))
    return graph.report.reading("DAG", graph.jobs())


class _Graph:
    def __init__(self, report: TextReport, options: Options, include: Callable[[str], bytes]) -> None:
        self.report, self._options, self._include = report, options, include
        self._nodes: dict[str, _Node] = {}
        self._templates: dict[str, JobSpec] = {}
        self._edges = 0

    def add_job(self, words: list[str], line: int) -> Outcome | None:
        match = re.fullmatch(r"(\S+) (\S+)(?: DIR (\S+))?( DONE)?", " ".join(words), re.IGNORECASE)
        if not match:
            raise InvalidError("write JOB NAME TEMPLATE [DIR DIRECTORY] [DONE]")
        name, template, directory, done = match.groups("")
        if name.lower() in self._nodes:
            raise InvalidError(
                f"{name} is already a job, from line {self._nodes[name.lower()].line}; rename one"
            )
        if len(self._nodes) >= MAX_NODES:
            raise InvalidError(f"a DAG holds at most {MAX_NODES:,} jobs; use arrays")
        spec = None if done else replace(self._template(self._beside(join(directory, template))), name=name)
        self._nodes[name.lower()] = _Node(name, line, spec)
        return ignored(f"{name} is marked as done") if done else None

    def add_edges(self, words: list[str], line: int) -> None:
        names = [word.lower() for word in words]
        if names.count("child") != 1 or "child" in (names[0], names[-1]):
            raise InvalidError("write PARENT NAME... CHILD NAME...")
        at = names.index("child")
        self._edges += at * (len(names) - at - 1)
        if self._edges > MAX_EDGES:
            raise InvalidError(
                f"a DAG holds at most {MAX_EDGES:,} dependencies; put one job between the two sets"
            )
        for parent in words[:at]:
            self._node(parent)
        for child in words[at + 1 :]:
            self._node(child).parents |= dict.fromkeys(names[:at], line)

    def add_script(self, words: list[str], line: int) -> Outcome:
        if len(words) < 3 or words[0].upper() not in ("PRE", "POST"):
            raise InvalidError("write SCRIPT PRE NAME COMMAND... or SCRIPT POST NAME COMMAND...")
        when, name, program, *arguments = words[0].upper(), *words[1:]
        if when in self._node(name).scripts:
            raise InvalidError(f"{name} has a {when} script already; merge the two")
        values = {"$JOB": name, "$RETURN": "0"}  # A POST script runs only after a success.
        path = self._beside(program)
        command = (
            path if "/" in path else f"./{path}",
            *(values.get(each.upper(), each) for each in arguments),
        )
        self._node(name).scripts[when] = JobSpec(
            command, name=f"{name}.{when.lower()}", workplace=Workplace.IN_PLACE
        )
        return Outcome(Fate.USED, "a job of its own, run in place on a site that shares this directory")

    def set_retries(self, words: list[str], line: int) -> None:
        self._change(words, "RETRY", "retries", retries)

    def set_priority(self, words: list[str], line: int) -> None:
        self._change(words, "PRIORITY", "priority", integer)

    def jobs(self) -> list[JobSpec]:
        """List parents first. A node's scripts and its job form a chain, for whose end its children wait."""
        jobs: list[JobSpec] = []
        ends: dict[str, Dependency] = {}
        for key in self._order():
            node = self._nodes[key]
            if node.spec is None:
                continue
            after = tuple(ends[parent] for parent in node.parents if parent in ends)
            for step in filter(None, (node.scripts.get("PRE"), node.spec, node.scripts.get("POST"))):
                jobs.append(replace(step, after=step.after + after))
                after = (Dependency(sibling=len(jobs) - 1),)
            ends[key] = after[0]
        if not jobs:
            raise self.report.refusal(1, "the DAG has no job left to run; add one, or remove a DONE")
        return jobs

    def _order(self) -> list[str]:
        sorter = TopologicalSorter(dict.fromkeys(self._nodes, ()))
        for key, node in self._nodes.items():
            sorter.add(key, *node.parents)
        try:
            return list(sorter.static_order())
        except CycleError as error:
            cycle = error.args[1]
            line = max(self._nodes[child].parents[parent] for parent, child in pairwise(cycle))
            names = " -> ".join(self._nodes[key].name for key in cycle)
            raise self.report.refusal(
                line, f"the jobs {names} wait for each other; remove a dependency"
            ) from None

    def _change(self, words: list[str], keyword: str, field: str, parse: Callable[[str], int]) -> None:
        if len(words) != 2:
            raise InvalidError(f"write {keyword} NAME NUMBER")
        node, value = self._node(words[0]), parse(words[1])
        node.spec = node.spec and replace(node.spec, **{field: value})

    def _node(self, name: str) -> _Node:
        if name.lower() not in self._nodes:
            raise InvalidError(f"no JOB line names {name}; add one, or correct the name")
        return self._nodes[name.lower()]

    def _beside(self, path: str) -> str:
        return normpath(join(dirname(self.report.path), path))

    def _template(self, path: str) -> JobSpec:
        if path not in self._templates:
            data = self._include(path)
            check_size(data, path)
            reading = gridway.read(decode(data, "utf-8-sig", path), path, self._options, self._include)
            for element in reading.elements:
                self.report.record(
                    f"{path}:{element.line} {element.name}", Outcome(element.fate, element.detail)
                )
            for warning in reading.warnings:
                self.report.warn(f"{path}:{warning.line}: {warning.message}")
            self._templates[path] = reading.jobs[0]
        return self._templates[path]


_STATEMENTS: dict[str, Callable[[_Graph, list[str], int], Outcome | None]] = {
    "JOB": _Graph.add_job,
    "PARENT": _Graph.add_edges,
    "SCRIPT": _Graph.add_script,
    "RETRY": _Graph.set_retries,
    "PRIORITY": _Graph.set_priority,
    "DOT": lambda graph, words, line: ignored("no drawing is made"),
}
