"""The tasks keep file work off the event loop, and lose no exception."""

import asyncio

import pytest

from broker.model.errors import UnavailableError
from broker.model.ids import JobId
from broker.model.spec import Input, JobSpec, Output
from broker.staging import user_tasks
from tests.remote.blocking import record_blocking_calls
from tests.staging import servers
from tests.staging.archives import fill


async def test_a_job_with_files_and_urls_does_not_block_the_event_loop(rig, tmp_path, monkeypatch):
    fill(tmp_path / "served", {"far": "far"})
    fill(rig.home, {"near": "near" * 100_000})
    with servers.web(tmp_path / "served") as web:
        inputs, outputs = (Input("near"), Input(f"{web.url}/far")), (Output("r", f"{web.url}/r"),)
        spec = JobSpec(("sh", "-c", "cat far near >r"), str(rig.home), inputs=inputs, outputs=outputs)
        manifest = rig.submit(spec)
        rig.store.database.close()
        blocking = record_blocking_calls(monkeypatch)
        rig.executor = None
        rig.restart()
        request = await rig.send(spec, JobId(1), manifest)
        await rig.collect(await rig.run(request))
        await user_tasks.forget_upload(rig.executor, request.place.token, False)
        await user_tasks.clean_snapshots(rig.executor, True)
    assert blocking == []
    assert (tmp_path / "served/r").read_text() == "far" + "near" * 100_000


async def test_a_failed_progress_report_ends_the_upload(rig, monkeypatch):
    async def fetch_for_ever(*_):
        await asyncio.Event().wait()

    async def report(_):
        raise UnavailableError("nobody listens")

    monkeypatch.setattr(rig.executor.url_buffer, "fetch", fetch_for_ever)
    with pytest.raises(UnavailableError, match="nobody listens"):
        async with asyncio.timeout(30):
            await user_tasks.pack(rig.executor, user_tasks.UploadRequest("b0", [], {}, 0), report, None)
