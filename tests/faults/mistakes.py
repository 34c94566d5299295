"""Each function breaks one rule of docs/protocol.md, in the engine, the agent or the model of a site.

`python -m tests.faults.mistakes` prints how many histories it takes to catch each.
"""

import sys
from contextlib import contextmanager, suppress
from unittest.mock import patch

from msgspec.structs import replace

from broker.engine import engine
from broker.engine.lifecycle import allocations, completion, evidence, recall, restore
from broker.engine.state import world
from broker.model import actions, events
from broker.model.errors import UnavailableError
from broker.model.evidence import ExitRecord
from broker.model.records import Changes
from broker.model.states import ON_THE_WAY, Cause, Health, State
from tests.engine.virtual import VirtualGrid, runner, spool
from tests.engine.virtual.agent import VirtualAgent
from tests.engine.virtual.site import READY, Claim, record_lines
from tests.engine.virtual.store import Store
from tests.faults import history

MOST_HISTORIES = 6000
MISTAKES = {}  # Each has a function that returns its patch, and the broken promises that count as a catch.

TWICE, LOST, NO_OUTPUTS = "a job ran twice", "a job was lost", "a job is done without its outputs"
UNSTOPPED, KILLED = "a job started after it was stopped", "a job was killed unasked"


def mistake(*promises):
    def register(make_patch):
        MISTAKES[make_patch.__name__] = make_patch, promises
        return make_patch

    return register


def instead(owner, name, broken):
    """Replace a function with `broken`, whose first argument is the real function."""
    real = getattr(owner, name)
    return patch.object(owner, name, lambda *arguments, **named: broken(real, *arguments, **named))


def on_event(kind, broken):
    real = engine._HANDLERS[kind]
    return patch.dict(engine._HANDLERS, {kind: lambda world, event: broken(real, world, event)})


# Step 1: commit first.


@mistake(LOST, "an id was given out twice")
def answer_before_the_commit():
    def commit_and_act(real, grid, step):
        real(grid, step)
        return step.answers[-1]

    return instead(VirtualGrid, "commit_and_act", commit_and_act)


@mistake(TWICE, UNSTOPPED, LOST)
def act_before_the_commit():
    def commit_and_act(real, grid, step):
        grid.act(step.actions)
        return real(grid, step._replace(actions=[]))

    return instead(VirtualGrid, "commit_and_act", commit_and_act)


# Step 2: upload once, and whole.


@mistake("a job ran without its inputs")
def issue_tickets_for_a_cut_off_upload():
    def receive(real, grid, site, upload):
        with suppress(UnavailableError):
            real(grid, site, upload)
        spool.issue_tickets(site, upload.allocation)

    return instead(spool, "receive", receive)


@mistake(TWICE, LOST, UNSTOPPED)
def repeat_an_upload_after_doubt():
    def on_failure(real, world, event):
        if isinstance(event.action, actions.Upload):
            return world.actions.append(event.action)
        return real(world, event)

    return _both(
        on_event(events.ActionFailed, on_failure), patch.object(spool, "check_token_is_new", lambda *_: None)
    )


@mistake(LOST, KILLED)
def sweep_what_was_not_given_up():
    return instead(spool, "sweep", lambda real, grid, site, tokens, _: real(grid, site, tokens, site.spool))


# Step 3: submit.


@mistake(TWICE, UNSTOPPED)
def submit_before_the_uploads_success_is_committed():
    async def answer(real, agent, action):
        event = await real(agent, action)
        if isinstance(event, events.Uploaded):
            await real(agent, actions.Submit(action.site, action.allocation))
        return event

    return instead(VirtualAgent, "answer", answer)


@mistake(TWICE, UNSTOPPED)
def take_a_lost_reply_for_a_refusal():
    return patch.object(allocations, "_doubt", lambda world, _, *rest: recall.abandon_upload(world, *rest))


# Step 4: the runner's claim.


@mistake(TWICE)
def run_without_winning_the_rename():
    return instead(runner, "claim", lambda real, *given: real(*given) or isinstance(given[-1].ticket, Claim))


@mistake(TWICE, UNSTOPPED)
def leave_the_ticket_after_a_claim():
    def take_tickets(real, grid, site, names):
        for place, _ in names:
            if place in site.spool and isinstance(site.spool[place].ticket, Claim):
                site.spool[place].ticket = READY
        return real(grid, site, names)

    return instead(spool, "recall", take_tickets)


@mistake(LOST)
def believe_the_status_of_mv():
    def claim(grid, task, directory):
        return runner.rename(grid, directory, Claim(task.place.token, task.nonce, task.id))

    return patch.object(runner, "claim", claim)


@mistake(TWICE)
def claim_without_a_nonce():
    def start(real, grid, task):
        real(grid, task)
        task.nonce = 0

    return instead(runner, "start", start)


# Step 5: taking back.


@mistake(TWICE, UNSTOPPED)
def take_no_reply_for_a_won_recall():
    def on_failure(real, world, event):
        real(world, event)
        if isinstance(event.action, actions.Recall):
            _win(world, event.site, [place for place, _ in event.action.names])

    return on_event(events.ActionFailed, on_failure)


@mistake(TWICE, UNSTOPPED)
def take_no_ticket_for_a_won_recall():
    def on_recalled(real, world, event):
        real(world, event)
        _win(world, event.site, [each.place for each in event.sightings if each.vanished])

    return on_event(events.Recalled, on_recalled)


@mistake(TWICE, UNSTOPPED, KILLED)
def recall_without_listing_the_winner():
    return on_event(events.Recalled, lambda _, world, event: _win(world, event.site, _places(event)))


@mistake("a job was held unasked", LOST)
def recall_under_an_uncommitted_name():
    def load(real, store):
        snapshot = real(store)
        for job in snapshot.jobs:
            if job.attempts and job.attempt.recall_name:
                job.attempt.recall_name = "drawn anew"
        return snapshot

    return instead(Store, "load", load)


# Step 6: results.


@mistake(NO_OUTPUTS)
def accept_a_cut_off_download():
    return patch.object(spool, "cut_off", lambda asked: tuple(events.Delivery(each.place) for each in asked))


@mistake(LOST)
def remove_the_directory_before_the_commit():
    def deliver(real, grid, site, request):
        delivery = real(grid, site, request)
        if delivery == events.Delivery(request.place):
            del site.spool[request.place]
        return delivery

    return instead(spool, "deliver", deliver)


@mistake(LOST, NO_OUTPUTS, TWICE)
def wait_for_no_lagging_output():
    return patch.object(completion, "lag_is_over", lambda *_: True)


# Evidence.


@mistake(LOST, TWICE)
def believe_a_record_without_its_terminator():
    return instead(spool, "half_written", lambda real, *given: real(*given) + record_lines(ExitRecord(1)))


@mistake("it never settled")
def believe_an_id_without_its_token():
    def of(real, natives, attempt):
        return [job for jobs in natives.by_place.values() for job in jobs if job.id == attempt.native_id]

    return instead(evidence._NativeJobs, "of", of)


@mistake("another's job was cancelled", KILLED)
def cancel_a_remembered_id():
    async def cancel(real, agent, action):
        if isinstance(action, actions.Cancel):
            ids = [task.id for task in agent.site.tasks if task.place in action.places]
            with suppress(UnavailableError):
                await (await agent.scheduler()).adapter.cancel_command(ids)
        return await real(agent, action)

    return instead(VirtualAgent, "answer", cancel)


@mistake(LOST, TWICE, KILLED, "it never settled")
def judge_by_the_allocation_and_not_by_the_claim():
    def miss(real, world, site, job, sighting):
        return real(world, site, job, replace(sighting, heartbeat=""))  # A heartbeat would hide the mistake.

    by_place = patch.object(
        evidence._NativeJobs, "of", lambda natives, attempt: natives.by_place[attempt.place]
    )
    return _both(by_place, instead(evidence, "_note_unlisted", miss))


@mistake(LOST, TWICE, KILLED)
def give_the_file_system_no_grace():
    return patch.dict(history.SETTINGS, grace=-9)


@mistake(LOST, TWICE, KILLED)
def ignore_the_heartbeat():
    def report(real, *given):
        return tuple(replace(each, heartbeat="") for each in real(*given))

    return instead(spool, "report", report)


@mistake(TWICE, UNSTOPPED, KILLED)
def send_an_unlisted_job_on_without_its_claim():
    return patch.object(evidence, "take_back", lambda world, job, *_: recall.complete_recall(world, job))


@mistake(LOST, TWICE, KILLED)
def take_a_failed_poll_for_an_end():
    def on_failure(real, world, event):
        real(world, event)
        site = world.sites[event.site]
        for watched in event.action.attempts if isinstance(event.action, actions.Poll) else ():
            if (job := site.job_at(watched.place)) and job.state is State.RUNNING:
                evidence.end_attempt(world, site, job)

    return on_event(events.ActionFailed, on_failure)


@mistake(TWICE, UNSTOPPED, KILLED)
def move_jobs_from_an_unreachable_site():
    def on_health(real, world, event):
        real(world, event)
        if event.health is Health.DOWN:
            _win(world, event.site, world.sites[event.site].places())

    return on_event(events.HealthChanged, on_health)


@mistake(TWICE)
def retry_unasked():
    return patch.object(completion, "will_repeat", lambda world, job, ending: ending.cause is Cause.LOST)


# Racing and packing.


@mistake(TWICE)
def open_every_raced_ticket():
    return patch.object(spool, "HELD", READY)


@mistake(TWICE, KILLED)
def choose_a_second_winner():
    def choose(real, world, job, place):
        world.actions += [actions.Choose(each.site, (each.place,)) for each in (job.attempt, *job.rivals)]
        real(world, job, place)

    return instead(world.World, "choose_winner", choose)


@mistake(TWICE, KILLED)
def open_a_standby_before_the_recall():
    def choose(world, job, place):
        world.choose_winner(job, place)

    return patch.object(evidence, "choose_standby", choose)


@mistake(KILLED)
def cancel_a_pilot_that_is_at_work():
    def answer(real, agent, action):
        if isinstance(action, actions.Cancel):
            action = replace(action, places=action.places + action.pilots, pilots=())
        return real(agent, action)

    return instead(VirtualAgent, "answer", answer)


# Restore.


@mistake(TWICE)
def hold_nothing_after_a_restore():
    return patch.object(restore, "distrust", lambda *_, **__: Changes())


@mistake(TWICE)
def leave_the_tickets_of_orphans():
    return patch.object(spool, "revoke_tickets", lambda *_: None)


@mistake("an id was given out twice")
def skip_no_ids_after_a_restore():
    return patch.object(history, "skip_ids", lambda backup, store: None)


def _places(event):
    return [each.place for each in event.sightings]


def _win(world, site, places):
    for job in filter(None, map(world.sites[site].job_at, places)):
        if job.state in ON_THE_WAY:
            recall.complete_recall(world, job)


@contextmanager
def _both(first, second):
    with first, second:
        yield


def histories_to_catch(name):
    """Return how many histories it takes to break a promise that the rule protects, and that promise."""
    make_patch, promises = MISTAKES[name]
    with make_patch():
        for seed in range(MOST_HISTORIES):
            try:
                history.History(seed).play()
            except AssertionError as error:
                if str(error).startswith(promises):
                    return seed + 1, str(error).partition(":")[0]
    return None


if __name__ == "__main__":
    for name in sys.argv[1:] or MISTAKES:
        count, promise = histories_to_catch(name) or ("-", "NOT CAUGHT")
        print(f"{count:>6}  {name.replace('_', ' ')}: {promise}", flush=True)
