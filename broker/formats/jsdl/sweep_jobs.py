"""Turn a parameter sweep into one array if placeholders can express it, and otherwise into single jobs."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain, combinations

from msgspec.structs import replace

from broker.formats.jsdl.document import Document
from broker.formats.jsdl.file_sweep import Templates
from broker.formats.jsdl.job import read_job
from broker.formats.jsdl.sweep import Slot, SweepReader
from broker.formats.reading import FormatError
from broker.formats.xml_report import MAX_ELEMENTS_READ, Node, Report
from broker.model.ids import JobId
from broker.model.indices import MAX_ARRAY_SIZE, Indices
from broker.model.placeholders import INDEX, expand
from broker.model.spec import Array, JobSpec
from broker.model.views import MAX_JOBS_PER_SUBMIT

MAX_CELLS = 5_000_000  # This limits the jobs times the parameters.
MAX_CHARACTERS = 64 * 1024 * 1024  # This limits the sum over all values of all jobs.
MAX_CHARACTERS_VARIED = 1024**3  # This limits the jobs times the texts that the values go into.

_LETTERS = re.compile(r"\w++(?!:)")  # A URL's scheme does not match.

Row = tuple[str, ...]


def swept_jobs(report: Report, document: Document, include: Callable[[str], bytes]) -> list[JobSpec]:
    templates = Templates(report, document.root, include)
    table = _Table(report, document, templates)
    array = None if templates.sweeps else table.as_array()
    jobs = [array] if array else table.one_by_one()
    templates.warn_of_unseen()
    return jobs


class _Table:
    """The table has a column for each text that varies, and a row for each job."""

    def __init__(self, report: Report, document: Document, templates: Templates) -> None:
        self._templates = templates
        self._report = report
        self._node = document.root.part("Sweep")
        self._description = document.root.part("JobDescription")
        self._sweeps = SweepReader(report, document).sweeps(document.root)
        self._size = sum(sweep.size for sweep in self._sweeps)
        slots = dict.fromkeys(slot for sweep in self._sweeps for slot in sweep.slots())
        self._originals = {slot: slot.whole_text for slot in slots}
        self._whole_texts = {slot[:2]: slot.whole_text for slot in slots}
        # This keeps earlier positions valid.
        self._from_the_right = sorted(slots, key=lambda slot: -slot.start)
        self._check(self._size, MAX_ARRAY_SIZE, "jobs")
        self._check(self._size * len(slots), MAX_CELLS, "values (jobs times parameters)")
        varied = self._size * sum(map(len, self._whole_texts.values()))
        self._check(varied, MAX_CHARACTERS_VARIED, "characters in the texts that it varies")
        self._weight = self._description.weight() + sum(each.weight() for each in templates.sweeps)
        self._jobs_read = 0
        self._warned: set[int | None] = set()

    def one_by_one(self) -> list[JobSpec]:
        most = min(MAX_JOBS_PER_SUBMIT, MAX_ELEMENTS_READ // self._weight)
        self._check(self._size, most, "jobs that differ in more than names, arguments, variables and paths")
        return [self._job(number, values) for number, (values, _) in enumerate(self._rows(), 1)]

    def as_array(self) -> JobSpec | None:
        """Read the description once with placeholders, and use that only if sample jobs read singly agree."""
        slots = list(self._originals)
        if self._size == 1 or any(one.overlaps(other) for one, other in combinations(slots, 2)):
            return None
        rows = [tuple(row.values()) for _, row in self._rows()]
        placeholders, array = _columns(rows)
        try:
            template = self._read(Report(self._report.path), dict(zip(slots, placeholders, strict=True)))
        except FormatError:
            return None
        samples = list(self._sample_rows(slots, rows))
        if template.array or len(samples) * self._weight > MAX_ELEMENTS_READ:
            return None
        spec = replace(template, array=array)
        for number in samples:
            single = self._job(number, dict(zip(slots, rows[number - 1], strict=True)))
            if expand(spec, JobId(0, number)) != expand(single, JobId(0, number)):
                return None
        return self._report.checked(self._node, spec)

    def _sample_rows(self, slots: list[Slot], rows: Sequence[Row]) -> Iterator[int]:
        """Yield the number of one row of each kind.

        How a text is read depends on its punctuation, and on whether another text names the same file.
        """
        fixed = {_file_name(n.text) for n in self._description.walk() if (n, None) not in self._whole_texts}
        seen: set[object] = set()
        for number, row in enumerate(rows, 1):
            names = list(map(_file_name, self._texts(dict(zip(slots, row, strict=True))).values()))
            last = {name: at for at, name in enumerate(names)}
            kinds: set[object] = {
                (at, "w" if cell.isalnum() else _LETTERS.sub("w", cell)) for at, cell in enumerate(row)
            }
            kinds.add(tuple(name if name in fixed else last[name] for name in names))
            if not kinds <= seen:
                seen |= kinds
                yield number

    def _rows(self) -> Iterator[tuple[dict[Slot, str], dict[Slot, str]]]:
        """For each job, yield the values that it changes, and its whole row."""
        unchanged = {slot: text[slot.start : slot.end] for slot, text in self._originals.items()}
        characters = 0
        for values in chain.from_iterable(self._sweeps):
            row = unchanged | values
            characters += sum(map(len, row.values()))
            self._check(characters, MAX_CHARACTERS, "characters of values")
            yield values, row

    def _job(self, number: int, values: dict[Slot, str]) -> JobSpec:
        """Only the first job sets the elements' fates. Later ones add warnings about other lines."""
        report = Report(self._report.path, self._report.strict) if self._jobs_read else self._report
        self._jobs_read += 1
        try:
            spec = self._read(report, values)
        except FormatError as error:
            raise FormatError(
                error.path, error.line, f"in job {number} of the sweep, {error.problem}"
            ) from None
        if report is not self._report:
            self._report.warnings += [each for each in report.warnings if each.line not in self._warned]
        self._warned.update(each.line for each in report.warnings)
        return spec

    def _read(self, report: Report, values: dict[Slot, str]) -> JobSpec:
        for (node, attribute), text in self._texts(values).items():
            if attribute:
                node.attributes[attribute] = text
            else:
                node.text = text
        tokens = {slot.node: value for slot, value in values.items()}
        return read_job(report, self._description, partial(self._templates.fill, tokens))

    def _texts(self, values: dict[Slot, str]) -> dict[tuple[Node, str | None], str]:
        texts = self._whole_texts.copy()
        for slot in self._from_the_right:
            if slot in values:
                text = texts[slot[:2]]
                texts[slot[:2]] = text[: slot.start] + values[slot] + text[slot.end :]
        return texts

    def _check(self, count: int, most: int, what: str) -> None:
        if count > most:
            amount = f"{count:,}" if count < 10**30 else "countless"
            self._report.refuse(
                self._node, f"the sweep has {amount} {what}, and the limit is {most:,}; split it"
            )


def _columns(rows: Sequence[Row]) -> tuple[list[str], Array]:
    """Give each column a placeholder. Equal columns share one, and one that counts from 1 is the index."""
    names: dict[Row, str] = {}
    placeholders = []
    for column in zip(*rows, strict=True):
        if all(cell == str(number) for number, cell in enumerate(column, 1)):
            placeholders.append(INDEX)
        else:
            placeholders.append("{" + names.setdefault(column, f"sweep.{len(names) + 1}") + "}")
    kept = tuple(zip(*names, strict=True))
    return placeholders, Array(
        Indices.span(1, len(rows)), index_name=None, columns=tuple(names.values()), rows=kept
    )


def _file_name(text: str) -> str:
    return text.strip().rstrip("/").rpartition("/")[2]
