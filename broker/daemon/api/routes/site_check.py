"""`site check`: try each thing that a job depends on, in order, and name the first that fails."""

import asyncio
import os
import secrets
import shutil
import tempfile
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from pathlib import Path

from broker.daemon.api.router import Routes
from broker.daemon.api.routes.controls import apply_control
from broker.daemon.api.routes.jobs import explain_job, show_job
from broker.daemon.api.routes.sites import foreign_sites, view_of
from broker.daemon.api.routes.submit import submit
from broker.daemon.context import Daemon
from broker.daemon.sites.agent import SiteAgent
from broker.daemon.sites.config_advice import findings
from broker.engine.queries import SiteStatus
from broker.model.callers import Caller
from broker.model.errors import BrokerError, UnavailableError
from broker.model.ids import JobId
from broker.model.resources import Needs, Resources
from broker.model.sites import is_community, login_owner
from broker.model.spec import Input, JobSpec, Output
from broker.model.states import Cause, Control, Health, State
from broker.model.units import format_duration, plural
from broker.model.views import CheckStep, JobView, SubmitRequest
from broker.remote.login import LoginError

routes = Routes()

PROBE_TIMEOUT_S = 180


@routes.post("/v1/sites/{name}/checks")
async def check_site(daemon: Daemon, caller: Caller, name: str) -> AsyncGenerator[CheckStep, None]:
    """Log in, take the inventory, write to the spool and run a probe job.

    For an administrator who has no login at the site, check its community accounts and report on the rest.
    """
    await daemon.agents.enrol(caller)
    if site := foreign_sites(daemon, caller).get(name):
        steps = _check_all_logins(daemon, caller, site)
    else:
        steps = _check_login(daemon, caller, daemon.agents[daemon.agents.login_name(caller, name)], name)
    async with aclosing(steps):
        async for step in steps:
            yield step


async def _check_all_logins(
    daemon: Daemon, caller: Caller, site: SiteStatus
) -> AsyncGenerator[CheckStep, None]:
    """Users' own logins are not tried, because a failed try could get their accounts locked."""
    await daemon.agents.wait_for_new_sites()
    failed = []
    if communities := list(filter(is_community, site.other_logins)):
        for name in communities:
            yield CheckStep("account", True, name)
            async for step in _check_login(daemon, caller, daemon.agents[name], name):
                if step.step != "result":
                    yield step
                elif not step.ok:
                    failed.append(step.detail)
    own = [
        daemon.loop.queries.site(each.name)
        for each in daemon.agents
        if each.title == site.name and login_owner(each.name)
    ]
    views = {each.name: view_of(daemon, each) for each in own}
    working = [each.name for each in own if each.health is Health.UP and not each.survey_problem]
    for name, view in views.items():
        if name in working:
            yield CheckStep("user's login", True, f"{name} is connected, and its scheduler answers")
        else:
            yield CheckStep("warning", False, f"{name} is {view.state}: {view.reason}")
    if failed:
        yield CheckStep("result", False, "; ".join(failed))
    elif communities or working:
        yield CheckStep("result", True, f"{site.name} answers; a user's `broker site check` also tries a job")
    elif any(each.health is not Health.NEEDS_LOGIN for each in own):
        yield CheckStep("result", False, f"{site.name} answers none of its users")
    else:
        yield CheckStep("result", True, f"no login was there to try; ask a user to check {site.name}")


async def _check_login(
    daemon: Daemon, caller: Caller, agent: SiteAgent, name: str
) -> AsyncGenerator[CheckStep, None]:
    checks = {"login": _login, "scheduler": _scheduler, "spool": _spool}
    if may_submit := agent.settings.admits(caller.name):
        checks["probe job"] = _probe
    for step, check in checks.items():
        try:
            yield CheckStep(step, True, await check(daemon, caller, agent))
        except BrokerError as error:
            yield CheckStep(step, False, str(error))
            yield CheckStep("result", False, f"{name} cannot run jobs until its {step} works")
            return
        if check is _scheduler and (inventory := daemon.loop.queries.inventory(agent.name)):
            for warning in filter(None, (agent.login.prelude_problem, *inventory.warnings)):
                yield CheckStep("warning", False, warning)
            for finding in await _findings(daemon, agent):
                yield finding
    verdict = "runs jobs" if may_submit else "answers; a member's `broker site check` also tries a job"
    yield CheckStep("result", True, f"{name} {verdict}")


@routes.get("/v1/sites/{name}/findings")
async def list_findings(daemon: Daemon, caller: Caller, name: str) -> list[CheckStep]:
    """The caller's accounts, QOS, scratch space and modules there, and what to put in the config."""
    await daemon.agents.wait_for_new_sites(caller)
    return await _findings(daemon, daemon.agents[daemon.agents.login_name(caller, name)])


async def _findings(daemon: Daemon, agent: SiteAgent) -> list[CheckStep]:
    return await findings(
        agent, agent.settings.scheduler or daemon.loop.queries.site(agent.name).record.scheduler
    )


async def _login(daemon: Daemon, caller: Caller, agent: SiteAgent) -> str:
    await daemon.agents.wait_for_new_sites(caller)
    if login_owner(agent.name) or caller.is_admin:  # Failed tries could get a community account locked.
        is_old = agent.login.health is Health.UP
        await agent.login.connect()
        if is_old and is_community(agent.name) and not agent.needs_prompts:
            try:
                await daemon.agents.try_new_connection(agent)
            except LoginError as error:
                raise LoginError(f"the open connection works, but a new one fails: {error}") from None
    elif agent.login.health is not Health.UP:
        raise UnavailableError(f"{agent.login.reason or 'it is connecting'}; tell an administrator")
    facts = agent.login.facts
    assert facts, "it has just connected"
    skew = (
        f"; its clock is off by {format_duration(abs(facts.clock_offset_s))}" if facts.clock_offset_s else ""
    )
    return f"{facts.user}@{facts.hostname}, {facts.os} {facts.arch}{skew}"


async def _scheduler(daemon: Daemon, caller: Caller, agent: SiteAgent) -> str:
    await agent.survey(modules_age_s=0)
    site = daemon.loop.queries.site(agent.name)
    if site.survey_problem or not (inventory := site.record.inventory):
        raise UnavailableError(site.survey_problem or "it gave no inventory")
    name = " ".join(filter(None, (site.record.scheduler, inventory.version)))
    return f"{name}: {plural(len(inventory.queues), 'queue')}, {plural(len(inventory.machines), 'machine')}"


async def _spool(daemon: Daemon, caller: Caller, agent: SiteAgent) -> str:
    await agent.spool.try_writing()
    return agent.spool.path


async def _probe(daemon: Daemon, caller: Caller, agent: SiteAgent) -> str:
    site = daemon.loop.queries.site(agent.name)
    if site.record.drained or site.record.abandoned:
        raise UnavailableError(site.obstacle)
    executor = daemon.executor(caller)
    directory, word = await executor.in_thread(_make_directory, executor.directory), secrets.token_hex(8)
    spec = JobSpec(
        command=("cp", "there", "back"),
        directory=directory,
        name="site-check",
        resources=Resources(walltime_s=120),
        needs=Needs(sites=(agent.title,), paid=True),
        inputs=(Input(name="there", text=word),),
        outputs=(Output("back"),),
        priority=2**31 - 1,
    )
    [job] = (await submit(daemon, caller, SubmitRequest([spec]))).ids
    try:
        view = await _outcome(daemon, caller, job)
        if view.state is not State.DONE:
            raise UnavailableError(await _complaint(daemon, caller, view))
        if await executor.in_thread(_read_back, directory) != word:
            raise UnavailableError(f"job {job} ran, but its output came home changed")
        return (
            f"job {job} ran on {view.attempts[-1].host} in the queue {view.queue}, and its output came home"
        )
    except BaseException:
        with suppress(BrokerError):
            await asyncio.shield(apply_control(daemon, caller, Control.CANCEL, [JobId.parse(job)]))
        raise
    finally:
        await asyncio.shield(executor.in_thread(_remove, directory))


def _make_directory(parent: str) -> str:
    try:
        os.makedirs(parent, mode=0o700, exist_ok=True)
        return tempfile.mkdtemp(prefix="probe-", dir=parent)
    except OSError as error:
        raise UnavailableError(f"{parent} cannot be written ({error.strerror})") from None


def _read_back(directory: str) -> str:
    return Path(directory, "back").read_text()


def _remove(directory: str) -> None:
    shutil.rmtree(directory, ignore_errors=True)


async def _outcome(daemon: Daemon, caller: Caller, job: str) -> JobView:
    """Return the job once it has ended, has been sent back by the site, or has waited too long."""
    deadline = time.monotonic() + PROBE_TIMEOUT_S
    with daemon.loop.notifier.subscribe([int(job)]) as subscription:
        while True:
            view = await show_job(daemon, caller, job)
            if view.state.is_final or any(each.cause for each in view.attempts[:1] if not each.started_at):
                return view
            if time.monotonic() > deadline:
                return view
            await subscription.wait(deadline - time.monotonic())


async def _complaint(daemon: Daemon, caller: Caller, view: JobView) -> str:
    if view.state.is_final:
        return f"job {view.id} is {view.state}: {view.reason}"
    if view.attempts and view.attempts[0].cause is Cause.DROPPED:
        return f"{view.attempts[0].reason}; set `spool` to a directory that the compute nodes share"
    reason = (await explain_job(daemon, caller, view.id)).scheduler_reason or view.reason
    return f"job {view.id} was still {view.state} after {format_duration(PROBE_TIMEOUT_S)}: {reason}"
