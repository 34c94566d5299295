"""Fills in the variables of a site's `spool`, such as `$SCRATCH`, from a login's environment there."""

import asyncio
import hashlib
import logging
import os
from pathlib import Path, PurePosixPath
from shlex import quote
from string import Template

from msgspec.structs import replace

from broker.model.sites import SiteSettings
from broker.remote.command_runner import CommandRunner, HostFacts
from broker.remote.transports.base import LoginError

log = logging.getLogger(__name__)

_ANY_UPLOAD = "*/b" + "[a-z0-9]" * 13


def from_home(home: str, spool: str) -> PurePosixPath:
    return PurePosixPath(home, "" if spool == "~" else spool.removeprefix("~/"))


async def locate_spool(
    site: SiteSettings, runner: CommandRunner, facts: HostFacts, state_dir: str
) -> HostFacts:
    """Return `facts` with the spool's path, or with the reason why there is none.

    A variable may change between two logins. Jobs would then seem lost, so the last path is remembered and
    stays in use for as long as it holds any.
    """
    if "$" not in site.spool:
        return facts
    record = Path(state_dir, "spools", hashlib.sha256(f"{site.name} {site.spool}".encode()).hexdigest()[:16])
    spool, problem = await _expand(site, runner)
    try:
        last = await asyncio.to_thread(lambda: record.read_text() if record.exists() else site.spool)
        if spool != last and await _has_uploads(runner, from_home(facts.home, last)):
            log.warning("%s: the spool stays at %s, which holds jobs", site.name, last)
            spool, problem = last, None
        if spool and spool != last:
            await asyncio.to_thread(_remember, record, spool)
    except OSError as error:
        raise LoginError(f"cannot keep the place of the spool in {record}: {error.strerror}") from None
    return replace(facts, spool=spool, spool_problem=problem)


async def _expand(site: SiteSettings, runner: CommandRunner) -> tuple[str | None, str | None]:
    """Return the path and None, or None and the problem."""
    template, setting = Template(site.spool), f'{site.title} has `spool = "{site.spool}"`'
    if not template.is_valid():
        return None, f"{setting}; write a variable as $NAME or ${{NAME}}, and a dollar sign as $$"
    values = {}
    for name in template.get_identifiers():
        values[name] = (await runner.run_scheduler(f'printf %s "${{{name}:-}}"')).stdout
        if not values[name]:
            fix = runner.prelude_problem or "write the path out, or set the variable in your profile there"
            return None, f"{setting}, but a login there does not set ${name}; {fix}"
    return template.substitute(values), None


async def _has_uploads(runner: CommandRunner, spool: PurePosixPath) -> bool:
    return not (await runner.run(f'set -- {quote(str(spool))}/{_ANY_UPLOAD}; [ -d "$1" ]')).status


def _remember(record: Path, spool: str) -> None:
    record.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with open(new := record.with_suffix(".new"), "w") as file:
        file.write(spool)
        file.flush()
        os.fsync(file.fileno())
    new.replace(record)
