"""Read an RSL file as one job, or as one for each member of a multi-request."""

import re
from collections.abc import Callable, Iterator

from broker.formats.draft import TextReport, ignored
from broker.formats.reading import Options, Reading, with_unix_line_ends
from broker.formats.rsl.attributes import ATTRIBUTES, ONLY_XRSL, SELECTORS, build
from broker.formats.rsl.clauses import Clause
from broker.formats.rsl.substitution import Scope, Substituter, outermost_scope
from broker.formats.rsl.syntax import Group, Relation, parse, skip_space
from broker.model.errors import InvalidError

MAX_JOBS = 10_000

_FIRST_ATTRIBUTE = re.compile(r"""(\(?)\s*["']?(\w+)["']?\s*=""")
_COST_OF_A_VALUE = 64  # Each value costs this many characters of the budget, even if it is empty.


def recognises(text: str) -> bool:
    at = skip_space(text)
    if text.startswith(("&", "+", "|"), at):
        return text.startswith("(", skip_space(text, at + 1))
    first = _FIRST_ATTRIBUTE.match(text, at)
    return bool(first and first[1] and first[2].lower().replace("_", "") in ATTRIBUTES) or text.startswith(
        "(*"
    )


def read(text: str, path: str, options: Options, include: Callable[[str], bytes]) -> Reading:
    report = TextReport(path)
    tree = parse(with_unix_line_ends(text), path)
    requests = list(_Walk(report, options).requests(tree, outermost_scope(), []))
    is_xrsl = path.lower().endswith(".xrsl") or any(c.key in ONLY_XRSL for _, each in requests for c in each)
    jobs = [build(clauses, line, is_xrsl, report, options) for line, clauses in requests]
    return report.reading("xRSL" if is_xrsl else "RSL", jobs)


class _Walk:
    def __init__(self, report: TextReport, options: Options) -> None:
        self._report, self._options = report, options
        self._substituter = Substituter(report)
        self._jobs = 0

    def requests(
        self, node: Group | Relation, outer: Scope, inherited: list[Clause]
    ) -> Iterator[tuple[int, list[Clause]]]:
        """Yield each job's line and clauses. Clauses beside a `+` apply to all of its members."""
        scope, clauses, members = outer.new_child(), list(inherited), list[Group | Relation]()
        self._gather(node, scope, clauses, members)
        for member in members:
            if isinstance(member, Relation) and member.key == "rslsubstitution":
                self._gather(member, scope, [], [])
            else:
                yield from self.requests(member, scope, clauses)
        if not members:
            self._jobs += 1
            with self._report.at(node.line):
                self._substituter.spend(sum(_cost(clause) for clause in inherited))
                if self._jobs > MAX_JOBS:
                    raise InvalidError(f"a multi-request holds at most {MAX_JOBS:,} jobs; use an array")
            yield node.line, clauses

    def _gather(
        self, node: Group | Relation, scope: Scope, clauses: list[Clause], members: list[Group | Relation]
    ) -> None:
        if isinstance(node, Relation):
            clauses += self._clause(node, scope)
        elif node.operator == "+":
            if members:
                raise self._report.refusal(node.line, "a job cannot be two multi-requests; merge them")
            members += node.members
        elif node.operator == "|":
            self._choose(node, scope, clauses, members)
        else:
            if not node.operator:
                self._lenient(node.line, "these clauses have no operator before them; start them with &")
            for member in node.members:
                self._gather(member, scope, clauses, members)

    def _clause(self, relation: Relation, scope: Scope) -> list[Clause]:
        with self._report.at(relation.line, relation.name):
            if relation.key == "rslsubstitution":
                self._substituter.define(relation, scope)
                self._report.record(relation.name)
                return []
            values = self._substituter.fill(relation.values, scope)
            return [Clause(relation.line, relation.name, relation.key, relation.operator, values)]

    def _choose(
        self, group: Group, scope: Scope, clauses: list[Clause], members: list[Group | Relation]
    ) -> None:
        """A choice of places goes to the matcher. Any other choice takes its first alternative."""
        places = [each for each in group.members if isinstance(each, Relation) and each.key in SELECTORS]
        if len(places) == len(group.members):
            first, *others = (clause for place in places for clause in self._clause(place, scope))
            clauses.append(first._replace(alternatives=tuple(others)))
            return
        self._gather(group.members[0], scope, clauses, members)
        for other in group.members[1:]:
            with self._report.at(other.line):
                self._report.warn("of the alternatives after |, only the first is tried")
                name = other.name if isinstance(other, Relation) else other.operator
                self._report.record(name, ignored("an earlier alternative is used"))

    def _lenient(self, line: int, problem: str) -> None:
        with self._report.at(line):
            if self._options.strict:
                raise InvalidError(problem)
            self._report.warn(problem)


def _cost(clause: Clause) -> int:
    return sum(_COST_OF_A_VALUE * (1 + len(each.values)) + len(str(each.values)) for each in clause.choices)
