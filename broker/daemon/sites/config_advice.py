"""Advise on a site's config, from what the site tells about its accounts, disks and modules."""

import json
from collections.abc import Iterator
from pathlib import PurePosixPath

from broker.daemon.sites.agent import SiteAgent
from broker.model.errors import BrokerError
from broker.model.sites import COMMUNITY, SiteSettings, login_owner
from broker.model.units import GIB, MIB, format_size
from broker.model.views import CheckStep
from broker.remote.site_facts import Qos, SiteFacts, gather_facts, is_noexec
from broker.remote.spool import DiskSpace

_LITTLE_ROOM, _PLENTY_OF_ROOM = 256 * MIB, 10 * GIB


async def findings(agent: SiteAgent, scheduler: str | None) -> list[CheckStep]:
    """A site that will not tell may run jobs all the same, so a failure here is only a warning."""
    try:
        facts, spool = await gather_facts(agent.login, scheduler), agent.spool.path
        noexec, space = await is_noexec(agent.login, spool), await agent.spool.space()
    except BrokerError as error:
        return [_warning(f"its accounts, disks and modules could not be read: {error}")]
    site = agent.settings
    steps = [*advice_on_accounts(site, facts), *advice_on_spool(site, facts, spool, noexec, space)]
    if facts.modules:
        advice = 'for `--software gcc`, set `software = { gcc = "module load gcc" }`'
        steps.append(CheckStep("modules", True, f"{facts.modules}; {advice}"))
    return steps


def advice_on_accounts(site: SiteSettings, facts: SiteFacts) -> Iterator[CheckStep]:
    if not facts.accounts:
        return
    listed, example = ", ".join(facts.accounts), _setting(site, "account", next(iter(facts.accounts)))
    account = site.account and site.account.lower()  # Slurm keeps these names in lower case.
    if not account:
        yield CheckStep("accounts", True, f"{listed}; if the site wants one named, {example}")
    elif account in facts.accounts:
        yield CheckStep("accounts", True, f"{listed}; jobs use {site.account}")
    else:
        yield _warning(f"{site.account} is not among your accounts there ({listed}); {example}")
    usable = facts.accounts.get(account or "") or sorted(
        {n for each in facts.accounts.values() for n in each}
    )
    if not usable:
        return
    listed = ", ".join(name + _limits(facts.qos.get(name)) for name in usable)
    example = _setting(site, "qos", usable[0])
    if site.qos and site.qos.lower() not in usable:
        yield _warning(f"{site.qos} is not among your QOS there: {listed}; {example}")
    elif site.qos:
        yield CheckStep("qos", True, f"{listed}; jobs use {site.qos}")
    else:
        yield CheckStep("qos", True, listed + f"; to choose one, {example}" * (len(usable) > 1))


def advice_on_spool(
    site: SiteSettings, facts: SiteFacts, spool: str, noexec: bool, space: DiskSpace | None
) -> Iterator[CheckStep]:
    others = [name for name, path in facts.scratch.items() if not PurePosixPath(spool).is_relative_to(path)]
    move = _setting(site, "spool", f"${others[0]}/broker") if others else "set `spool` to another directory"
    if facts.scratch:
        listed = ", ".join(f"${name} is {path}" for name, path in facts.scratch.items())
        is_worth_moving = len(others) == len(facts.scratch) and site.spool.startswith("~")
        advice = f"; to keep jobs' files out of your home's quota, {move}"
        yield CheckStep("scratch", True, listed + advice * is_worth_moving)
    if noexec:
        yield _warning(
            f"{spool} is mounted noexec, so a program that travels with a job cannot start; {move}"
        )
    if space and space.free < max(_LITTLE_ROOM, min(space.size // 20, _PLENTY_OF_ROOM)):
        room = f"{format_size(space.free // MIB * MIB)} of {format_size(space.size // MIB * MIB)}"
        yield _warning(f"the disk of {spool} has only {room} free; free some (see `broker clean`), or {move}")


def _limits(qos: Qos | None) -> str:
    limits = qos and [
        qos.max_time and f"{qos.max_time} a job",
        qos.max_submitted and f"{qos.max_submitted} jobs",
    ]
    return f" (at most {told})" if (told := " and ".join(filter(None, limits or ()))) else ""


def _setting(site: SiteSettings, key: str, value: str) -> str:
    line = f"{key} = {json.dumps(value)}"
    if login_owner(site.name):
        return f"repeat `broker site add {site.title}` with --{key} '{value}'"
    if site.name != site.title:
        community = f".community.{site.name.partition(COMMUNITY)[2]}" * (key == "account")
        return f"ask an administrator for `{line}` under [sites.{site.title}{community}]"
    return f"put `{line}` under [sites.{site.title}]"


def _warning(detail: str) -> CheckStep:
    return CheckStep("warning", False, detail)
