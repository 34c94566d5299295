"""The calls of DRMAA 1.0, as docs/drmaa-wire.md lists them."""

import re
import secrets
import time
from collections.abc import Awaitable, Callable, Iterable
from importlib.metadata import version

from broker.daemon.api.drmaa import attributes, outcomes
from broker.daemon.api.drmaa.base_call import Again, BaseCall, ClosedError, TimedOutError, Waiter
from broker.daemon.api.drmaa.errors import DrmaaError, Errno, number_of, numbered
from broker.daemon.api.drmaa.fields import DrmaaCaller, encode
from broker.daemon.api.drmaa.templates import describe
from broker.daemon.api.router import Routes
from broker.daemon.api.routes.controls import apply_control, control_jobs
from broker.daemon.api.routes.submit import submit_with
from broker.daemon.context import Daemon
from broker.model.callers import Caller
from broker.model.errors import BrokerError, InvalidError, NotFoundError, WrongStateError
from broker.model.ids import JobId
from broker.model.indices import Indices
from broker.model.states import Control, State
from broker.model.views import ControlRequest, SubmitRequest
from broker.store import drmaa, queries
from broker.store.queries import Found

routes = Routes()

ALL, ANY = "DRMAA_JOB_IDS_SESSION_ALL", "DRMAA_JOB_IDS_SESSION_ANY"
DEFAULT_CONTACT = "broker"

_NAME = r"[A-Za-z0-9_.@-]{1,200}"
_HANDLE = re.compile(rf"({_NAME})/[0-9a-f]+")
# Each action has a control, an error for a wrong state, and a state in which it has nothing left to do.
_ACTIONS = {
    0: (Control.SUSPEND, Errno.SUSPEND_INCONSISTENT_STATE, State.SUSPENDED),
    1: (Control.RESUME, Errno.RESUME_INCONSISTENT_STATE, None),
    2: (Control.HOLD, Errno.HOLD_INCONSISTENT_STATE, State.HELD),
    3: (Control.RELEASE, Errno.RELEASE_INCONSISTENT_STATE, None),
    4: (Control.CANCEL, Errno.INVALID_JOB, None),
}

Results = Iterable[object]


class Call(BaseCall):
    """Its `session_name` is the handle that `init` gave out."""

    @property
    def session(self) -> str:
        match = _HANDLE.fullmatch(self.session_name)
        if not match or self.daemon.drmaa.is_closed(self.stored_name):
            raise DrmaaError(Errno.NO_ACTIVE_SESSION, "no session is open; call drmaa_init first")
        return self.user.private(match[1])

    def waiter(self) -> Waiter:
        """Read the timeout from the call's fields."""
        if (timeout := self.number()) < -1:
            raise InvalidError(f"a timeout is a number of seconds, or -1 for none, not {timeout}")
        return Waiter(self.daemon, self.stored_name, None if timeout == -1 else self._began + timeout)


async def about(call: Call) -> Results:
    release = version("gridbroker")
    # dask-drmaa looks for "GE" here, and then uses Grid Engine's variables, which our jobs have.
    return DEFAULT_CONTACT, f"broker {release} (GE variables)", f"broker DRMAA 1.0 ({release})"


async def init(call: Call) -> Results:
    """A session is only a name in its jobs' keys, so any name can be opened, at any time."""
    contact = call.text().strip()
    if contact in ("", DEFAULT_CONTACT):
        contact = f"session={secrets.token_hex(8)}"
    if not (match := re.fullmatch(rf"session=({_NAME})", contact)):
        raise DrmaaError(
            Errno.INVALID_CONTACT_STRING,
            f"{contact[:200]!r} is not a contact string; "
            "give none, or session=NAME with letters, digits and _.@-",
        )
    return f"{match[1]}/{secrets.token_hex(8)}", contact


async def exit(call: Call) -> Results:
    call.daemon.drmaa.close(call.stored_name)
    return ()


async def attribute_names(call: Call) -> Results:
    vector = call.flag()
    return [name for name, attribute in attributes.ATTRIBUTES.items() if attribute.vector == vector]


async def check_attribute(call: Call) -> Results:
    name = call.text()
    attributes.attribute_named(name, call.flag())
    attributes.parse(name, call.texts())
    return ()


async def default_attribute(call: Call) -> Results:
    attribute = attributes.attribute_named(call.text(), call.flag())
    return () if attribute.vector else (attribute.default,)


async def run_job(call: Call) -> Results:
    return [await _submit(call, call.caller(), call.template(), None)]


async def run_bulk_jobs(call: Call) -> Results:
    caller, template = call.caller(), call.template()
    start, end, step = call.number(), call.number(), call.number()
    if start < 1:
        raise InvalidError(f"the indices of a bulk job start at 1 or above, not at {start}")
    indices = Indices.span(start, end, step)
    number = await _submit(call, caller, template, indices)
    return (f"{number}.{index}" for index in indices)


async def _submit(
    call: Call, caller: DrmaaCaller, template: dict[str, list[str]], indices: Indices | None
) -> str:
    daemon, key = call.daemon, drmaa.key_of(call.session, call.token)
    with numbered(InvalidError, Errno.INVALID_ATTRIBUTE_VALUE):
        executor, settings = daemon.executor(call.user), daemon.settings
        spec = await executor.in_thread(
            describe, template, caller, indices, settings.categories, time.time(), settings.portable
        )
        request = SubmitRequest(jobs=[spec], key=key)
        return (await submit_with(daemon, call.user, request, in_burst=daemon.drmaa.note_submit())).ids[0]


async def control(call: Call) -> Results:
    daemon, session, text, action = call.daemon, call.session, call.text(), call.number()
    if action not in _ACTIONS:
        raise InvalidError(f"{action} is not an action; use one of DRMAA_CONTROL_*")
    what, wrong_state, needless_in = _ACTIONS[action]
    ids = await daemon.store.read(drmaa.members, session) if text == ALL else [await _existing(call, text)]
    if what is Control.CANCEL:  # A job may end by itself at any moment, so an ended one is no error.
        await apply_control(daemon, call.user, what, ids)
        return ()
    try:
        if ids:
            await control_jobs(daemon, call.user, what, ControlRequest(ids=list(map(str, ids))))
    except WrongStateError as error:
        states = (await daemon.store.read(queries.counts, ids[:1]))[ids[0]]
        if text != ALL and not call.is_repeat and set(states) != {needless_in}:
            raise DrmaaError(wrong_state, str(error)) from None
    return ()


async def job_ps(call: Call) -> Results:
    """This call also answers for jobs that were reaped, and for those of other sessions."""
    return [outcomes.status_of(await _one_job(call, call.text())).value]


async def synchronize(call: Call) -> Results:
    """As in Grid Engine, an id that is not of this session counts as finished."""
    store, session = call.daemon.store, call.session
    texts, waiter, dispose = call.texts(), call.waiter(), call.flag()
    ids = [_id(text) for text in texts if text != ALL]
    if ALL in texts:
        ids = await store.read(drmaa.members, session)
    else:
        ids = await store.read(drmaa.own, session, ids)
    await waiter.until_all_ended(ids)
    if dispose and ids:
        await store.write(drmaa.reap_all, ids, call.token)
        await call.daemon.drmaa.unreaped(session).reset()
    return ()


async def wait(call: Call) -> Results:
    store, session, text, waiter = call.daemon.store, call.session, call.text(), call.waiter()
    found: Found | None
    if call.is_repeat and (reaped := await store.read(drmaa.reaped_by, call.token)):
        found = reaped
    elif text == ANY:
        if not (found := await waiter.reap_any(session, call.token)):
            raise DrmaaError(Errno.INVALID_JOB, "the session has no job left to wait for")
    else:
        found = await _one_job(call, text)
        if (its := drmaa.session_of(found.submission)) != session:
            its = its and call.user.chosen(its)
            fix = f"open session={its}" if its else f"use `broker wait {text}`"
            raise DrmaaError(Errno.INVALID_JOB, f"job {text} is not of this session; {fix}")
        if not (found := await waiter.reap(found.id, call.token)):
            raise DrmaaError(
                Errno.INVALID_JOB, f"job {text} has been waited for already; see `broker show {text}`"
            )
    usage = (f"{name}={value}" for name, value in outcomes.usage_of(found).items())
    return found.id, *outcomes.outcome_of(found), *usage


def _id(text: str) -> JobId:
    with numbered(NotFoundError, Errno.INVALID_ARGUMENT):
        return JobId.parse(text[:200])


async def _existing(call: Call, text: str) -> JobId:
    with numbered(NotFoundError, Errno.INVALID_JOB):
        return (await call.daemon.store.read(queries.resolve, [str(_id(text))], call.user))[0]


async def _one_job(call: Call, text: str) -> Found:
    with numbered(NotFoundError, Errno.INVALID_JOB):
        return await call.daemon.store.read(drmaa.one_job, _id(text), call.user)


_CALLS: dict[str, Callable[[Call], Awaitable[Results]]] = {
    function.__name__: function
    for function in (
        *(about, init, exit, attribute_names, check_attribute, default_attribute),
        *(run_job, run_bulk_jobs, control, job_ps, synchronize, wait),
    )
}


@routes.post("/v1/drmaa/{name}")
async def call_drmaa(daemon: Daemon, caller: Caller, name: str, body: bytes, again: Again = None) -> bytes:
    """One call of a DRMAA 1.0 binding. Both bodies are NUL-terminated fields, the reply's error first."""
    if name not in _CALLS:
        raise NotFoundError(f"there is no DRMAA call {name!r}; build the binding anew with `broker drmaa`")
    try:
        with numbered(TimedOutError, Errno.EXIT_TIMEOUT), numbered(ClosedError, Errno.NO_ACTIVE_SESSION):
            return encode((Errno.SUCCESS.value, *await _CALLS[name](Call(daemon, caller, body, again))))
    except BrokerError as error:
        return encode((number_of(error).value, str(error).replace("\0", " ")))
