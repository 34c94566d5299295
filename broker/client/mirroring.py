"""Which local files a job uses, and what they are called in the gateway's mirror of this machine."""

import os
from collections.abc import Iterator

from msgspec.structs import replace

from broker.files.inputs import sources_of, stdin_path, variants
from broker.files.urls import is_url, with_paths
from broker.model.errors import InvalidError
from broker.model.spec import JobSpec, Stream, Workplace


def local_files(spec: JobSpec, directory: str, top: str) -> Iterator[str]:
    """Refuses a job whose results would not lie under `top`."""
    if spec.workplace is Workplace.IN_PLACE:
        raise InvalidError("no site shares a remote client's directory; use --site-dir, not --in-place")
    has_siblings = any(each.sibling is not None for each in spec.after)  # which may make its inputs
    for _, job in variants(replace(spec, directory=directory)):
        _check_targets(job, top)
        paths = [os.path.join(directory, each.path) for each in job.credentials]
        paths += filter(None, [stdin_path(job)])
        for each in job.inputs:
            try:
                paths += [source.path for source in sources_of(each, directory)]
            except InvalidError:
                if not has_siblings:
                    raise
        yield from (
            path for path in paths if path != os.devnull and (not has_siblings or os.path.exists(path))
        )


def _check_targets(job: JobSpec, top: str) -> None:
    targets = [each.target for each in job.outputs or ()]
    targets += [stream.path for stream in (job.stdout, job.stderr) if stream and not stream.at_site]
    for target in filter(None, targets):
        path = os.path.abspath(os.path.join(job.directory, target))
        if not is_url(target) and target != os.devnull and os.path.commonpath([path, top]) != top:
            raise InvalidError(
                f"a remote client gets results only under {top}, not at {target}; move it there"
            )


def mirrored(spec: JobSpec, directory: str, root: str) -> JobSpec:
    def moved(path: str) -> str:
        return root + path if path.startswith("/") and path != os.devnull else path

    def moved_stream(stream: Stream | None) -> Stream | None:
        if not stream or stream.at_site:
            return stream
        is_directory = os.path.isdir(os.path.join(directory, stream.path))
        return replace(stream, path=moved(stream.path) + "/" * is_directory)

    spec = with_paths(spec)
    return replace(
        spec,
        directory=root + directory,
        inputs=tuple(replace(each, source=each.source and moved(each.source)) for each in spec.inputs),
        outputs=spec.outputs
        and tuple(replace(each, target=each.target and moved(each.target)) for each in spec.outputs),
        credentials=tuple(replace(each, path=moved(each.path)) for each in spec.credentials),
        stdin=moved_stream(spec.stdin),
        stdout=moved_stream(spec.stdout),
        stderr=moved_stream(spec.stderr),
    )
