"""What the fault histories assume of a site. Every test runs on a real site and on the virtual one."""

import pytest

from broker.model import actions, events
from broker.model.evidence import AttemptStatus, Marker, Stop
from broker.model.native import Accepted, Doubtful
from broker.model.records import Role
from tests.engine.contract.sites import NAME, RealSite, VirtualSite
from tests.engine.virtual import runner, spool
from tests.engine.virtual.site import READY


@pytest.fixture(params=["real", "virtual"])
async def site(request, tmp_path):
    if request.param == "virtual":
        yield VirtualSite()
    else:
        async with RealSite(tmp_path).connected() as real:
            yield real


async def record_of(site, place):
    return (await site.until_sighting(place, lambda seen: seen.record)).record


async def next_hint(site):
    while not (sightings := await site.inbox()):
        await site.pause()
    return sightings


# Uploads


async def test_an_upload_gives_each_attempt_an_unclaimed_ticket(site):
    for place in await site.upload(tasks=2):
        assert await site.sighting(place) == AttemptStatus(place)


async def test_a_cut_off_upload_gives_no_ticket(site):
    upload = site.new_upload()
    assert isinstance(await site.do_cut_off(upload), events.ActionFailed)
    assert (await site.sighting(upload.allocation.place(1))).vanished


async def test_a_repeated_upload_brings_no_ticket_back(site):
    upload = site.new_upload()
    await site.do(upload)
    await site.recall(place := upload.allocation.place(1), "ours")
    assert isinstance(await site.do(upload), events.ActionFailed)
    assert await site.sighting(place) == AttemptStatus(place, recalled_as="ours")


# Claims and exit records


@pytest.mark.parametrize("code", [0, 3])
async def test_a_report_shows_the_claim_and_then_the_exit_record(site, code):
    (place,) = await site.upload()
    (native_id,) = (await site.submit(place)).ids
    await site.until(lambda: site.executions(place))
    running = await site.sighting(place)
    assert (running.claimed_by, running.claimant, running.record) == (native_id, place.token, None)
    assert running.host and native_id in await site.listed_ids(place)

    site.finish(place, code)
    await site.until_unlisted(place)
    ended = await site.sighting(place)
    assert ended.claimed_by == native_id
    assert (ended.record.code, ended.record.signal, ended.record.stop) == (code, None, None)


async def test_the_heartbeat_changes_while_a_job_runs(site):
    (place,) = await site.start()
    first = await site.sighting(place)
    later = await site.until_sighting(place, lambda seen: seen.heartbeat != first.heartbeat)
    assert later.heartbeat and not later.record


async def test_only_one_of_two_runners_gets_a_ticket(site):
    (place,) = await site.upload()
    ids = {*(await site.submit(place)).ids, *(await site.submit(place)).ids}
    winner = (await site.until_sighting(place, lambda seen: seen.claimed_by)).claimed_by
    await site.until(lambda: site.executions(place))
    site.finish(place)
    await site.until_unlisted(place)
    assert len(ids) == 2 and winner in ids
    assert site.executions(place) == 1


async def test_a_runner_that_is_terminated_says_so_in_the_record(site):
    (place,) = await site.start()
    site.terminate_runner((await site.sighting(place)).claimed_by)
    record = await record_of(site, place)
    assert (record.code, record.signal, record.stop) == (143, "SIGTERM", Stop.SIGNAL)


async def test_the_inbox_reports_a_start_and_an_end_once_each(site):
    (place,) = await site.start()
    (started,) = await next_hint(site)
    assert (started.place, started.claimant, started.record) == (place, place.token, None)
    assert not await site.inbox()
    site.finish(place)
    (ended,) = await next_hint(site)
    assert (ended.place, ended.record.code) == (place, 0)
    assert not await site.inbox()


# Recalls


async def test_a_recalled_attempt_never_starts(site):
    (place,) = await site.upload()
    assert await site.recall(place, "ours") == AttemptStatus(place, recalled_as="ours")
    assert isinstance(await site.submit(place), Accepted)
    await site.until_unlisted(place)
    assert not site.executions(place)


async def test_a_recall_after_the_claim_names_the_runner(site):
    (place,) = await site.start()
    sighting = await site.recall(place, "ours")
    assert sighting.claimed_by in await site.listed_ids(place)
    assert (sighting.recalled_as, site.job_state(place)) == (None, "running")


async def test_a_repeated_recall_reports_the_first_name(site):
    (place,) = await site.upload()
    for name in ("first", "first", "second"):
        assert await site.recall(place, name) == AttemptStatus(place, recalled_as="first")


async def test_revoking_takes_the_unclaimed_tickets_of_one_upload(site):
    (orphan,), (other,) = await site.upload(), await site.upload()
    await site.revoke_tickets(orphan.token)
    assert await site.sighting(orphan) == AttemptStatus(orphan, recalled_as="stray")
    assert await site.sighting(other) == AttemptStatus(other)


# Races


async def test_a_held_ticket_is_claimed_only_once_it_is_chosen(site):
    (place,) = await site.upload(role=Role.RACING)
    assert await site.sighting(place) == AttemptStatus(place)
    await site.submit(place)
    assert await next_hint(site) == (AttemptStatus(place, waiting=True),)
    assert not site.executions(place)
    for _ in range(2):
        assert await site.do(actions.Choose(NAME, (place,))) == events.Chosen(NAME, (place,))
        await site.until(lambda: site.executions(place))
    assert not (await site.sighting(place)).waiting


async def test_a_held_ticket_that_was_recalled_cannot_be_chosen(site):
    (place,) = await site.upload(role=Role.RACING)
    await site.submit(place)
    await site.until_sighting(place, lambda seen: seen.waiting)
    assert await site.recall(place, "ours") == AttemptStatus(place, recalled_as="ours")
    await site.do(actions.Choose(NAME, (place,)))
    await site.until_unlisted(place)
    assert not site.executions(place)


# Markers


async def test_the_suspend_marker_stops_a_job_until_it_is_removed(site):
    (place,) = await site.start()
    await site.mark(place, Marker.SUSPEND)
    assert (await site.sighting(place)).suspended
    await site.until(lambda: site.job_state(place) == "suspended")
    await site.mark(place, Marker.RUN)
    assert not (await site.sighting(place)).suspended
    await site.until(lambda: site.job_state(place) == "running")


@pytest.mark.parametrize("later", [Marker.RUN, Marker.SUSPEND])
async def test_the_cancel_marker_ends_a_job_whatever_marker_follows(site, later):
    (place,) = await site.start()
    await site.mark(place, Marker.CANCEL)
    await site.mark(place, later)
    record = await record_of(site, place)
    assert (record.code, record.signal, record.stop) == (143, "SIGTERM", Stop.CANCEL)
    assert (await site.sighting(place)).suspended == (later is Marker.SUSPEND)


# Submits and cancels


@pytest.mark.parametrize("has_receipt", [True, False])
async def test_a_submit_whose_answer_was_lost_is_not_sent_again(site, has_receipt):
    (place,) = await site.start()
    native_id = (await site.sighting(place)).claimed_by
    if not has_receipt:
        site.lose_receipts(place.token)
    site.allocations[place.token].doubts = 1
    assert await site.submit(place) == Accepted((native_id,))


async def test_a_submit_that_never_arrived_is_sent_again(site):
    (place,) = await site.upload()
    site.allocations[place.token].doubts = 1
    (native_id,) = (await site.submit(place)).ids
    assert (await site.until_sighting(place, lambda seen: seen.claimed_by)).claimed_by == native_id


async def test_a_cancel_ends_only_the_tasks_that_it_names(site):
    unwanted, other = await site.start(tasks=2)
    assert await site.do(actions.Cancel(NAME, (unwanted,))) == events.Cancelled(NAME, (unwanted,))
    await site.until(lambda: site.job_state(unwanted) == "ended")
    assert not await site.listed_ids(unwanted)
    assert site.job_state(other) == "running"


# Pilots and bundles


async def test_a_pilot_runs_the_offered_bundles_of_its_shape(site):
    first, second = await site.upload(tasks=2, role=Role.BUNDLE)
    assert await site.submit(first) == Accepted(("", ""))
    (pilot,) = await site.upload(role=Role.PILOT)
    (native_id,) = (await site.submit(pilot)).ids

    await site.until(lambda: site.executions(first))
    packed = await site.sighting(first)
    assert (packed.claimed_by, packed.claimant) == (native_id, pilot.token)
    assert await site.sighting(second) == AttemptStatus(second)  # The pilot has one worker.
    site.finish(first)
    await site.until(lambda: site.executions(second))
    assert site.executions(first) == site.executions(second) == 1


@pytest.mark.slow
async def test_an_idle_pilot_leaves_without_taking_bundles_that_are_not_for_it(site):
    (not_offered,) = await site.upload(role=Role.BUNDLE)
    (other_shape,) = await site.upload(role=Role.BUNDLE, shape=site.spec.shape("another"))
    await site.submit(other_shape)
    (pilot,) = await site.upload(role=Role.PILOT)
    await site.submit(pilot)
    await site.until_unlisted(pilot)
    assert (await site.sighting(pilot)).over
    assert not site.executions(not_offered) and not site.executions(other_shape)


async def test_a_cancel_spares_a_pilot_that_has_started_and_recalls_one_that_has_not(site):
    (started,), (unstarted,) = await site.upload(role=Role.PILOT), await site.upload(role=Role.PILOT)
    await site.submit(started)
    await site.until_sighting(started, lambda seen: seen.claimed_by)
    answer = await site.do(actions.Cancel(NAME, (), (started, unstarted)))
    assert [each.place for each in answer.at_work] == [started]
    assert await site.listed_ids(started)
    assert (await site.sighting(unstarted)).recalled_as


# Results and clean-up


async def test_results_can_be_collected_more_than_once(site):
    (place,) = await site.start()
    site.finish(place)
    await record_of(site, place)
    await site.collect(place, superseded=1)
    assert not site.has_result(place)
    for _ in range(2):
        delivery = await site.collect(place)
        assert not (delivery.problem or delivery.lagging or delivery.vanished)
        assert site.has_result(place)


async def test_sweeping_an_attempt_leaves_its_running_neighbour_alone(site):
    ended, running = await site.start(tasks=2)
    site.finish(ended)
    await site.until_unlisted(ended)
    assert await site.do(actions.Sweep(NAME, (), (ended,))) == events.Swept(NAME, ())
    assert (await site.sighting(ended)).vanished
    site.finish(running)
    assert (await record_of(site, running)).code == 0


async def test_sweeping_an_upload_removes_its_hints_and_can_be_repeated(site):
    (place,) = await site.start()
    site.finish(place)
    await site.until_unlisted(place)
    for _ in range(2):
        assert await site.do(actions.Sweep(NAME, (place.token,), ())) == events.Swept(NAME, (place.token,))
    assert (await site.sighting(place)).vanished
    assert not await site.inbox()


async def test_a_removed_upload_has_vanished_for_every_action(site):
    (place,), (packed,) = await site.upload(), await site.upload(role=Role.BUNDLE)
    site.remove_upload(place.token)
    site.remove_upload(packed.token)
    await site.mark(place, Marker.CANCEL)
    assert await site.recall(place, "ours") == AttemptStatus(place, vanished=True)
    assert (await site.collect(place)).vanished
    assert isinstance(await site.submit(place), Doubtful)
    offer = actions.Submit(NAME, site.allocations[packed.token])
    assert isinstance(await site.do(offer), events.ActionFailed)


@pytest.mark.parametrize(
    ("module", "name", "broken", "test"),
    [
        (runner, "claim", lambda *_: True, test_a_recalled_attempt_never_starts),
        (spool, "HELD", READY, test_a_held_ticket_is_claimed_only_once_it_is_chosen),
        (
            spool,
            "check_token_is_new",
            lambda *_: None,
            test_a_repeated_upload_brings_no_ticket_back,
        ),
    ],
    ids=["claim", "held ticket", "repeated upload"],
)
async def test_a_broken_model_fails_the_contract(monkeypatch, module, name, broken, test):
    monkeypatch.setattr(module, name, broken)
    with pytest.raises(AssertionError):
        await test(VirtualSite())
