"""Find out whether a login would work now, without touching the connection that is open."""

import asyncio
import os

from broker.model.sites import SiteSettings
from broker.remote.transports.base import CredentialsError, LoginError, Prompter
from broker.remote.transports.connect import connect_to_host
from broker.remote.transports.login_files import LoginFiles


async def try_connection(site: SiteSettings, state_dir: str, prompter: Prompter | None) -> None:
    """Raise LoginError unless one of the site's hosts accepts a new connection."""
    apart = os.path.join(state_dir, "trial")  # In `state_dir`, ssh would find the open connection's master.
    failures = []
    for host in site.host or (None,):
        files = await asyncio.to_thread(LoginFiles, site)
        try:
            return await (await connect_to_host(site, host, files, prompter, apart)).close()
        except LoginError as error:
            failures.append(str(error))
            if isinstance(error, CredentialsError):
                break  # The other nodes would count the failure against the same account.
    raise LoginError("; ".join(failures))
