"""Find the local files that a job uses, and rewrite their paths for a remote daemon's copy of them."""

import os
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from broker.environments.projects import read_project
from broker.environments.sources import read_source
from broker.model.errors import InvalidError
from broker.model.spec import Input, JobSpec, Stream, Workplace
from broker.staging.inputs.paths import MissingInputError, check_cells, key_of, local_inputs, variants
from broker.staging.inputs.scan import Scanner
from broker.staging.store.manifest import Entry
from broker.staging.urls import is_url, with_paths


def local_files(
    spec: JobSpec, directory: str, tops: Sequence[str], scanner: Scanner
) -> Iterator[tuple[str, Entry]]:
    """Yield each input with its absolute path. Refuse a job whose results would not lie under `tops`."""
    if spec.workplace is Workplace.IN_PLACE:
        raise InvalidError("no site shares a remote client's directory; use --site-dir, not --in-place")
    if late := next((each for each in local_inputs(spec) if each.late), None):
        raise InvalidError(
            f"the gateway cannot read {late.source} from this machine later; use --in, or a URL"
        )
    seen, software = set(), _environment_files(spec, directory)
    for index, job in variants(spec := replace(spec, directory=directory)):
        try:
            if index is not None:
                check_cells(spec, index, job)
        except InvalidError as error:
            raise InvalidError(f"row {index}: {error}") from None
        _check_targets(job, tops)
        for each in (*local_inputs(job), *software, *(Input(each.path) for each in job.credentials)):
            if (key := key_of(job, each)) in seen:
                continue
            seen.add(key)
            try:
                yield from ((os.path.abspath(path), entry) for path, entry in scanner.with_paths(job, each))
            except MissingInputError:
                if not spec.after:  # Otherwise an ancestor may still make the input.
                    raise


def _environment_files(spec: JobSpec, directory: str) -> list[Input]:
    """Return what the daemon reads when it resolves the job's environment."""
    if not spec.environment or spec.environment.is_in_registry:
        return []
    source = read_source(spec.environment, directory)
    if source.absolute_paths:
        raise InvalidError(
            f"{source.path} refers to {source.absolute_paths[0]}, which the gateway cannot see; "
            "use a relative path"
        )
    modules = (each for project in source.projects for each in read_project(project).modules)
    # A build backend reads these two for a project's metadata.
    notes = (
        each
        for project in source.projects
        for name in ("README*", "LICEN[CS]E*")
        for each in project.glob(name)
    )
    return [Input(str(path)) for path in (*source.texts, *source.archives, *modules, *notes)]


def _check_targets(job: JobSpec, tops: Sequence[str]) -> None:
    targets: list[str | None] = [".", *(each.target for each in job.outputs or ())]
    targets += [stream.path for stream in (job.stdout, job.stderr) if stream and not stream.at_site]
    for target in filter(None, targets):
        path = os.path.abspath(os.path.join(job.result_directory, target))
        is_inside = any(os.path.commonpath([path, top]) == top for top in tops)
        if not is_url(target) and target != os.devnull and not is_inside:
            raise InvalidError(
                f"a remote client gets results only under {tops[0]}, not at {path}; move it there"
            )


def mirrored(spec: JobSpec, directory: str, root: str) -> JobSpec:
    def moved(path: str) -> str:
        return root + path if path.startswith("/") and path != os.devnull else path

    def moved_stream(stream: Stream | None) -> Stream | None:
        if not stream or stream.at_site:
            return stream
        is_directory = os.path.isdir(os.path.join(directory, spec.out_dir or "", stream.path))
        return replace(stream, path=moved(stream.path) + "/" * is_directory)

    spec = with_paths(spec)
    return replace(
        spec,
        directory=root + directory,
        inputs=tuple(
            replace(each, source=each.source and moved(each.source), text_from=None) for each in spec.inputs
        ),
        outputs=spec.outputs
        and tuple(replace(each, target=each.target and moved(each.target)) for each in spec.outputs),
        out_dir=spec.out_dir and moved(spec.out_dir),
        credentials=tuple(replace(each, path=moved(each.path)) for each in spec.credentials),
        environment=spec.environment and replace(spec.environment, source=moved(spec.environment.source)),
        stdin=moved_stream(spec.stdin),
        stdout=moved_stream(spec.stdout),
        stderr=moved_stream(spec.stderr),
    )
