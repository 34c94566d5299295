"""Routes that list sites, queues and machines, drain and resume sites, and manage the logins to them."""

import asyncio
import os
import secrets
from collections.abc import AsyncGenerator

from msgspec.structs import replace

from broker.config.document import BadKeyError
from broker.config.settings import parse_login, parse_site
from broker.daemon.api.router import Routes
from broker.daemon.context import Daemon
from broker.daemon.multiuser.registry import MultiuserRegistry
from broker.daemon.sites.agent import SiteAgent
from broker.daemon.views import sites as site_views
from broker.engine.queries import SiteStatus
from broker.model import events
from broker.model.callers import Caller
from broker.model.errors import BrokerError, ForbiddenError, InvalidError, NotFoundError, WrongStateError
from broker.model.sites import is_community, login_owner, site_name_of
from broker.model.states import Health
from broker.model.users import Reason, attributed
from broker.model.views import (
    Answer,
    Detection,
    DetectionRequest,
    LoginResult,
    MachineView,
    Prompt,
    QueueView,
    SiteView,
)
from broker.remote.login import Login, LoginError, Prompter
from broker.remote.scheduler import detect
from broker.tasks import SupervisedTasks, describe_failure

routes = Routes()


def view_of(daemon: Daemon, site: SiteStatus) -> SiteView:
    agent = daemon.agents.get(site.name)
    return site_views.site_view(site, agent.login if agent else None)


async def _sites(daemon: Daemon, caller: Caller, names: tuple[str, ...]) -> list[SiteStatus]:
    await daemon.agents.wait_for_new_sites(caller)
    queries, foreign = daemon.loop.queries, foreign_sites(daemon, caller)
    named = [foreign.get(name) or queries.site(daemon.agents.login_name(caller, name)) for name in names]
    return named or site_views.seen_by(queries, caller)


def foreign_sites(daemon: Daemon, caller: Caller) -> dict[str, SiteStatus]:
    """Return the sites that the caller administers without having a login there."""
    sites = site_views.seen_by(daemon.loop.queries, caller) if caller.is_admin else []
    return {site.name: site for site in sites if site_views.is_definition(site)}


def _typical_logins(daemon: Daemon) -> dict[str, SiteStatus]:
    queries = daemon.loop.queries
    return {site_name_of(name): queries.site(name) for name in queries.one_login_per_site()}


def _view_for(daemon: Daemon, caller: Caller, site: SiteStatus, typical: dict[str, SiteStatus]) -> SiteView:
    if not (caller.is_admin and site_views.is_definition(site)):
        return view_of(daemon, site)
    login = typical.get(site.name)
    agent = daemon.agents.get(login.name) if login else None
    view = site_views.typical_view(login, agent.login if agent else None) if login else None
    return site_views.summary_view(site, list(map(daemon.loop.queries.site, site.other_logins)), view)


async def _inventories(daemon: Daemon, caller: Caller, names: tuple[str, ...]) -> list[SiteStatus]:
    sites = await _sites(daemon, caller, names)
    typical = _typical_logins(daemon) if caller.is_admin else {}
    return [typical.get(site.name, site) for site in sites]


@routes.get("/v1/sites")
async def list_sites(daemon: Daemon, caller: Caller) -> list[SiteView]:
    """Every site, with its health and what its last inventory showed. Administrators see all logins too."""
    sites = await _sites(daemon, caller, ())
    logins = [each for site in sites for each in site.other_logins if caller.is_admin and "@" in each]
    typical = _typical_logins(daemon) if logins else {}
    return [_view_for(daemon, caller, site, typical) for site in sites] + [
        replace(view_of(daemon, daemon.loop.queries.site(login)), name=login) for login in logins
    ]


@routes.get("/v1/queues")
async def list_queues(daemon: Daemon, caller: Caller, site: tuple[str, ...] = ()) -> list[QueueView]:
    """The queues of the sites named, or of all."""
    return [
        view for each in await _inventories(daemon, caller, site) for view in site_views.queue_views(each)
    ]


@routes.get("/v1/machines")
async def list_machines(daemon: Daemon, caller: Caller, site: tuple[str, ...] = ()) -> list[MachineView]:
    """The machines of the sites named, or of all."""
    return [
        view for each in await _inventories(daemon, caller, site) for view in site_views.machine_views(each)
    ]


@routes.post("/v1/sites/{name}/drain")
async def drain_site(daemon: Daemon, caller: Caller, name: str, reason: Reason | None = None) -> SiteView:
    """Send it no more jobs. Those that are there carry on. Users are told who asked, and the reason."""
    note = reason if caller.is_personal else attributed("closed", caller.name, reason)
    return await _change(daemon, caller, events.DrainAsked(name, note))


@routes.post("/v1/sites/{name}/resume")
async def resume_site(daemon: Daemon, caller: Caller, name: str) -> SiteView:
    """Undo a drain or an abandon, and forget its recent failures."""
    return await _change(daemon, caller, events.ResumeAsked(name))


@routes.post("/v1/sites/{name}/abandon")
async def abandon_site(daemon: Daemon, caller: Caller, name: str) -> SiteView:
    """Give it up. Jobs not seen to start go elsewhere, at the risk of running twice; the rest fail."""
    return await _change(daemon, caller, events.AbandonAsked(name))


async def _change(daemon: Daemon, caller: Caller, event: events.SiteEvent) -> SiteView:
    caller.check_admin("open or close a site")
    await daemon.loop.ask(event)
    site = daemon.loop.queries.site(event.site)
    for login in site.other_logins if site.name == site.settings.title else ():
        await daemon.loop.ask(replace(event, site=login))
    view = _view_for(daemon, caller, daemon.loop.queries.site(event.site), _typical_logins(daemon))
    return replace(view, name=event.site)


@routes.post("/v1/sites/{name}/login")
async def log_in(
    daemon: Daemon, caller: Caller, name: str, renew: bool = False
) -> AsyncGenerator[Prompt | LoginResult, None]:
    """Connect now. Each prompt of the site waits for its answer on /v1/answers.

    With `renew`, and always for a community account, a new connection replaces the one that is open.
    """
    await daemon.agents.enrol(caller)
    site = foreign_sites(daemon, caller).get(name)
    key = _sole_community(site) if site else daemon.agents.login_name(caller, name)
    if not login_owner(key):
        caller.check_admin("log a community account in")
    agent = daemon.agents[key]
    login, anew, was_prompted = agent.login, renew or is_community(key), False
    news: asyncio.Queue[Prompt | LoginResult] = asyncio.Queue()

    async def prompter(prompt: str, echo: bool) -> str:
        nonlocal was_prompted
        ticket, was_prompted = secrets.token_hex(8), True
        answer = daemon.prompts[caller.private(ticket)] = asyncio.Future[str]()
        news.put_nowait(Prompt(prompt, echo, ticket))
        try:
            return await answer
        finally:
            daemon.prompts.pop(caller.private(ticket), None)

    async def connect() -> None:
        try:
            was_up = login.health is Health.UP
            # The open connection is given up only for one that works, unless a trial would use up a code.
            if anew and was_up and not agent.needs_prompts:
                await _try_first(daemon, agent, prompter)
            await login.connect(prompter, anew=anew)
            if anew or not was_up:
                agent.needs_prompts = was_prompted
            news.put_nowait(LoginResult(True, f"connected to {login.host or 'this machine'}"))
        except Exception as error:
            news.put_nowait(LoginResult(False, describe_failure(error)))
            if not isinstance(error, BrokerError):
                raise

    connecting = SupervisedTasks(key).start(connect())
    try:
        while isinstance(item := await news.get(), Prompt):
            yield item
        yield item
    finally:
        connecting.cancel()


async def _try_first(daemon: Daemon, agent: SiteAgent, prompter: Prompter) -> None:
    try:
        await daemon.agents.try_new_connection(agent, prompter)
    except LoginError as error:
        raise LoginError(f"a new connection fails, so the old one stays in use: {error}") from None


def _sole_community(site: SiteStatus) -> str:
    accounts = list(filter(is_community, site.other_logins))
    if not accounts:
        raise NotFoundError(f"{site.name} has no community account, so each user logs in there by themselves")
    if len(accounts) > 1:
        raise InvalidError(f"{site.name} has several community accounts; name one: {', '.join(accounts)}")
    return accounts[0]


@routes.post("/v1/answers")
async def answer_prompt(daemon: Daemon, caller: Caller, body: Answer) -> None:
    """Answer one prompt of a login. The answer is passed on and not kept."""
    if not (waiting := daemon.prompts.pop(caller.private(body.ticket), None)):
        raise NotFoundError("the site has stopped waiting for this answer; run `broker site login` again")
    waiting.set_result(body.answer)


@routes.post("/v1/detections")
async def detect_scheduler(daemon: Daemon, caller: Caller, body: DetectionRequest) -> Detection:
    """Connect to a site that is not in the config yet, and find its batch system."""
    if not caller.is_personal:
        raise ForbiddenError(f"the sites of a shared service are defined in {daemon.paths.config}")
    try:
        site = parse_site(body.name, body.values, os.path.dirname(daemon.paths.config))
    except BadKeyError as error:
        raise InvalidError(str(error)) from None
    login = Login(
        site, state_dir=daemon.paths.state, library="", on_change=lambda: None, on_connect=lambda _: None
    )
    try:
        await login.connect()
        return Detection(site.scheduler or await detect(login, lambda _: None))
    finally:
        await login.close()


@routes.post("/v1/logins")
async def add_login(daemon: Daemon, caller: Caller, body: DetectionRequest) -> None:
    """Add or replace the caller's own login at a site of a shared service."""
    await _shared(daemon).add_login(caller, body.name, parse_login(body.values))


@routes.post("/v1/logins/{name}/remove")
async def remove_login(daemon: Daemon, caller: Caller, name: str) -> None:
    """Forget it. Refused while it has jobs. An administrator may name a user's login, as `alpha@ada`."""
    await _shared(daemon).remove_login(caller, name)


def _shared(daemon: Daemon) -> MultiuserRegistry:
    if not isinstance(daemon.agents, MultiuserRegistry):
        raise WrongStateError(
            f"this daemon is your own, so its logins are the sites in {daemon.paths.config}"
        )
    return daemon.agents
