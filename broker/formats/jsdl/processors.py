"""Work out nodes, tasks and CPUs from JSDL's three count ranges and an SPMDApplication."""

from typing import NoReturn

from broker.formats.jsdl.ranges import UNBOUNDED, Range, read_range
from broker.formats.xml_report import MAX_COUNT, Node, Report
from broker.model.resources import Resources

_MOST_CPUS_PER_HOST = 4096  # The search for counts that agree stops here.


class Processors:
    def __init__(self, report: Report, resources: Node) -> None:
        self._report = report
        self._node = resources
        self._hosts = read_range(report, resources, "TotalResourceCount")
        self._per_host = read_range(report, resources, "IndividualCPUCount")
        self._total = read_range(report, resources, "TotalCPUCount")

    def plain(self) -> Resources:
        """Give the job one task for each CPU, and the fewest CPUs that the ranges allow."""
        if self._per_host is None:
            nodes = self._least(self._hosts, 1) if self._hosts else None
            return Resources(nodes=nodes, tasks=self._least(self._total, nodes or 1) if self._total else None)
        hosts, total = (each or Range(self._node, ((1, UNBOUNDED),)) for each in (self._hosts, self._total))
        fewest = self._least(total, 1)
        first = self._least(self._per_host, 1)
        for per_host in (self._per_host.amount or first, *range(first, _MOST_CPUS_PER_HOST + 1)):
            nodes = hosts.least(_ceil(fewest, per_host))
            if nodes and per_host in self._per_host and nodes * per_host in total:
                return Resources(nodes=nodes, tasks_per_node=per_host)
        return self._contradiction()

    def parallel(self, spmd: Node) -> tuple[Resources, int | None]:
        """Return the resources of an SPMD job, and its threads for each process if it gives them."""
        tasks = self._count(spmd, "NumberOfProcesses", "actualtotalcpucount")
        per_node = self._count(spmd, "ProcessesPerHost")
        threads = self._count(spmd, "ThreadsPerProcess", "actualindividualcpucount")
        if tasks is None:
            given = self.plain()
            on_nodes = per_node * given.nodes if per_node and given.nodes and not self._total else None
            tasks = on_nodes or (given.total_cpus or 0) // (threads or 1) or per_node or 1
        nodes = self._nodes(tasks, per_node, threads or 1)
        on_one = min(per_node or _ceil(tasks, nodes or 1), tasks)
        cpus = threads or 1
        cpus = _ceil(self._least(self._per_host, on_one * cpus), on_one)
        cpus = _ceil(self._least(self._total, tasks * cpus), tasks)
        if self._total and tasks * cpus not in self._total:
            self._report.warn(self._total.node, f"the job gets {tasks * cpus} CPUs, {cpus} for each process")
        if threads is None and self._report.boolean(
            spmd.part("ThreadsPerProcess"), "actualindividualcpucount"
        ):
            threads = on_one * cpus
        cpus_per_task = cpus if threads or cpus > 1 else None
        return Resources(nodes, tasks, per_node, cpus_per_task), threads

    def _nodes(self, tasks: int, per_node: int | None, threads: int) -> int | None:
        if self._per_host and not per_node:
            size = self._per_host.ceiling if self._hosts else self._per_host.amount
            needed = _ceil(tasks, max((size or UNBOUNDED) // threads, 1))
        elif self._hosts:
            needed = _ceil(tasks, per_node or tasks)
        else:
            return None
        nodes = self._least(self._hosts, needed)
        if nodes > tasks:
            self._contradiction()
        return nodes

    def _count(self, spmd: Node, name: str, actual: str | None = None) -> int | None:
        node = spmd.one(name)
        if node is None:
            return None
        is_actual, is_nil = (
            bool(actual) and self._report.boolean(node, actual),
            self._report.boolean(node, "nil"),
        )
        if node.word or not (is_actual or is_nil):
            if is_actual or is_nil:
                self._report.refuse(
                    node, f"{name} has a number but is also left to the site; keep one of the two"
                )
            return self._report.whole(node, 1, MAX_COUNT)
        if not is_nil:
            self._report.tolerate(node, f"{name} is empty", 'add xsi:nil="true"')
        return None

    def _least(self, allowed: Range | None, needed: int) -> int:
        return (
            (allowed.least(max(needed, allowed.floor or 1)) or self._contradiction()) if allowed else needed
        )

    def _contradiction(self) -> NoReturn:
        stated = [each.node for each in (self._per_host, self._total, self._hosts) if each]
        self._report.refuse(
            stated[0],
            f"no layout of the job's processes agrees with {' and '.join(node.name for node in stated)}; "
            "the total must be the hosts times the CPUs on each, and hold every process",
        )


def _ceil(total: int, parts: int) -> int:
    return -(-total // parts)
