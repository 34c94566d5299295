import random
from pathlib import Path

import pytest
from lxml import etree

from broker.formats.jsdl import write
from broker.formats.jsdl.extension import FIELDS
from broker.model.errors import InvalidError
from broker.model.indices import Indices
from broker.model.resources import Needs, Resources
from broker.model.spec import (
    Array,
    Dependency,
    Fact,
    IfExists,
    Input,
    JobSpec,
    Limit,
    Notice,
    Output,
    Stream,
    Workplace,
)
from broker.model.validation import validate
from tests.formats.jsdl_documents import EVERYTHING, expanded, needs_corpus, read, schema_errors

AWKWARD = [
    *" \t\n\r\x01\x7f\ufffe<>&\"'%#?:/~{[\\é😀",
    "]]>",
    "null",
    "$(id)",
    "..",
    "%41",
    "http://",
    "file:",
]


class Generator(random.Random):
    def text(self):
        if self.random() < 0.5:
            return self.choice(["a", "b.txt", "dir/c", "/abs/d", "~/e", "sftp://me:pw@host/f", "{index}"])
        return "".join(self.choices([*AWKWARD, "x", "y"], k=self.randint(1, 4)))

    def texts(self):
        return tuple(self.text() for _ in range(self.randint(1, 3)))

    def count(self):
        return self.choice([1, 2, 3, 8, 2**31 - 1])

    def flag(self):
        return self.random() < 0.5

    def some(self, **makers):
        return {name: make() for name, make in makers.items() if self.random() < 0.3}

    def several(self, make):
        return lambda: tuple(make() for _ in range(self.randint(0, 2)))

    def one_of(self, choices):
        return lambda: self.choice(list(choices))

    def table(self, key, value):
        return lambda: {key(): value() for _ in range(2)}

    def resources(self):
        counts = ("nodes", "tasks", "tasks_per_node", "cpus_per_task", "gpus_per_node", "walltime_s")
        sizes = dict.fromkeys(("memory_per_node", "memory_total"), self.one_of([1, 2**32, 2**62 - 1]))
        others = {"gpu_type": self.text, "exclusive": self.flag, "features": self.texts}
        return Resources(**self.some(**dict.fromkeys(counts, self.count), **sizes, **others))

    def needs(self):
        lists = dict.fromkeys(("sites", "hosts", "software", "schedulers", "submit_args"), self.texts)
        words = dict.fromkeys(("queue", "account", "qos", "reservation"), self.text)
        expressions = dict.fromkeys(("requires", "rank"), self.one_of(["cpus < 4 && a", '"x" == os ']))
        kinds = {
            "arch": self.one_of(["x86_64", "x86", "aarch64"]),
            "os": self.one_of(["linux", "sunos", "new"]),
        }
        return Needs(**self.some(**lists, **words, **expressions, **kinds))

    def input(self):
        origin = {"source": self.text()} if self.random() < 0.8 else {"text": self.text(), "name": "inline"}
        return Input(**origin | self.some(name=self.text, is_pattern=self.flag, executable=self.flag))

    def output(self):
        rest = self.some(
            target=self.text, is_pattern=self.flag, if_exists=self.one_of(IfExists), optional=self.flag
        )
        return Output(self.text(), **rest)

    def spec(self):
        variable = self.one_of(["A", "b_1", "OMP_NUM_THREADS"])
        fields = self.some(
            **dict.fromkeys(("directory", "name", "workdir"), self.text),
            **dict.fromkeys(("launch", "join_streams", "hold"), self.flag),
            **dict.fromkeys(
                ("stdin", "stdout", "stderr"), lambda: Stream(self.text(), self.flag(), self.flag())
            ),
            **dict.fromkeys(("aliases", "fallback_aliases"), self.table(variable, self.one_of(Fact))),
            **dict.fromkeys(("begin", "deadline"), lambda: self.random() * 2e9),
            **dict.fromkeys(("priority", "retries"), self.one_of([1, 100])),
            env=self.table(variable, self.text),
            limits=self.table(self.one_of(Limit), self.one_of([0, 7, 2**62])),
            labels=self.table(self.one_of(["description", "annotation", "<"]), self.text),
            workplace=self.one_of(Workplace),
            inputs=self.several(self.input),
            outputs=self.several(self.output),
            array=lambda: Array(Indices.parse("2,9"), 1, None, ("c",), ((self.text(),), ("",))),
            after=self.several(lambda: Dependency("12", any_end=self.flag())),
            notice=lambda: Notice(self.texts(), on_start=True),
        )
        command = self.texts() if self.random() < 0.9 else ()
        return JobSpec(command, resources=self.resources(), needs=self.needs(), **fields)


def valid_specs(seed, count):
    generator = Generator(seed)
    while count:
        try:
            validate(spec := generator.spec())
        except InvalidError:
            continue
        count -= 1
        yield spec


def test_any_job_reads_back_the_same():
    for spec in valid_specs(1, 400):
        assert read(write(spec), strict=True).jobs == [spec]


@needs_corpus
def test_what_is_written_is_valid_against_the_schemas():
    for spec in valid_specs(2, 300):
        assert schema_errors(write(spec).encode()) == []


def own_elements(spec):
    return [
        etree.QName(each).localname
        for each in etree.fromstring(write(spec).encode()).iter("{urn:broker:jsdl:1}*")
    ]


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        (read(EVERYTHING).jobs[0], ["GpusPerNode", "Software", "Requires"]),
        (JobSpec(("a",), resources=Resources(tasks=8, tasks_per_node=4), launch=True), []),
        (JobSpec(("a",), workplace=Workplace.SITE_DIR, workdir="runs"), []),
        (JobSpec(("a", "two\nlines")), ["Command"]),
    ],
)
def test_our_own_elements_carry_only_what_the_standard_cannot(spec, expected):
    assert own_elements(spec) == expected


MANUAL = (Path(__file__).parents[3] / "docs" / "jsdl.md").read_text()


def test_the_manual_names_each_of_our_elements():
    assert [name for name in FIELDS if f"`{name}`" not in MANUAL] == []


def test_the_examples_of_the_manual():
    examples = [part.partition("```")[0] for part in MANUAL.split("```xml\n")[1:]]
    whole, *sweeps, gram = examples
    swept = [whole.replace("</JobDefinition>", f"{each}</JobDefinition>") for each in sweeps]
    assert [len(expanded(read(each, strict=True))) for each in (whole, *swept, gram)] == [1, 50, 1]
