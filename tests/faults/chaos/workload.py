"""The jobs of a run, and what each must produce."""

import random
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from broker.model.environments import Environment
from broker.model.indices import Indices
from broker.model.resources import Needs
from broker.model.spec import Array, Dependency, Input, JobSpec, Output
from broker.model.units import MIB
from tests.environments.samples import conda_package

SCRIPT = Path(__file__).with_name("job.sh").read_text()
LARGE = 6 * MIB  # This is thrice an SSH window, so that a cut after the first MiB finds `tar` at work.
REFERENCE = "reference"  # This data set is a directory of the user's at one site.
ENVIRONMENTS = 3
PROJECT_FILES = {"notes.txt": b"notes\n", "state.txt": b"state\n"}  # The job appends to the second.


class Kind(NamedTuple):
    share: float  # of all jobs
    most: int  # in one submission


MIX = {
    "packed": Kind(0.65, 100),
    "array": Kind(0.17, 16),
    "dependent": Kind(0.04, 6),  # Each job reads what the same index of an array wrote.
    "single": Kind(0.02, 1),
    "large": Kind(0.02, 1),
    "raced": Kind(0.01, 1),
    "project": Kind(0.02, 1),  # The job is given its whole directory, and changes a file of it.
    "environment": Kind(0.025, 6),
    "reference": Kind(0.025, 6),
    "publishing": Kind(0.005, 1),
    "consuming": Kind(0.015, 6),  # The jobs read the data set of a publishing job.
}


def prepare_inputs(inputs):
    """Make the conda channel and the files that name its packages."""
    for version in range(ENVIRONMENTS):
        conda_package(inputs / "channel", "stamp", str(version), {"bin/stamp": '#!/bin/sh\necho "$1"\n'})
        wanted = f"channels: [file://{inputs}/channel, nodefaults]\ndependencies: [stamp={version}]\n"
        (inputs / f"environment{version}.yml").write_text(wanted)


def reference_data():
    return random.Random(REFERENCE).randbytes(300)


@dataclass
class Batch:
    """A batch is one submission."""

    name: str
    kind: str
    size: int
    seconds: float = 0
    site: str | None = None
    names_output: bool = False
    parent: "Batch | None" = None
    id: str | None = None  # The id is set once the daemon has acknowledged the batch.
    edits: dict = field(default_factory=dict)  # The user has since appended these lines, by path.

    @property
    def is_array(self):
        return MIX[self.kind].most > 1

    @property
    def indices(self):
        return range(1, self.size + 1)

    def job_id(self, index):
        return f"{self.id}.{index}" if self.is_array else self.id

    def output(self, index):
        return f"{self.name}-{index}"

    def parent_index(self, index):
        return index if self.parent.is_array else 1

    def data(self):
        return random.Random(self.name).randbytes(LARGE if self.kind == "large" else 300)

    def expected(self, index):
        if self.parent:
            given = self.parent.expected(self.parent_index(index))
        else:
            given = reference_data() if self.kind == "reference" else self.data()
        return f"{self.output(index)}\n".encode() + given

    def own_files(self, inputs, results):
        """Return the user's files that the batch is given, with their contents at the submit."""
        if self.parent or self.kind == "reference":
            return {}
        project = PROJECT_FILES.items() if self.kind == "project" else ()
        return {inputs / self.name: self.data()} | {
            results / self.name / name: text for name, text in project
        }

    def spec(self, inputs, results, ledger):
        index = "{index}" if self.is_array else 1
        parent, output = self.parent, self.output(index)
        given, path = self._input(inputs, results, index)
        outputs = [Output(output)] if self.names_output or self.kind == "publishing" else []
        outputs += [Output("published/", f"data://{self.name}")] if self.kind == "publishing" else []
        environment = inputs / f"environment{random.Random(self.name).randrange(ENVIRONMENTS)}.yml"
        return JobSpec(
            command=("sh", "-c", SCRIPT, "job", str(ledger), f"{self.seconds:g}", path, output, self.kind),
            name=self.name,
            directory=str(results / self.name),
            inputs=(given, Input(".")) if self.kind == "project" else (given,),
            outputs=tuple(outputs) or None,
            array=Array(Indices.span(1, self.size)) if self.is_array else None,
            after=(Dependency(parent.id, by_index=parent.is_array),) if parent else (),
            environment=Environment("conda", str(environment)) if self.kind == "environment" else None,
            needs=Needs(
                sites=(self.site,) if self.site else (),
                pack=self.kind == "packed",
                race=2 if self.kind == "raced" else 1,
            ),
        )

    def _input(self, inputs, results, index):
        """Return the input, and the path at which the job reads it."""
        if self.kind in ("reference", "consuming"):
            name = self.parent.name if self.parent else REFERENCE
            return Input(f"data://{name}"), f"{name}/input"
        source = results / self.parent.name / self.parent.output(index) if self.parent else inputs / self.name
        return Input(str(source), "input"), "input"


def plan(jobs, sites, rng):
    """Return submissions of exactly so many jobs, with each kind spread evenly over the run."""
    batches, made = [], dict.fromkeys(MIX, 0)
    while left := jobs - sum(made.values()):
        kind = min(MIX, key=lambda kind: made[kind] / MIX[kind].share)
        size = min(rng.randint(1, MIX[kind].most), left, max(jobs // 10, 1))
        parent = None
        if kind == "dependent":
            parent = next(batch for batch in reversed(batches) if batch.is_array)
            size = min(size, parent.size)
        elif kind == "consuming":
            parent = next(batch for batch in reversed(batches) if batch.kind == "publishing")
        batches.append(
            Batch(
                name=f"{kind}{len(batches)}",
                kind=kind,
                size=size,
                seconds=rng.choice((0, 0, 0.2, 1) if kind == "packed" else (0, 1, 2, 5)),
                # Left to itself, the daemon would spare the slowest scheduler.
                site=rng.choice(sites) if kind != "raced" and rng.random() < 0.5 else None,
                names_output=kind != "project" and rng.random() < 0.5,
                parent=parent,
            )
        )
        made[kind] += size
    return batches
