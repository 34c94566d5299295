"""Buffers files at the gateway on their way between a URL and a site, in one directory for each upload.

After a restart only the downloads that were cut, the offset files of appends and the lists of temporary
directories matter. The rest is fetched again.
"""

import hashlib
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from broker.model.actions import AttemptSpec, ResultRequest
from broker.model.errors import BrokerError, InvalidError, UnavailableError, encodable
from broker.model.events import Delivery
from broker.model.spec import IfExists, Input, Output, Stream
from broker.staging.inputs.paths import InputError
from broker.staging.results.destinations import is_joined
from broker.staging.servers.downloads import Downloads
from broker.staging.servers.url_copy import ServerConnections
from broker.staging.threads import in_thread
from broker.staging.urls import Address, input_name, is_url, stream_url, urls_of

_TEMPORARIES = "temporaries"


class UrlBuffer:
    def __init__(self, directory: str) -> None:
        self._directory = directory
        self.downloads = Downloads(directory)

    def offset_file(self, request: ResultRequest, target: str) -> str:
        """Return the path of the file that records where this attempt began to append to `target`."""
        key = hashlib.sha256(os.fsencode(f"{request.place.slot} {target}")).hexdigest()[:32]
        return f"{self._directory}/{request.place.token}/append-{key}"

    def note_temporary(self, request: ResultRequest, path: str) -> None:
        """Record the path for `forget`, since no later try may follow a crash. A failure here is ignored."""
        directory = f"{self._directory}/{request.kept_as or request.place.token}"
        with suppress(OSError):
            if not os.path.isdir(directory):
                os.makedirs(directory, mode=0o700, exist_ok=True)
            with open(f"{directory}/{_TEMPORARIES}", "ab", buffering=0) as listing:
                listing.write(os.fsencode(path) + b"\0")

    async def forget(self, paths: Iterable[str]) -> None:
        for path in paths:
            await in_thread(_clear, f"{self._directory}/{path}")

    async def fetch(
        self, token: str, attempts: Sequence[AttemptSpec], servers: ServerConnections
    ) -> list[AttemptSpec]:
        """Download the attempts' URL inputs, and return the attempts with paths in place of the URLs."""
        directory = f"{self._directory}/{token}"
        paths: dict[str, str] = {}
        problems: dict[str, BrokerError] = {}
        for url in dict.fromkeys(url for attempt in attempts for url in _sources(attempt)):
            path = paths[url] = f"{directory}/{len(paths)}"
            try:
                await in_thread(os.makedirs, directory, 0o700, True)
                async with self.downloads.of(url) as download:
                    await servers.fetch(download)
                    await in_thread(os.rename, download.path, path)
            except BrokerError as error:
                problems[url] = error
            except OSError as error:
                problems[url] = UnavailableError(_unwritable(directory, error))
        if problems:
            raise _input_error(attempts, problems)
        return [_with_sources(attempt, paths) if paths else attempt for attempt in attempts]

    def redirected(self, request: ResultRequest) -> ResultRequest:
        """Redirect outputs for URLs to the buffer, and logs for URLs to their usual local place."""
        spec = request.spec
        if not urls_of(spec):
            return request

        def output(number: int, each: Output) -> Output:
            if not is_url(each.target):
                return each
            slash = "/" if (each.target or "").partition("?")[0].endswith("/") else ""
            return replace(each, target=f"{self._directory}/{outbox(request)}/{number}{slash}")

        outputs = spec.outputs and tuple(output(*each) for each in enumerate(spec.outputs))
        stdout, stderr = (None if stream_url(each) else each for each in (spec.stdout, spec.stderr))
        local = replace(spec, outputs=outputs, stdout=stdout, stderr=stderr, join_streams=is_joined(spec))
        return replace(request, spec=local)

    async def forward(
        self, request: ResultRequest, delivery: Delivery, servers: ServerConnections
    ) -> tuple[Delivery, list[Output]]:
        """Upload the results that are meant for URLs. Also return the outputs that a server has refused."""
        notes, refused = list(delivery.notes), []
        for path, url, if_exists, output in self._results_for_urls(request, delivery):
            try:
                for file, address in await in_thread(_files, path, Address.parse(url), notes):
                    offset_file = self.offset_file(request, f"{path} {address}")
                    await in_thread(os.makedirs, os.path.dirname(offset_file), 0o700, True)
                    if note := await servers.put(file, address, if_exists, str(request.job), offset_file):
                        notes.append(note)
            except InvalidError as error:
                delivery = replace(delivery, refusal=delivery.refusal or str(error))
                refused += [output] if output else []
            except BrokerError as error:
                return replace(delivery, problem=str(error)), []
            except OSError as error:
                return replace(delivery, problem=_unwritable(self._directory, error)), []
        return replace(delivery, notes=tuple(map(encodable, notes))), refused

    def _results_for_urls(
        self, request: ResultRequest, delivery: Delivery
    ) -> Iterator[tuple[str, str, IfExists, Output | None]]:
        spec = request.spec
        for log, stream in (("stdout", spec.stdout), ("stderr", None if is_joined(spec) else spec.stderr)):
            if stream and (url := stream_url(stream)) and (path := delivery.logs.get(log)):
                named = url + os.path.basename(path) if url.endswith("/") else url
                yield path, named, IfExists.APPEND if stream.append else IfExists.KEEP_BOTH, None
        for number, output in enumerate(spec.outputs or ()):
            if output.target and is_url(output.target):
                yield f"{self._directory}/{outbox(request)}/{number}", output.target, output.if_exists, output


def outbox(request: ResultRequest) -> str:
    return f"{request.place.token}/out-{request.place.slot}"


def _sources(attempt: AttemptSpec) -> list[str]:
    places = [*(each.source for each in attempt.spec.inputs), stream_url(attempt.spec.stdin)]
    return [place for place in places if place and is_url(place)]


def _input_error(attempts: Sequence[AttemptSpec], problems: dict[str, BrokerError]) -> InputError:
    reasons, passing = {}, set()
    for attempt in attempts:
        if errors := [problems[url] for url in _sources(attempt) if url in problems]:
            worst = next((error for error in errors if isinstance(error, InvalidError)), errors[0])
            reasons[attempt.place.slot] = f"an input could not be fetched: {worst}"
            passing |= set() if isinstance(worst, InvalidError) else {attempt.place.slot}
    return InputError(reasons, frozenset(passing))


def _with_sources(attempt: AttemptSpec, paths: dict[str, str]) -> AttemptSpec:
    def local(each: Input) -> Input:
        path = paths.get(each.source or "")
        return replace(each, source=path, name=input_name(each), late=True) if path else each

    spec, url = attempt.spec, stream_url(attempt.spec.stdin)
    stdin = Stream(paths[url]) if url else spec.stdin
    return replace(attempt, spec=replace(spec, inputs=tuple(map(local, spec.inputs)), stdin=stdin))


def _files(path: str, address: Address, notes: list[str]) -> list[tuple[str, Address]]:
    if not os.path.isdir(path):
        return [(path, address)] if os.path.exists(path) else []
    found = []
    for each in sorted(Path(path).rglob("*")):
        target = address.below(str(each.relative_to(path)))
        if each.is_file():
            found.append((str(each), target))
        elif each.is_symlink():
            notes.append(f"{target} was left out: it is a link to no file")
    return found


def _unwritable(directory: str, error: OSError) -> str:
    return f"{directory} cannot be written ({error.strerror}); free space there"


def _clear(directory: str) -> None:
    with suppress(OSError):
        # A path that a full disk cut short is joined to the next, so it matches no other file.
        for path in Path(directory, _TEMPORARIES).read_bytes().split(b"\0")[:-1]:
            shutil.rmtree(path, ignore_errors=True)
            with suppress(OSError):  # Spool format 1 listed files here.
                os.unlink(path)
    shutil.rmtree(directory, ignore_errors=True)
