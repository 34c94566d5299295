"""Routes with which administrators list, suspend, resume and remove the users of a shared service."""

import time
from collections import Counter

from broker.daemon.api.router import Routes
from broker.daemon.context import Daemon
from broker.daemon.multiuser.registry import MultiuserRegistry
from broker.daemon.multiuser.spawner import is_person
from broker.model.callers import Caller
from broker.model.errors import InvalidError, WrongStateError
from broker.model.events import ControlAsked
from broker.model.ids import JobId
from broker.model.records import Submission
from broker.model.states import Control, State
from broker.model.users import AccountView, Reason, Suspension, attributed

routes = Routes()

CANCEL_WAIT_S = 30


@routes.get("/v1/users")
async def list_users(daemon: Daemon, caller: Caller) -> list[AccountView]:
    """Everyone who has used the service, or has been suspended."""
    agents = _registry(daemon, caller)
    known = agents.accounts.entries.items()
    return _views(
        daemon, agents, sorted(name for name, entry in known if not entry or is_person(entry.pw_uid))
    )


@routes.post("/v1/users/{name}/suspend")
async def suspend_user(
    daemon: Daemon, caller: Caller, name: str, reason: Reason | None = None
) -> AccountView:
    """Refuse their submits, and take back their queued jobs, which then wait. Running jobs carry on."""
    agents = _registry(daemon, caller)
    await agents.accounts.check_owner(name, may_be_gone=False)
    await agents.set_suspension(name, Suspension("suspended", caller.name, reason))
    return _views(daemon, agents, [name])[0]


@routes.post("/v1/users/{name}/resume")
async def resume_user(daemon: Daemon, caller: Caller, name: str) -> AccountView:
    """Undo a suspension, or let a user who was removed start afresh."""
    agents = _registry(daemon, caller)
    await agents.accounts.check_owner(name, may_be_gone=True)
    await agents.set_suspension(name, None)
    return _views(daemon, agents, [name])[0]


@routes.post("/v1/users/{name}/remove")
async def remove_user(daemon: Daemon, caller: Caller, name: str, reason: Reason | None = None) -> AccountView:
    """Refuse all their requests, cancel their jobs, and then forget their logins. It is safe to repeat."""
    agents = _registry(daemon, caller)
    if name == caller.name:
        raise InvalidError("you could not undo your own removal; ask another administrator, or root")
    await agents.accounts.check_owner(name, may_be_gone=True)
    await agents.set_suspension(name, Suspension("removed", caller.name, reason))
    jobs = tuple(JobId(each.number) for each in _unfinished(daemon, name))
    with daemon.loop.notifier.subscribe([job.number for job in jobs]) as subscription:
        await daemon.loop.ask(
            ControlAsked(Control.CANCEL, jobs, attributed("cancelled", caller.name, reason))
        )
        deadline = time.monotonic() + CANCEL_WAIT_S
        while (left := _unfinished(daemon, name)) and time.monotonic() < deadline:
            await subscription.wait(deadline - time.monotonic())
    if left:
        raise WrongStateError(
            f"{name} is locked out, but job {left[0].number} has yet to end, so their logins stay; "
            f"see `broker ps --user {name}`, and then run this again"
        )
    for site in agents.own_logins(name):
        await agents.remove_login(caller, f"{site}@{name}")
    return _views(daemon, agents, [name])[0]


def _registry(daemon: Daemon, caller: Caller) -> MultiuserRegistry:
    caller.check_admin("list, suspend or remove users")
    if not isinstance(daemon.agents, MultiuserRegistry):
        raise WrongStateError("this daemon is your own; only a shared service has users")
    return daemon.agents


def _unfinished(daemon: Daemon, owner: str) -> list[Submission]:
    return [each for each in daemon.loop.queries.submissions() if each.owner == owner]


def _views(daemon: Daemon, agents: MultiuserRegistry, names: list[str]) -> list[AccountView]:
    counts = {name: Counter[State]() for name in names}
    for each in daemon.loop.queries.submissions():
        if each.owner in counts:
            counts[each.owner].update({state: n for state, n in each.counts.items() if not state.is_final})
    data_sets = Counter(each.owner for each in daemon.loop.queries.data_sets() if not each.is_removed)
    views = []
    for name in names:
        suspension, is_barred = agents.accounts.suspended.get(name), name in agents.accounts.barred
        is_gone = not agents.accounts.entries.get(name)
        views.append(
            AccountView(
                name=name,
                state=suspension.state if suspension else "barred" if is_barred or is_gone else "active",
                reason=agents.accounts.obstacle(name) or (f"the account {name} is gone" if is_gone else None),
                logins=agents.own_logins(name),
                counts=dict(counts[name]),
                data_sets=data_sets[name],
            )
        )
    return views
