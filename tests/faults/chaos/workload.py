"""The jobs of a run, and what each must produce."""

import random
from dataclasses import dataclass
from pathlib import Path

from broker.model.indices import Indices
from broker.model.resources import Needs
from broker.model.spec import Array, Dependency, Input, JobSpec, Output
from broker.model.units import MIB

SCRIPT = Path(__file__).with_name("job.sh").read_text()
LARGE = 6 * MIB  # thrice an SSH window, so that a cut after the first MiB finds `tar` at work

# A kind's share of the jobs, and the most jobs in one of its submissions.
MIX = {
    "packed": (0.84, 100),
    "array": (0.08, 16),
    "dependent": (0.03, 6),
    "single": (0.02, 1),
    "large": (0.02, 1),
    "raced": (0.01, 1),
}


@dataclass
class Batch:
    """One submission. A dependent one reads, index by index, what its parent wrote."""

    name: str
    kind: str
    size: int
    seconds: float = 0
    site: str | None = None
    names_output: bool = False
    parent: "Batch | None" = None
    id: str | None = None  # once the daemon has acknowledged it

    @property
    def is_array(self):
        return MIX[self.kind][1] > 1

    @property
    def indices(self):
        return range(1, self.size + 1)

    def job_id(self, index):
        return f"{self.id}.{index}" if self.is_array else self.id

    def output(self, index):
        return f"{self.name}-{index}"

    def data(self):
        return random.Random(self.name).randbytes(LARGE if self.kind == "large" else 300)

    def expected(self, index):
        given = self.parent.expected(index) if self.parent else self.data()
        return f"{self.output(index)}\n".encode() + given

    def spec(self, inputs, results, ledger):
        index = "{index}" if self.is_array else 1
        parent, output = self.parent, self.output(index)
        source = results / parent.name / parent.output(index) if parent else inputs / self.name
        return JobSpec(
            command=("sh", "-c", SCRIPT, "job", str(ledger), f"{self.seconds:g}", "input", output),
            name=self.name,
            directory=str(results / self.name),
            inputs=(Input(str(source), "input"),),
            outputs=(Output(output),) if self.names_output else None,
            array=Array(Indices.span(1, self.size)) if self.is_array else None,
            after=(Dependency(parent.id, by_index=True),) if parent else (),
            needs=Needs(
                sites=(self.site,) if self.site else (),
                pack=self.kind == "packed",
                race=2 if self.kind == "raced" else 1,
            ),
        )


def plan(jobs, sites, rng):
    """Submissions of exactly so many jobs, with each kind spread evenly over the run."""
    batches, made = [], dict.fromkeys(MIX, 0)
    while left := jobs - sum(made.values()):
        kind = min(MIX, key=lambda kind: made[kind] / MIX[kind][0])
        size = min(rng.randint(1, MIX[kind][1]), left, max(jobs // 10, 1))
        parent = None
        if kind == "dependent":
            parent = next(batch for batch in reversed(batches) if batch.is_array)
            size = min(size, parent.size)
        batches.append(
            Batch(
                name=f"{kind}{len(batches)}",
                kind=kind,
                size=size,
                seconds=rng.choice((0, 0, 0.2, 1) if kind == "packed" else (0, 1, 2, 5)),
                # Left to itself, the daemon would spare the slowest scheduler.
                site=rng.choice(sites) if kind != "raced" and rng.random() < 0.5 else None,
                names_output=rng.random() < 0.5,
                parent=parent,
            )
        )
        made[kind] += size
    return batches
