"""The engine's entry point. A step takes events, and returns changes to commit, answers and actions."""

import math
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any, NamedTuple

from msgspec.structs import replace

from broker.engine.lifecycle import (
    allocations,
    completion,
    dependencies,
    dispatch,
    evidence,
    recall,
    refusals,
    site_events,
)
from broker.engine.placement import place, rebalance
from broker.engine.placement.validation import validate_indexes
from broker.engine.requests import amend, controls, data_sets, retry, submit
from broker.engine.state.validation import validate
from broker.engine.state.world import World
from broker.matching.policies import BUILT_IN, Policy
from broker.model import events
from broker.model.actions import Action
from broker.model.errors import BrokerError, NotFoundError
from broker.model.records import Changes, Ending, LiveRecords, Stage
from broker.model.states import Cause

REVIEW_S = 0.25  # Waiting jobs are looked at this often, even when nothing happens.
REBALANCE_S = 2
DISPATCH_S = 0.2  # This is less than REVIEW_S, so every tick of the daemon dispatches to all sites.
# A burst of submits is placed together, as native arrays, once it pauses or has lasted for this long.
BURST_PAUSE_S, BURST_PATIENCE_S = 0.1, 2
CONTROLLED_AT_ONCE = 50


class Step(NamedTuple):
    """The caller must commit `changes` before it gives the answers or starts the actions."""

    changes: Changes
    answers: list[object]  # one for each event: its result, or a BrokerError
    actions: list[Action]


class Engine:
    def __init__(
        self,
        snapshot: LiveRecords,
        *,
        seed: int,
        now: float,
        policies: Callable[[str], Policy] = BUILT_IN.__getitem__,
    ) -> None:
        """Start from the stored records. Any action that was under way counts as unanswered."""
        self.world = world = World(snapshot, seed, now, policies)
        self._reviewed_at = self._rebalanced_at = self._placed_at = self._dispatched_at = now
        self._burst_at = -math.inf
        for live in world.submissions.values():
            dependencies.register_with_parents(world, live)
        for allocation in snapshot.allocations:
            if allocation.stage is Stage.UPLOADING:
                recall.abandon_upload(world, allocation, "its upload was interrupted")
            elif allocation.stage is Stage.UPLOADED:
                allocation.doubts += 1
                world.save_allocation(allocation)

    def step(self, happened: Iterable[events.Event]) -> Step:
        parts = self.step_in_parts(happened)
        while True:
            try:
                next(parts)
            except StopIteration as end:
                step: Step = end.value
                return step

    @property
    def is_behind(self) -> bool:
        """Tell whether the next step should come soon, even if nothing happens."""
        return bool(self.world.line.to_scan)

    def step_in_parts(self, happened: Iterable[events.Event]) -> Generator[None, None, Step]:
        """Take a step, and yield wherever the caller may pause and answer queries."""
        world, answers = self.world, []
        for event in happened:
            if isinstance(event, events.ControlAsked):
                answers.append((yield from self._control_in_parts(event)))
            else:
                answers.append(self._handle(event))
                yield
        self._run_timers()
        yield from self._refresh_submissions()
        if (world.needs_placement or self.is_behind) and not self._awaits_burst():
            self._placed_at = world.now
            yield from place.place(world)
            yield from self._refresh_submissions()
            world.needs_placement = False
        self._dispatch()
        world.changes.timings = world.history.to_save(world.now)
        step = Step(world.changes, answers, world.actions)
        world.changes, world.actions = Changes(), []
        return step

    def validate(self) -> None:
        """Raise if an index or count differs from what the records give. Tests call this after each step."""
        validate(self.world)
        validate_indexes(self.world)

    def _dispatch(self) -> None:
        """Dispatch to the sites whose work has changed, and now and then to all, since retries fall due."""
        world = self.world
        marked = world.marked_sites.for_dispatch
        sites = sorted(filter(None, map(world.sites.get, marked)), key=lambda site: site.position)
        marked.clear()
        if abs(world.now - self._dispatched_at) >= DISPATCH_S:
            self._dispatched_at, sites = world.now, list(world.sites.values())
        for site in sites:
            dispatch.dispatch(world, site)

    def _control_in_parts(self, event: events.ControlAsked) -> Generator[None, None, object]:
        count = 0
        for at in range(0, len(event.jobs), CONTROLLED_AT_ONCE):
            answer = self._handle(replace(event, jobs=event.jobs[at : at + CONTROLLED_AT_ONCE]))
            if not isinstance(answer, int):
                return answer
            count += answer
            yield
        return count

    def _awaits_burst(self) -> bool:
        now = self.world.now
        return abs(now - self._burst_at) < BURST_PAUSE_S and abs(now - self._placed_at) < BURST_PATIENCE_S

    def _handle(self, event: events.Event) -> object:
        if isinstance(event, events.SubmitAsked) and event.in_burst:
            self._burst_at = self.world.now
        if isinstance(event, events.SiteEvent):
            if not (site := self.world.sites.get(event.site)):
                return NotFoundError(f"there is no site {event.site!r}; `broker sites` lists them")
            site.mark_for_review()
        try:
            return _HANDLERS[type(event)](self.world, event)
        except BrokerError as refusal:  # A handler raises this only before it has changed anything.
            return refusal

    def _run_timers(self) -> None:
        world = self.world
        for number in world.alarms.pop_due(world.now):
            live = world.to_refresh[number] = world.submissions[number]
            if (deadline := live.submission.spec.deadline) and deadline <= world.now:
                controls.end_all(world, live, Ending(Cause.DEADLINE, "its deadline passed"))
            for time in live.alarm_times():
                if time > world.now:
                    world.alarms.add(number, time)
        if abs(world.now - self._reviewed_at) >= REVIEW_S:
            self._reviewed_at, world.needs_placement = world.now, True
            for site in world.sites.values():
                site_events.expire(world, site)
        if abs(world.now - self._rebalanced_at) >= REBALANCE_S:
            self._rebalanced_at = world.now
            refusals.forget_old(world)
            world.ceilings.clear()
            rebalance.rebalance(world)

    def _refresh_submissions(self) -> Iterator[None]:
        """Update the shape queues from the submissions that have changed, and remove the finished ones."""
        world = self.world
        yield from dependencies.notify_children(world)
        for live in world.to_refresh.values():
            world.membership.refresh(live, world.now)
            if not live.submission.is_live:
                world.remove_submission(live)
            yield
        world.to_refresh.clear()


def _on_tick(world: World, event: events.Tick) -> None:
    world.now = event.now


_HANDLERS: dict[type[events.Event], Callable[[World, Any], object]] = {
    events.Tick: _on_tick,
    events.SubmitAsked: submit.on_submit,
    events.ControlAsked: controls.on_control,
    events.RetryAsked: retry.on_retry,
    events.UpdateAsked: amend.on_update,
    events.DataSetAddAsked: data_sets.on_add,
    events.DataSetAdded: data_sets.on_added,
    events.DataSetRemovalAsked: data_sets.on_removal,
    events.CopyChanged: data_sets.on_copy_changed,
    events.EvictionAsked: data_sets.on_eviction,
    events.Configured: site_events.on_configured,
    events.DrainAsked: site_events.on_drain,
    events.ResumeAsked: site_events.on_resume,
    events.AbandonAsked: site_events.on_abandon,
    events.HealthChanged: site_events.on_health_changed,
    events.Surveyed: site_events.on_surveyed,
    events.SurveyFailed: site_events.on_survey_failed,
    events.Transferred: site_events.on_transferred,
    events.Uploaded: allocations.on_uploaded,
    events.InputsUnreadable: allocations.on_inputs_unreadable,
    events.SiteUnsuitable: allocations.on_site_unsuitable,
    events.Cached: allocations.on_cached,
    events.SubmitAnswered: allocations.on_submit_answered,
    events.Cancelled: allocations.on_cancelled,
    events.Swept: allocations.on_swept,
    events.Sighted: evidence.on_sighted,
    events.Recalled: evidence.on_recalled,
    events.Polled: evidence.on_polled,
    events.Chosen: evidence.on_chosen,
    events.Marked: evidence.on_marked,
    events.Collected: completion.on_collected,
    events.ActionFailed: dispatch.on_action_failed,
}
