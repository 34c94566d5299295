"""A remote client's side of a transfer: it archives the inputs, and delivers the results."""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import IO

from broker.model.actions import Outcome, ResultRequest
from broker.model.errors import InvalidError, UnavailableError
from broker.model.evidence import Place
from broker.model.ids import JobId
from broker.model.spec import JobSpec
from broker.staging import tar
from broker.staging.inputs.paths import unreadable
from broker.staging.results.deliver import deliver
from broker.staging.results.unpack import Unpacker
from broker.staging.store.digests import open_file, read_range
from broker.staging.store.layers import IMPLIED
from broker.staging.store.manifest import Entry
from broker.staging.upload.delta import header_of
from broker.staging.user_store import UserStore


def archive_inputs(directories: Iterable[str], files: Mapping[str, Entry]) -> Iterator[bytes]:
    """Yield a tar archive in which each directory and file has its absolute path."""
    for path, entry in {**dict.fromkeys(directories, IMPLIED), **files}.items():
        yield header_of(path.lstrip("/") or ".", entry, 0)
        if entry.size:
            yield from _contents(entry)
            yield tar.padding(entry.size)
    yield bytes(2 * tar.BLOCK)


def _contents(entry: Entry) -> Iterator[bytes]:
    left = entry.size
    try:
        with open_file(entry.path) as descriptor:
            for data in read_range(descriptor, 0, entry.size):
                left -= len(data)
                yield data
    except OSError as error:
        raise unreadable(entry.path, error) from None
    if left:
        raise InvalidError(f"the input {entry.path} changed while it was being sent; submit again")


def deliver_results(
    stream: IO[bytes], store: UserStore, top: str, job: str, advice: str, *, has_out_dir: bool
) -> list[str]:
    """Deliver as the daemon does, but only under `top`, and with no base, so that nothing is replaced."""
    job_id, spec = JobId.parse(job), JobSpec((), top)
    place = Place("fetch", job_id.number)
    request = ResultRequest(place, job_id, spec, outcome=Outcome.DONE, sent_at=None, wants_all=True)
    unpacker = Unpacker([request], confined_to=top)
    try:
        os.makedirs(top, exist_ok=True)
        unpacker.read(stream, f"{request.directory}/work/")
        [results] = unpacker.results.values()
        results.are_in_out_dir = has_out_dir
        [delivery] = deliver([results], store, lambda *_: os.devnull)
        problem = delivery.problem
    except (OSError, tar.DamagedArchiveError) as error:
        problem = str(error)
    finally:
        unpacker.discard()
    if problem:
        raise UnavailableError(f"the results cannot be put into {top} ({problem}); {advice}")
    return list(delivery.notes)
