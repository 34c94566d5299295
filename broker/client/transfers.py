"""Bring a remote daemon's results, or what failed jobs have left at their sites."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from broker.client.connection import Connection
from broker.client.luggage import Luggage, fetching, own_store
from broker.client.wire import Request
from broker.config.paths import absolute
from broker.model.errors import BrokerError, NotFoundError, WrongStateError
from broker.staging import client_archives
from broker.staging.client_files import upload_in

_STEMS_PER_REQUEST = 300


def fetch(
    connection: Connection, ids: Sequence[str], to: str | None = None, *, asked: bool = True
) -> list[str]:
    """Bring the results of these jobs and their ancestors to the directories of their submits.

    Returns notes for the user. Unless the user `asked`, jobs that were submitted from elsewhere are skipped.
    """
    numbers = dict.fromkeys(each.partition(".")[0] for each in ids)
    named = [connection.json(Request("GET", "jobs", each)) for each in numbers]
    if asked and (local := next((each for each in named if not _upload_of(each)), None)):
        raise NotFoundError(f"job {local['id']} was submitted at the gateway, and its results stay there")
    wanted, uploads = set(map(_upload_of, named)), dict[str, list[Any]]()
    # The latest job comes first, so that the last version of a file gets the file's own name.
    for view in sorted(_with_ancestors(connection, named), key=lambda each: -int(each["id"])):
        uploads.setdefault(_upload_of(view), []).append(view)
    notes, missed = [], list[BrokerError]()
    for name, views in uploads.items():
        try:
            notes += _fetch_upload(connection, Luggage(connection, name), views, to, is_named=name in wanted)
        except (WrongStateError, NotFoundError) as error:
            if asked and name in wanted:
                missed.append(error)
            elif isinstance(error, WrongStateError):
                notes.append(f"the results of job {views[0]['id']} stay at the gateway for now: {error}")
    if missed:  # The notes go with the error, because they say where the other jobs' results are.
        raise type(missed[0])("\n".join([*map(str, missed), *notes]))
    return notes


def fetch_files(connection: Connection, job: str, directory: str, stems: Sequence[str]) -> None:
    """Bring the files STEM.* that jobs of a submit have put into a directory, while others may still run."""
    view = connection.json(Request("GET", "jobs", job))
    luggage = Luggage(connection, _upload_of(view))
    with fetching(connection):
        for at in range(0, len(stems), _STEMS_PER_REQUEST):
            size = luggage.post("pack", directory=directory, stem=stems[at : at + _STEMS_PER_REQUEST])
            _deliver(connection, luggage, size, directory, view)


def fetch_all(connection: Connection, ids: Sequence[str], to: str | None = None) -> list[str]:
    """Bring what failed jobs have left at their sites. A remote client gets it through the gateway."""
    if not connection.gateway:
        return _bring_kept(connection, ids, to and absolute(to))
    notes = []
    for job in ids:
        view = connection.json(Request("GET", "jobs", job))
        if not (found := upload_in(directory := view["spec"].get("directory", ""))):
            notes += _bring_kept(connection, [job], None)
            continue
        luggage = Luggage(connection, found[1])
        if not (top := to or luggage.recorded()[0]):
            raise NotFoundError(f"job {job} came from another machine; give --to DIR")
        # If the job's directory at the gateway has gone, it is made again to receive the files.
        luggage.post()
        with luggage.writer("inputs") as stream:
            stream.writelines(client_archives.archive_inputs([here := directory[found.end() :]], {}))
        luggage.post("unpack", directory=here if to else top)
        try:
            notes += _bring_kept(connection, [job], None)
        finally:
            with suppress(NotFoundError):
                notes += _download(connection, luggage, top, view)
    return notes


def _upload_of(view: Any) -> str:
    return found[1] if (found := upload_in(view["spec"].get("directory", ""))) else ""


def _with_ancestors(connection: Connection, views: list[Any]) -> Iterator[Any]:
    """Yield the jobs that came from a remote client, each once."""
    pending = list({each["id"]: each for each in views}.values())
    seen = {each["id"] for each in pending}
    while pending:
        if not _upload_of(view := pending.pop()):
            continue
        yield view
        parents = {each["job"].partition(".")[0] for each in view["spec"].get("after", ()) if each.get("job")}
        for parent in parents - seen:
            seen.add(parent)
            with suppress(NotFoundError):  # The daemon forgets old jobs.
                pending.append(connection.json(Request("GET", "jobs", parent)))


def _fetch_upload(
    connection: Connection, luggage: Luggage, views: list[Any], to: str | None, *, is_named: bool
) -> list[str]:
    recorded, submissions = luggage.recorded()
    if not (top := to or recorded):
        raise NotFoundError(
            f"job {views[0]['id']} has been fetched already, or came from another machine; then give --to DIR"
        )
    try:
        notes = _download(connection, luggage, top, views[0])
    except NotFoundError:
        if to:
            raise
        notes = []  # The results came with those of a descendant.
    # The record stays for a retry, and so that it is no error to ask for an ancestor afterwards.
    if is_named and sum(each["state"] == "done" for each in views) == submissions:
        luggage.forget()
    return notes


def _bring_kept(connection: Connection, ids: Sequence[str], to: str | None) -> list[str]:
    notes: list[str] = connection.json(
        Request("POST", "fetches", body=json.dumps({"ids": ids, "to": to}).encode())
    )
    return notes


def _download(connection: Connection, luggage: Luggage, top: str, view: Any) -> list[str]:
    with fetching(connection):
        notes = _deliver(connection, luggage, luggage.post("pack"), top, view)
        luggage.post("fetched")
    return notes


def _deliver(connection: Connection, luggage: Luggage, size: int, top: str, view: Any) -> list[str]:
    advice = f"they stay at the gateway for `broker fetch {view['id']} --to DIR`"
    with luggage.reader(size) as stream, own_store(connection) as store:
        return client_archives.deliver_results(
            stream, store, absolute(top), view["id"], advice, has_out_dir="out_dir" in view["spec"]
        )
