"""Turn the description of an array into that of one of its jobs."""

import re

from msgspec.structs import replace

from broker.model.ids import JobId
from broker.model.notify_urls import masked
from broker.model.spec import JobSpec, Stream

JOB_ID, ARRAY_ID, INDEX = "{broker.id}", "{broker.array}", "{broker.index}"
ARRAY_SIZE, FIRST_INDEX, LAST_INDEX = "{broker.count}", "{broker.first}", "{broker.last}"
OUT_DIR_ID = "{id}"  # This placeholder is filled in only in `out_dir`.

PLACEHOLDER = re.compile(r"\{[^{}]+\}")


def placeholders_in(spec: JobSpec, *, after_dollar: bool = False) -> list[str]:
    """Return the names in braces, in the texts that `expand` fills in. `${NAME}` is mostly a shell's own."""
    texts = [
        spec.name,
        *spec.command,
        *spec.env.values(),
        *spec.labels.values(),
        spec.workdir,
        spec.out_dir,
        spec.continue_until,
        *spec.checkpoint,
        *spec.exclude,
        *(text for each in spec.inputs for text in (each.source, each.name)),
        *(text for each in spec.outputs or () for text in (each.name, each.target)),
        *(stream.path for stream in (spec.stdin, spec.stdout, spec.stderr) if stream),
    ]
    return [
        found[0][1:-1]
        for text in filter(None, texts)
        for found in PLACEHOLDER.finditer(text)
        if after_dollar or not text.endswith("$", 0, found.start())
    ]


def values_for(spec: JobSpec, job: JobId) -> dict[str, str]:
    index = "" if job.member is None else str(job.member)
    values = {}
    if spec.array and job.member is not None:
        if spec.array.index_name:
            values[f"{{{spec.array.index_name}}}"] = index
        if spec.array.rows:
            row = spec.array.rows[spec.array.indices.rank(job.member)]
            values |= {f"{{{column}}}": cell for column, cell in zip(spec.array.columns, row, strict=True)}
    values[FIRST_INDEX] = str(spec.array.indices.runs[0][0]) if spec.array else ""
    values[LAST_INDEX] = str(spec.array.indices.runs[-1][1]) if spec.array else ""
    return values | {JOB_ID: str(job), ARRAY_ID: str(job.number), INDEX: index}


def fill_in(text: str, spec: JobSpec, job: JobId) -> str:
    values = values_for(spec, job)
    return PLACEHOLDER.sub(lambda match: values.get(match[0], match[0]), text)


def expand(spec: JobSpec, job: JobId) -> JobSpec:
    """Fill in the placeholders, in one pass. Other text in braces, such as awk's, stays as it is."""
    values = values_for(spec, job)

    def fill(text: str) -> str:
        if ARRAY_SIZE in text:  # Counting walks every range, so it is done only on demand.
            values[ARRAY_SIZE] = str(len(spec.array.indices) if spec.array else 1)
        return PLACEHOLDER.sub(lambda match: values.get(match[0], match[0]), text)

    def fill_optional(text: str | None) -> str | None:
        return text and fill(text)

    def fill_out_dir(text: str) -> str:
        known = {OUT_DIR_ID: str(job)} | values  # A table's column called `id` takes precedence.
        return PLACEHOLDER.sub(lambda match: known.get(match[0], match[0]), text)

    def fill_stream(stream: Stream | None) -> Stream | None:
        return stream and replace(stream, path=fill(stream.path))

    return replace(
        spec,
        array=None,
        name=fill(spec.name),
        command=tuple(map(fill, spec.command)),
        env={name: fill(value) for name, value in spec.env.items()},
        labels={key: fill(value) for key, value in spec.labels.items()},
        notify=tuple(map(masked, spec.notify)),  # Only the whole submission notifies, so no job needs them.
        workdir=fill_optional(spec.workdir),
        inputs=tuple(
            replace(each, source=fill_optional(each.source), name=fill_optional(each.name))
            for each in spec.inputs
        ),
        outputs=spec.outputs
        and tuple(
            replace(each, name=fill(each.name), target=fill_optional(each.target)) for each in spec.outputs
        ),
        continue_until=fill_optional(spec.continue_until),
        checkpoint=tuple(map(fill, spec.checkpoint)),
        exclude=tuple(map(fill, spec.exclude)),
        out_dir=spec.out_dir and fill_out_dir(spec.out_dir),
        stdin=fill_stream(spec.stdin),
        stdout=fill_stream(spec.stdout),
        stderr=fill_stream(spec.stderr),
    )
